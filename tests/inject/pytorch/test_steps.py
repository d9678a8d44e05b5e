"""`--steps`: the stand-in driver prints START and STOP among the program's own output."""

import pytest

TRAINING = """
import atexit
from torch.utils.data import DataLoader

class Data(torch.utils.data.Dataset):
    prepare = nn.Linear(4, 4).requires_grad_(False)
    def __len__(self): return 100
    def __getitem__(self, index): return self.prepare(torch.ones(4))

model = nn.Linear(4, 4)
optimizers = [torch.optim.SGD([each], lr=0.1) for each in model.parameters()]
atexit.register(print, "saved a checkpoint")
torch.cuda.profiler.start()
for step, x in enumerate(DataLoader(Data(), num_workers=1)):
    try:
        for _ in range(2):
            model(x).sum().backward()
        print(step)
        for optimizer in optimizers:
            optimizer.step()
    except BaseException:
        print("caught")
"""


@pytest.mark.parametrize("annotate", [True, False])
def test_optimizer_steps(run, annotate):
    ran = run(TRAINING, steps=[2, 4], annotate=annotate)
    assert ran.out == ["0", "1", "START", "2", "3", "STOP"]
    assert ran.told("steps")[-1] == 4
    assert (ran.nvtx["text"] == "ncu-batch|step|").sum() == 4
    assert ran.nvtx["text"].str.startswith("ncu-batch|step|").all() != annotate


def test_forward_calls_are_steps_but_losses_are_not(run):
    program = """
        model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
        with torch.no_grad():
            for step in range(9):
                print(step)
                nn.MSELoss()(model(nn.Identity()(torch.ones(4))), torch.ones(4))
    """
    assert run(program, steps=[0, 2], annotate=False).out == ["0", "START", "1", "STOP"]


def test_a_step_without_an_optimizer_keeps_its_backward(run):
    program = """
        model = nn.Linear(4, 4)
        for step in range(2):
            model(torch.ones(4)).sum().backward()
            print("backward", step)
    """
    ran = run(program, steps=[1, 2], annotate=False)
    assert (ran.out, ran.told("steps")) == (["backward 0", "START", "backward 1", "STOP"], [1, 2])


def test_an_optimizer_that_never_steps_is_explained(run):
    program = """
        model = nn.Linear(4, 4)
        torch.optim.SGD(model.parameters(), lr=0.1)
        model(torch.ones(4))
    """
    ran = run(program, steps=[1, 2], annotate=False)
    assert (ran.out, ran.told("steps")) == ([], [0])
    assert "never took one" in ran.told("note")[0]


def test_every_rank_of_torchrun_ends_well(run):
    program = """
        import os
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        torch.distributed.init_process_group("gloo")
        model = nn.parallel.DistributedDataParallel(nn.Linear(4, 4))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        while True:
            model(torch.ones(1, 4)).sum().backward()
            optimizer.step()
    """
    meeting = ("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0")
    command = ("-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1", *meeting, "model.py")
    ran = run(program, steps=[1, 3], command=command)
    assert sorted(ran.out) == ["START", "START", "STOP", "STOP"]
    assert "DistributedDataParallel.module" in set(ran.labels().columns["module"])


def test_an_old_torch_gets_steps_and_a_warning_but_no_labels(run):
    program = """
        import _ncu_batch_inject.pytorch as ours
        torch.__version__ = "2.2.1+cu121"
        ours.install(torch, {"annotate": True, "steps": [1, 2]})
        model = nn.Linear(4, 4)
        torch.optim.SGD.step.hooked = True  # as an old torch.compile leaves it
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for step in range(9):
            model(torch.ones(4)).sum().backward()
            print(step)
            optimizer.step()
    """
    ran = run(program, annotate=False)
    assert ran.out == ["0", "START", "1", "STOP"]
    assert ran.nvtx["text"].str.startswith(("ncu-batch|step|", "ncu-batch: exit")).all()
    assert "labels need PyTorch 2.3 or later and the program has 2.2.1+cu121" in ran.told("note")[0]


def test_labels_that_start_late_are_the_same_in_the_window(run):
    program = """
        import queue, threading
        def batches():
            while True:
                yield torch.ones(4).sigmoid()

        def serve():
            while True:
                answers.put(questions.get().mul(2))

        questions, answers = queue.Queue(), queue.Queue()
        threading.Thread(target=serve, daemon=True).start()
        first, second = nn.Linear(4, 4), nn.Linear(4, 4)
        optimizer = torch.optim.SGD(second.parameters(), lr=0.1)
        earlier = first(torch.ones(4))
        torch.cuda.nvtx.range_push("train")
        for step, x in zip(range(5), batches()):
            earlier.sum().backward()
            questions.put(x)
            earlier = second(answers.get()).sigmoid()
            optimizer.step()
    """
    late, always = (run(program, steps=[first, 4]).labels().columns for first in (3, 0))
    assert set(late["step"]) == {"2", "3"}, "operators are off until the step before the window"
    late, always = (table[table["step"] == "3"].to_csv(index=False) for table in (late, always))
    assert late == always
    assert "Linear#2" in late and "backward" in late and "train" in late


def test_without_steps_and_labels_torch_is_not_wrapped(run):
    program = """
        import sys
        calls = nn.Module._call_impl, torch.autograd._make_grads, torch.optim.Optimizer.__init__
        print(any(hasattr(call, "__wrapped__") for call in calls), sys.gettrace(), torch.autograd._profiler_enabled())
    """
    assert run(program, annotate=False, inventory=True, native=True).out == ["False None False", "STOP"]
