"""Failures and interruptions, through real processes on the stand-ins."""

import json
import os
import random
import shutil
import signal
import subprocess

import psutil
import pytest
from harness import flops, wait_until

from ncu_batch.process import gpu

IMPATIENT = ("--kernel-timeout", "1.5s")


def gemm(work, **more):
    return {"kernel": "_Z4gemmv", "kind": "bf16", "work": work, **more}


def steady(machine):
    """Launch n does n FLOPs. Under ncu, the eleventh waits until there is a file `go`."""
    return machine.script(*(gemm(work, gate="go" if work == 11 else None) for work in range(1, 21)))


def interrupted(machine, command, how=subprocess.Popen.kill, out="run"):
    with machine.start("run", "-q", "-o", out, "--kernel-timeout", "1h", "--", *command) as process:
        wait_until(lambda: machine.launches_logged(out) >= 10)
        how(process)
        ending = process.wait(), process.stderr.read()
    wait_until(lambda: not machine.processes())
    (machine.folder / "go").touch()
    return ending


def test_one_hanging_launch_is_isolated_from_its_kernels_others(standin):
    command = standin.script(gemm(1), gemm(2), gemm(4, hangs=True), gemm(8), gemm(16))
    result = standin.run(command, "--retries", 1, "--no-fallback", *IMPATIENT, status=3)
    assert standin.values(status=3) == [1, 2, None, 8, 16] and result["stalls"] == 2
    assert "stalled in launch 2, 2 times" in result["skipped"][0]["reason"]


def test_application_replay_when_kernel_replay_fails(standin):
    assert flops(standin.run(standin.script(gemm(1), gemm(2, fails="replay"), gemm(4)))) == (7, 3, 0, 0)
    assert [attempt["replay"] for attempt in standin.attempts()[1:]] == ["kernel", "application"]


@pytest.mark.parametrize("fails", ["always", "value"])
def test_a_launch_that_ncu_cannot_measure_is_missing_not_zero(standin, fails):
    command = standin.script(gemm(1), gemm(2, fails=fails), gemm(4))
    assert flops(standin.run(command, "--retries", 0, "--no-fallback", status=3)) == (5, 2, 0, 1)


def test_a_range_that_hangs_too_leaves_a_lower_bound(standin):
    command = standin.script({"op": "start"}, gemm(1), gemm(2, hangs="always"), {"op": "stop"})
    result = standin.run(command, "--retries", 0, "--attempt-timeout", "4s", *IMPATIENT, status=3)
    assert flops(result) == (1, 1, 0, 1) and "A range did not help" in result["skipped"][0]["reason"]


def test_a_program_that_drifts_and_hangs_gives_its_best_single_execution(standin):
    extra, hanging = gemm(100, kernel="extra", only="ncu"), gemm(1000, kernel="waiter", hangs=True)
    result = standin.run(standin.script(gemm(1), extra, hanging, gemm(2)), "--retries", 0, *IMPATIENT, status=3)
    assert flops(result) == (103, 3, 0, 1) and "ncu fails in them: waiter" in result["warnings"][0]


def test_launches_that_nsys_lost_are_not_lost_from_the_total(standin):
    result = standin.run(standin.script(gemm(1), gemm(2), {"op": "lose", "launches": 1, "only": "nsys"}), "-m", "time")
    assert (result["launches"], result["totals"]["time"]["value"]) == (2, 10_000) and "nsys lost" in result["drift"]


def test_a_trace_that_nsys_cannot_read_is_taken_again_without_nvtx(standin):
    command = standin.script(gemm(1), {"op": "confuse", "only": "nsys"}, gemm(2))
    result = standin.run(command)
    assert flops(result) == (3, 2, 0, 0) and result["drift"] is None and "NVTX" in result["notes"][-1]
    assert "could not read its own trace" in standin.cli("run", "--nvtx", "x", "--", *command, status=1).stderr


def test_graph_nodes_that_ncu_passes_over_are_missing(standin):
    unseen = gemm(8, kernel="node", api="cudaGraphLaunch_v10000", only="nsys")
    assert flops(standin.run(standin.script(gemm(1), unseen), status=3)) == (1, 1, 0, 1)


def test_an_ncu_that_sees_nothing_gives_no_total(standin):
    assert flops(standin.run(standin.script(gemm(1, only="nsys")), status=3)) == (None, 0, 0, 1)


def test_a_program_that_always_fails_under_ncu_is_started_a_bounded_number_of_times(standin):
    command = [
        "sh",
        "-c",
        f'[ -z "$NV_NSIGHT_INJECTION_PORT_RANGE_END" ] && exec {" ".join(standin.workload("ladder"))}',
    ]
    result = standin.run(command, "--retries", 0, "--no-fallback", status=3)
    assert flops(result) == (None, 0, 0, 12) and result["starts"] == 3


def test_the_inventory_is_watched_too(standin):
    done = standin.cli("run", "--attempt-timeout", "1s", "--retries", 1, "--", "sleep", 60, status=1)
    assert "stalled under nsys in 2 of 2 starts" in done.stderr and not standin.processes()


def test_a_budget_ends_the_run_with_what_it_has(standin):
    command = standin.script(gemm(1), gemm(2), gemm(4, pause=60, only="ncu"), gemm(4, only="nsys"))
    standin.run(command, "--dry-run")
    result = standin.json("resume", "run", "--budget", "8s", "--kernel-timeout", "1h", status=3)
    assert flops(result) == (3, 2, 0, 1) and "ncu-batch resume run" in result["warnings"][0]
    assert result["stalls"] == 0 and not standin.processes()


@pytest.fixture
def on_hangup():
    """Sets what the commands of a test inherit for SIGHUP, whether or not pytest itself runs under nohup."""
    before = signal.getsignal(signal.SIGHUP)
    yield lambda action: signal.signal(signal.SIGHUP, action)
    signal.signal(signal.SIGHUP, before)


def test_a_run_under_nohup_outlives_its_terminal(standin, on_hangup):
    def hang_up(process):
        process.send_signal(signal.SIGHUP)
        (standin.folder / "go").touch()

    on_hangup(signal.SIG_IGN)
    assert interrupted(standin, steady(standin), how=hang_up)[0] == 0
    assert flops(standin.json("report", "run")) == (210, 20, 0, 0) and standin.launches_logged() == 20


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_saves_the_attempt(standin, on_hangup, number):
    on_hangup(signal.SIG_DFL)
    status, message = interrupted(standin, steady(standin), how=lambda process: process.send_signal(number))
    assert status == 130 and "ncu-batch resume run" in message and not standin.processes()
    assert flops(standin.json("resume", "run")) == (210, 20, 0, 0)
    assert standin.launches_logged() == 20 + 4  # the overlap


def test_resume_after_a_power_cut_salvages_a_report_cut_in_mid_block(standin):
    def kill_everything(_):
        for process in (everyone := standin.processes()):
            process.suspend()
        for process in everyone:
            process.kill()

    interrupted(standin, steady(standin), how=kill_everything)
    report = standin.folder / "run/attempts/002/report.ncu-rep"
    report.write_bytes(report.read_bytes()[:-30] + bytes(4096))
    assert flops(standin.json("report", "run", status=3))[1] == 9
    assert standin.json("resume", "run")["drift"] is None and standin.values() == list(range(1, 21))


def test_resume_ends_what_a_killed_guardian_left_behind(standin):
    command = standin.script(gemm(1), gemm(2, hangs=True))

    def kill_with_guardian(process):
        census = standin.folder / "run/attempts/002/processes.jsonl"
        wait_until(lambda: "programs.py" in census.read_text())
        psutil.Process(process.pid).suspend()
        psutil.Process(process.pid).children()[0].kill()
        process.kill()

    with standin.start("run", "-q", "-o", "run", "--kernel-timeout", "1h", "--", *command) as process:
        wait_until(lambda: standin.launches_logged() >= 1)
        kill_with_guardian(process)
    assert standin.processes()
    standin.json("resume", "run", "--retries", 0, "--no-fallback", *IMPATIENT, status=3)
    assert not standin.processes()


def test_resume_refuses_when_something_changed(standin):
    (standin.folder / "model.sh").write_text(text := " ".join(steady(standin)))
    interrupted(standin, ["sh", "model.sh"])
    standin.set_gpu(name="NVIDIA Other")
    assert "was NVIDIA Stand-in and is now NVIDIA Other" in standin.cli("resume", "run", status=2).stderr
    standin.set_gpu()
    standin.set_ncu(version="2026.1.0")
    assert "ncu was 2025.3.1 and is now 2026.1.0" in standin.cli("resume", "run", status=2).stderr
    standin.set_ncu()
    (standin.folder / "model.sh").write_text(text + " # edited")
    assert "model.sh has changed" in standin.cli("resume", "run", status=2).stderr
    (standin.folder / "model.sh").write_text(text)
    assert flops(standin.json("resume", "run")) == (210, 20, 0, 0)


def test_status_a_second_writer_and_a_second_run(standin):
    waiting = [
        "sh",
        "-c",
        f"touch begun; until [ -e go ]; do sleep 0.1; done; exec {' '.join(standin.script(gemm(1)))}",
    ]
    with standin.start("run", "-q", "-o", "run", "--", *waiting) as first:
        wait_until((standin.folder / "begun").exists)
        assert standin.json("status", "run")["state"] == "running"
        assert f"being written by process {first.pid}" in standin.cli("resume", "run", status=1).stderr
        with standin.start("run", "-o", "second", "--", *standin.script(gemm(2))) as second:
            assert any("waiting for another run" in line for line in second.stderr)
            assert standin.attempts("second") == []
            (standin.folder / "go").touch()
            assert (first.wait(), second.wait()) == (0, 0)
    assert "run: complete" in standin.cli("status", "run").stdout


def test_a_gpu_that_stops_answering(standin, monkeypatch):
    monkeypatch.setenv("PATH", standin.variables["PATH"])
    gpus = gpu.visible_gpus({})
    monkeypatch.setenv("STANDIN_GPU", json.dumps({"gone": str(standin.folder)}))
    with pytest.raises(gpu.NoGpu, match="No NVIDIA GPU answers"):
        gpu.wait_until_answering(gpus, seconds=0.5)


def test_a_full_disk(standin):
    (disk := standin.folder / "disk").mkdir()
    if os.geteuid() or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=300m", "tmpfs", disk]).returncode:
        pytest.skip("needs root, to mount a small disk")
    try:
        fill = ["sh", "-c", f"cat /dev/zero > {disk}/filler"]
        status, message = interrupted(standin, steady(standin), lambda _: subprocess.run(fill), "disk/run")
        assert status == 1 and "Free some" in message
        (disk / "filler").unlink()
        result = standin.json("resume", "disk/run")
        assert flops(result) == (210, 20, 0, 0) and result["stalls"] == 0
    finally:
        wait_until(lambda: not standin.processes())
        subprocess.run([shutil.which("umount"), disk], check=True)


@pytest.mark.parametrize("seed", range(30))
def test_seeded_schedules_through_real_processes(standin, seed):
    rng = random.Random(seed)
    kinds = {"_Z1av": "bf16", "_Z1bv": None, "jit": "tf32"}
    names = rng.choices(list(kinds), k=rng.choice([6, 40]))
    launches = [{"kernel": n, "kind": kinds[n], "work": rng.randint(1, 10**9) * bool(kinds[n])} for n in names]
    faults = rng.sample(["hangs", "fails", "replay", "kill", "drift", "cut"], 2)
    for fault, how in (("hangs", {"hangs": True}), ("fails", {"fails": "always"}), ("replay", {"fails": "replay"})):
        rng.choice(launches).update(how if fault in faults else {})
    if "drift" in faults:
        launches.insert(len(launches) // 2, {"kernel": "stranger", "kind": "fp8", "work": 5, "only": "ncu"})
    standin.set_ncu(pace=0.02 * ("kill" in faults), truncate=rng.randint(1, 900) * ("cut" in faults))
    region = rng.random() < 0.5
    python, *script = standin.script(*[{"op": "start"}] * region, *launches, *[{"op": "stop"}] * region)
    with standin.start("run", "-q", "-o", "run", "--retries", 0, *IMPATIENT, "--", python, "-I", *script) as process:
        if "kill" in faults:
            wait_until(lambda: standin.launches_logged() >= 2 or process.poll() is not None)
            process.kill()
    done = standin.cli("resume", "run", "--json", status=None)
    value, _, _, missing = flops(json.loads(done.stdout))
    truth = sum(launch["work"] for launch in launches)
    assert done.returncode == (3 if missing else 0) and not standin.processes()
    assert (value or 0) <= truth if missing else value == truth
    assert not missing or {"hangs", "fails"} & set(faults) or {"replay", "drift"} == set(faults)
