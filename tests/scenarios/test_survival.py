"""Hangs, kills and programs that differ between starts."""

import shutil
import sys

import pytest
from harness import WORKLOADS, flops, wait_until
from scenarios.plain import gpt_step

LADDER = [8192 * 100 * i * ((i - 1) % 3 + 1) for i in range(1, 13)]
FP16 = "sm__ops_path_tensor_op_hmma_src_fp16_dst_fp32.sum"


def impatience(machine):
    """On real hardware the defaults are what is being tested. The stand-ins need not wait that long."""
    return [] if machine.real else ["--kernel-timeout", "1.5s"]


def test_kernels_that_wait_for_each_other_are_counted_through_a_range(machine):
    result = machine.run(machine.workload("handshake", 120), *impatience(machine))
    machine.assert_flops(result, 29_573_120, 10)
    assert not machine.processes()
    if not machine.ncu_only:  # `signaller` has no matrix code, so it gets no boundary
        assert (result["starts"], result["skipped"]) == (1, [])
        return
    assert sorted(group["name"].partition("(")[0] for group in result["skipped"]) == ["signaller", "waiter"]
    rows = {
        row["name"].partition("(")[0]: row["tensor_flops"]
        for row in machine.json("report", "run", "--by", "kernel")["rows"]
    }
    assert rows == {"mma_tile": 29_491_200, "": 81_920, "waiter": None, "signaller": None}
    assert "waiter" in machine.cli("report", "run").stdout and not machine.processes()


@pytest.mark.parametrize("engine", ["ncu"])
def test_without_the_fallback_they_are_missing(machine):
    options = ("--no-fallback", "--retries", 0, *impatience(machine))
    result = machine.run(machine.workload("handshake", 120), *options, status=3)
    assert flops(result) == (29_491_200, 8, 0, 2)
    assert all(0 < group["time_share"] < 1 and "--kernel-id" in group["reproduce"] for group in result["skipped"])
    assert "at least 29,491,200" in machine.cli("report", "run", status=3).stdout


def test_random_stalls_on_the_host(machine):
    result = machine.run(machine.driver_workload("stalling", *machine.workload("ladder")), *impatience(machine))
    assert machine.values() == LADDER
    assert (result["stalls"], result["skipped"]) == (3 * machine.ncu_only, []) and not machine.processes()


def test_a_long_kernel_and_a_long_pause_are_left_alone(machine):
    result = machine.run(machine.workload("slow", *((20, 30) if machine.real else (6, 7))), "-m", FP16)
    assert (result["totals"][FP16]["value"], result["stalls"]) == (3 * 819_200, 0)
    assert result["starts"] == (2 if machine.ncu_only else 1)


def kill_twice_and_resume(machine, command, first, second):
    """SIGKILL ncu-batch when ncu has finished so many launches in all, or CUPTI has come so far in one start."""

    def reached(launches, attempt):
        return (machine.launches_logged() if machine.ncu_only else machine.launches_recorded(attempt)) >= launches

    machine.set_ncu(pace=0.01)
    machine.set_cupti(pace=5000)
    rounds = ((("run", "-q", "-o", "run", "--", *command), first, 1), (("resume", "-q", "run"), second, 2))
    for arguments, *place in rounds:
        with machine.start(*arguments) as process:
            wait_until(lambda place=place: reached(*place) or process.poll() is not None, 300)
            assert process.poll() is None, process.communicate()
            process.kill()
        wait_until(lambda: not machine.processes(), 30)
        assert machine.json("status", "run")["state"] == "unfinished"
    result = machine.json("resume", "run")
    assert [attempt["end"] for attempt in machine.attempts()].count("interrupted") == 2
    assert result["drift"] is None and not machine.processes()
    return result


def test_training_survives_two_kills(machine):
    if machine.ncu_only:
        steps, first, second = (2, 25, 250) if machine.real else (20, 100, 250)
    else:
        steps, first, second = (100, 20_000, 45_000) if machine.real else (20, 500, 900)
    result = kill_twice_and_resume(machine, machine.workload("gpt_train", steps), first, second)
    assert flops(result)[0] == steps * gpt_step(machine)
    # Every kernel's first launch, every launch of a name in doubt, and the overlaps.
    assert machine.launches_logged() <= (53 + 195 * steps if machine.real else 6 + 24 * steps) + 20


@pytest.mark.gpu
def test_torchrun_with_loader_workers_survives_two_kills(gpu):
    torchrun = [
        shutil.which("torchrun") or f"{sys.prefix}/bin/torchrun",
        "--nproc-per-node=1",
        "--master-addr=127.0.0.1",
    ]
    command = [*torchrun, str(WORKLOADS / "frameworks.py"), "ddp"]
    # Under CUPTI its launches are over too soon for a kill to land among them.
    result = kill_twice_and_resume(gpu, command, 20, 50) if gpu.ncu_only else gpu.run(command)
    assert flops(result)[0] == 80 * 2 * 1024**3


def executions(machine):
    return [int(line) for line in (machine.folder / "totals.txt").read_text().split()]


def test_random_shapes_give_one_executions_total(machine):
    result = machine.run(machine.driver_workload("varying", "grid"))
    assert flops(result) == (executions(machine)[-1], 12, 0, 0)
    assert not machine.ncu_only or "differs between starts" in result["warnings"][0]


def test_a_random_depth_is_never_spliced(machine):
    with machine.start("run", "-q", "-o", "run", "--", *machine.driver_workload("varying", "depth", 1)) as process:
        wait_until(lambda: (machine.folder / "stalled").exists())
        process.terminate()
        assert process.wait() == 130
    assert flops(machine.json("report", "run", status=3))[1:] == (7, 0, 5 if machine.ncu_only else 1)
    result = machine.json("resume", "run")
    assert flops(result) == (executions(machine)[-1], 12, 0, 0)
    assert ("at one start and" if machine.ncu_only else "different amounts") in result["drift"]
    assert "differs between starts" in result["warnings"][0]


def test_deterministic_fixes_the_seeds(machine):
    result = machine.run(machine.driver_workload("varying", "grid"), "--deterministic")
    assert set(executions(machine)) == {flops(result)[0]}
    assert result["deterministic"] and result["drift"] is None
