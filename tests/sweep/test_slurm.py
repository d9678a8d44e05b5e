"""Sweeps and jobs of several ranks on a real Slurm, with the stand-in profilers."""

import json
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from harness import ROOT, flops, wait_until

from sweep.cluster import running, why_not
from sweep.helpers import LADDER, files_holding, gated, outcome, runs, write

SLURM = {"partition": "gpus", "time": "10m", "gres": "gpu:1"}


@pytest.fixture(scope="module")
def started():
    pytest.importorskip("submitit")
    if reason := why_not():
        pytest.skip(reason)
    # Not tmp_path: a socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="slurm-") as home, running(Path(home)) as cluster:
        yield cluster


@pytest.fixture
def cluster(started, standin):
    """Slurm's commands enter the cluster's network namespace, and so reach it from the test's processes."""
    (folder := standin.folder / "bin").mkdir()
    for name in ("sbatch", "squeue", "scancel"):
        (folder / name).write_text(f'#!/bin/sh\nexec {shlex.join([*started.enter, shutil.which(name)])} "$@"\n')
        (folder / name).chmod(0o755)
    standin.variables |= started.variables | {"PATH": f"{folder}:{standin.variables['PATH']}"}
    standin.variables |= {"SQUEUE_STATES": "FAILED", "SCANCEL_PARTITION": "other"}  # a user's filters hide no task
    standin.set_gpu(count=2)
    return started


def task_of(standin, name):
    tasks = json.loads((standin.folder / "out" / "slurm" / "tasks.json").read_text())
    return next(task for task, (key, _) in tasks.items() if key.startswith(f"{name}-"))


def test_a_requeued_task_resumes_and_the_totals_are_those_of_a_local_sweep(standin, cluster):
    secret = "correct-horse"
    needs_secret = ["sh", "-c", 'test ${#WORD} = 13 && exec "$@"', "sh", *standin.workload("gemms")]
    models = {
        "requeued": gated(standin, "gate"),
        "gemms": {"command": needs_secret, "env": {"WORD": secret}, "repeats": 2},
        "crash": [sys.executable, "-c", "1/0"],
    }
    file = write(standin, models, slurm=SLURM)
    with standin.start("sweep", file, "-o", "out", "--slurm") as sweep:
        wait_until((standin.folder / "gate.reached").exists)
        task = task_of(standin, "requeued")
        job = cluster.call("scontrol", "show", "job", task)
        assert "Partition=gpus" in job and "TimeLimit=00:10:00" in job and "gpu:1" in job
        cluster.call("scontrol", "requeue", task)
        wait_until(lambda: runs(standin)[0].state == "unfinished")
        (standin.folder / "gate.open").touch()
        said = sweep.communicate(timeout=600)[1]
    assert sweep.returncode == 1 and said.count("submitted Slurm job") == 1, said
    assert "Restarts=1" in cluster.call("scontrol", "show", "job", task)
    attempts = runs(standin)[0].stored.attempts
    assert [attempt.plan.purpose for attempt in attempts].count("inventory") == 1
    assert attempts[1].outcome.end == "interrupted"
    assert not files_holding(standin.folder / "out", secret)

    standin.cli("sweep", file, "-o", "local", "--gpus", "0,1", status=1)
    assert outcome(standin) == outcome(standin, "local")
    assert [run[2] for run in outcome(standin)] == ["complete"] * 3 + ["failed"]
    assert outcome(standin)[0][3] == LADDER


def test_tasks_outlive_a_killed_sweep_and_end_with_an_interrupted_one(standin, cluster):
    file = write(standin, {"a": gated(standin, "gate")}, slurm=SLURM)
    with standin.start("sweep", file, "-o", "out", "--slurm") as sweep:
        wait_until((standin.folder / "gate.reached").exists)
        sweep.kill()
    assert "Slurm still has tasks" in standin.cli("resume", "out", status=1).stderr
    tasks = standin.folder / "out" / "slurm" / "tasks.json"
    before, written = cluster.tasks(), tasks.stat().st_mtime_ns
    with standin.start("resume", "out", "--slurm") as sweep:
        wait_until(lambda: tasks.stat().st_mtime_ns != written)
        assert cluster.tasks() == before == [task_of(standin, "a")]
        sweep.send_signal(signal.SIGINT)
        assert "resume out --slurm" in sweep.communicate()[1]
    assert not cluster.tasks()
    wait_until(lambda: not standin.processes())
    assert outcome(standin)[0][2] == "unfinished"


def test_a_task_that_runs_out_of_time_is_submitted_again(standin, cluster):
    file = write(standin, {"a": gated(standin, "gate")}, slurm=SLURM | {"time": "15s"})
    with standin.start("sweep", file, "-o", "out", "--slurm") as sweep:
        submissions = (line for line in sweep.stderr if "submitted Slurm job" in line)
        assert next(submissions) and next(submissions)
        (standin.folder / "gate.open").touch()
        sweep.communicate(timeout=600)
    assert outcome(standin) == [("a", 1, "complete", LADDER)]


def test_a_refused_job_names_the_cause(standin, cluster):
    file = write(standin, {"a": ["true"]}, slurm={"partition": "nowhere"})
    assert "invalid partition" in standin.cli("sweep", file, "-o", "out", "--slurm", status=1).stderr.lower()


# The ranks wait for each other. With the argument `kill`, rank 1 then has its ncu-batch killed.
RANK = f"""
import os, sys, time, psutil
sys.path.insert(0, {str(ROOT / "tests")!r})
from standin.cuda import launch
rank = int(os.environ["SLURM_PROCID"])
open(f"{{sys.argv[1]}}{{rank}}", "w")
while not os.path.exists(f"{{sys.argv[1]}}{{1 - rank}}"): time.sleep(0.05)
launch("gemm", "bf16", 10**rank)
if rank and sys.argv[1] == "kill":
    psutil.Process().parent().parent().kill()
    time.sleep(100)
"""


def test_a_job_of_two_ranks_gives_their_sum_and_is_incomplete_without_one(both_engines, started):
    machine = both_engines
    machine.variables |= started.variables

    def srun(name):
        run = [sys.executable, "-m", "ncu_batch", "run", "--totals-only", "-o", f"{name}-job/{{rank}}"]
        command = [*started.enter, "srun", "--ntasks=2", *run, "--", sys.executable, "-c", RANK, name]
        return subprocess.run(command, cwd=machine.folder, env=machine.variables, timeout=600, check=False).returncode

    assert srun("whole") == 0
    job = machine.json("report", "whole-job")
    assert flops(job) == (11, 2, 0, 0) and [rank["totals"]["tensor_flops"]["value"] for rank in job["ranks"]] == [1, 10]

    assert srun("kill") != 0
    wait_until(lambda: not machine.processes())
    job = machine.json("report", "kill-job", status=3)
    assert not job["totals"]["tensor_flops"]["complete"] and job["totals"]["tensor_flops"]["value"] in (1, 11)
    assert [rank["state"] == "complete" for rank in job["ranks"]] == [True, False]
