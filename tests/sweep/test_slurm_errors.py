"""Faults of a Slurm set-up, with scripts in place of its commands."""

import os

import pytest

from ncu_batch.model.errors import Error
from ncu_batch.sweep import slurm
from ncu_batch.sweep.folder import SweepFolder
from sweep.helpers import write


def install(folder, **scripts):
    (folder := folder / "bin").mkdir()
    for name, script in (dict.fromkeys(("sbatch", "srun", "squeue", "scancel"), "") | scripts).items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    return folder


def test_the_users_defaults_for_squeue_hide_no_task(tmp_path, monkeypatch):
    folder = install(tmp_path, squeue='[ -n "$SQUEUE_STATES$SQUEUE_PARTITION" ] || echo 7_0 8_0')
    for name, value in {"SQUEUE_STATES": "R", "SQUEUE_PARTITION": "cpu", "PATH": f"{folder}:{os.defpath}"}.items():
        monkeypatch.setenv(name, value)
    assert slurm.queued(["7_0", "7_1"]) == {"7_0"}


def test_a_missing_srun_is_named(tmp_path, monkeypatch):
    pytest.importorskip("submitit")
    monkeypatch.setenv("PATH", str(folder := install(tmp_path)))
    (folder / "srun").unlink()
    with pytest.raises(Error, match="needs srun"):
        slurm.check_cluster()


@pytest.mark.parametrize("sbatch", ["echo over your quota >&2; exit 1", "echo over your quota"])
def test_a_refused_submission_is_explained(standin, sbatch):
    pytest.importorskip("submitit")
    standin.variables["PATH"] = f"{install(standin.folder, sbatch=sbatch)}:{standin.variables['PATH']}"
    said = standin.cli("sweep", write(standin, {"a": ["true"]}), "-o", "out", "--slurm", status=1).stderr
    assert "Slurm refused the job" in said and "over your quota" in said and "resume out --slurm" in said


@pytest.mark.parametrize("text", ['{"1_0": ["sm', "null", '{"1_0": 7}', '{"1_0": ["a", "1"]}', "\xff"])
def test_a_damaged_list_of_tasks_is_named(tmp_path, text):
    folder = SweepFolder(tmp_path)
    folder.set_tasks({"1_0": ("a", 1)})
    assert folder.tasks() == {"1_0": ("a", 1)}
    (folder.slurm / "tasks.json").write_text(text, "latin-1")
    with pytest.raises(Error, match=r"tasks\.json is damaged.*remove that file"):
        folder.tasks()
