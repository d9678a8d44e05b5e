"""The labels of a training loop, from real torch."""

import pytest
from labels.traces import launches_of, thinned, with_autograd_thread

from ncu_batch.labels import in_ranges

PROGRAM = """
from torch.utils.checkpoint import checkpoint

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, stride=2), nn.ConvTranspose2d(8, 8, 2, stride=2))
        self.filter = nn.Parameter(torch.ones(8, 8, 3, 3))
        self.again = nn.Linear(8, 8)
        self.reentrant = nn.Linear(8, 8)
        self.head = nn.Linear(8, 5)

    def forward(self, x):
        x = nn.functional.conv2d(self.stem(x), self.filter, stride=3).flatten(2).transpose(1, 2)
        x = checkpoint(self.again, x, use_reentrant=False)
        x = checkpoint(self.reentrant, x, use_reentrant=True)
        x = nn.GELU()(x)
        return self.head(x.mean(1))  # HEAD

model, x = Net(), torch.randn(2, 3, 17, 17)
model(x)
opt = torch.optim.SGD(model.parameters(), lr=0.1)
model.head.register_full_backward_pre_hook(lambda *_: torch.cuda.nvtx.range_push("in a hook") and None)
model.head.register_full_backward_hook(lambda *_: torch.cuda.nvtx.range_pop() and None)
for _ in range(2):
    loss = nn.functional.cross_entropy(model(x), torch.tensor([1, 2]))  # LOSS
    with torch.cuda.nvtx.range("back > ward"):
        loss.backward()
    opt.step()
x.sum()
"""


def line_of(comment):
    return f"model.py:{next(n for n, text in enumerate(PROGRAM.splitlines(), 3) if text.endswith(comment))}"


@pytest.fixture(scope="module")
def ran(run):
    return run(PROGRAM)


@pytest.fixture(scope="module", params=["one thread", "autograd's thread"])
def table(ran, request):
    return ran.labels(ran.nvtx if request.param == "one thread" else with_autograd_thread(ran.nvtx)).columns


def test_ranges_that_no_label_depends_on_are_not_kept(ran):
    kept = thinned(ran.nvtx, launches_of(ran.nvtx))
    assert len(kept) < len(ran.nvtx) and kept["text"].nunique() < ran.nvtx["text"].nunique() / 2


def flops(table, phase):
    step = table[(table["step"] == "1") & (table["phase"] == phase)].dropna(subset="analytic_flops")
    return step.groupby("module", observed=True)["analytic_flops"].sum().to_dict()


FORWARD = {
    "Net.stem.0": 2 * (2 * 8 * 8 * 8) * (3 * 3 * 3),
    "Net.stem.1": 2 * (2 * 8 * 8 * 8) * (8 * 2 * 2),
    "Net": 2 * (2 * 8 * 5 * 5) * (8 * 3 * 3),
    "Net.again": 2 * 50 * 8 * 8,
    "Net.reentrant": 2 * 50 * 8 * 8,
    "Net.head": 2 * 2 * 8 * 5,
}


def test_the_program_sees_nothing(ran):
    assert (ran.out, ran.err, ran.told("note")) == ([], "", [])


def test_forward_work_has_its_module(table):
    assert flops(table, "forward") == FORWARD


def test_backward_work_has_the_module_that_made_it(table):
    # The image needs no gradient, and a reentrant checkpoint runs its forward again.
    times = dict.fromkeys(FORWARD, 2) | {"Net.stem.0": 1, "Net.reentrant": 3}
    found = flops(table, "backward")
    assert found.pop("Net.again") in (2 * FORWARD["Net.again"], 3 * FORWARD["Net.again"])
    assert found == {module: times[module] * FORWARD[module] for module in found}
    assert len(found) == 5


def test_only_what_a_checkpoint_runs_again_is_marked_as_recomputed(table):
    again = table[(table["recomputed"] == "yes") & (table["step"] == "1")]
    assert set(again["module"]) - {"Net.again"} == {"Net.reentrant"} and set(again["phase"]) == {"backward"}
    assert again.loc[again["module"] == "Net.reentrant", "analytic_flops"].sum() == FORWARD["Net.reentrant"]


def test_operator_shapes_class_and_line(table):
    head = table[(table["module"] == "Net.head") & (table["step"] == "1")]
    assert head.iloc[0][["op", "shapes", "class"]].tolist() == ["aten::addmm", "[5] [2, 8] [8, 5]", "Linear"]
    assert set(head["line"]) == {line_of("HEAD")}
    assert "aten::add_" in set(head["op"]), "accumulating its gradient belongs to the module too"


def test_a_functional_loss_is_forward(table):
    loss = table[table["op"] == "aten::_log_softmax"]
    assert loss[["phase", "module", "line"]].drop_duplicates().values.tolist() == [["forward", "", line_of("LOSS")]]


def test_a_module_made_on_the_spot_keeps_one_path(table):
    assert set(table.loc[table["class"] == "GELU", "module"]) == {"Net.GELU"}


def test_steps_hold_only_the_loop(table):
    assert table["step"].drop_duplicates().tolist() == ["", "0", "1"]
    assert table["step"].iloc[-1] == ""
    assert set(table.loc[table["step"] == "1", "phase"]) == {"forward", "backward", "optimizer"}


def test_own_ranges_hold_backward_and_none_of_ours(table):
    assert (in_ranges(table["nvtx"], ["back > ward"]) == (table["phase"] == "backward")).all()
    hooked = table[in_ranges(table["nvtx"], ["in a hook"])]
    assert hooked["op"].tolist().count("aten::mm") == 4
    assert set(hooked["module"]) == {"Net.head"}
    assert table["nvtx"].nunique() == 3
