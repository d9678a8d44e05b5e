"""`sweep --dry-run` checks metrics and estimates time, without a GPU."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from ncu_batch.model.errors import Error
from ncu_batch.sweep import open_sweep
from ncu_batch.sweep.config import load
from ncu_batch.sweep.dry_run import check_metrics, estimate_text, seconds_left
from ncu_batch.sweep.folder import SweepFolder
from sweep.helpers import write

STORED = Path(__file__).with_name("format1") / "out"


def spent(path):
    return sum(json.loads(file.read_text())["outcome"]["seconds"] for file in Path(path).glob("*/*/outcome.json"))


@pytest.mark.parametrize(
    ("metric", "says"), [("dram__byts.sum", "Did you mean dram__bytes.sum"), ("dram__bytes.smu", "dram__bytes.sum")]
)
def test_a_misspelt_metric_is_refused(standin, metric, says):
    file = write(standin, {"a": "run"}, metrics=["dram__bytes.sum", metric])
    assert says in standin.cli("sweep", file, "--dry-run", status=2).stderr


def test_a_new_sweep_has_no_estimate(standin):
    file = write(standin, {"a": "run"}, metrics="dram__bytes.sum")
    done = standin.cli("sweep", file, "--dry-run")
    assert not done.stderr and "No estimate for 1 run of a" in done.stdout and "Expected" not in done.stdout
    assert standin.json("sweep", file, "--dry-run")["seconds"] is None


def test_without_ncu_a_metric_is_said_to_be_unchecked(tmp_path, monkeypatch):
    def absent(*_):
        raise Error("ncu was not found.")

    monkeypatch.setattr("ncu_batch.engines.ncu.setup.find_ncu", absent)
    (file := tmp_path / "s.yaml").write_text("models: [{name: a, command: run, metrics: dram__byts.sum}]")
    assert check_metrics(load(file)[0]) == "the spelling of dram__byts.sum was not checked: ncu was not found."


def test_estimates_come_from_finished_and_listed_repeats(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    folder = SweepFolder(shutil.copytree(STORED, tmp_path / "out"))
    sweep = folder.read()
    sweep = replace(sweep, cases=tuple(replace(case, repeats=2) for case in sweep.cases))
    done, absent, stopped = open_sweep(folder.path, sweep, quick=True)
    assert seconds_left(done) == [0, pytest.approx(spent(done.shown.label))]
    assert seconds_left(absent) == [None, None]
    rest, whole = seconds_left(stopped)
    assert rest > 0 and whole == pytest.approx(rest + spent(stopped.shown.label))


def test_the_estimate_is_shared_among_gpus_and_set_against_the_budget():
    assert list(estimate_text([0, 3600, 3600, 3600, 3600], [], 2, 3600)) == [
        "Expected: about 2 h 00 min on 2 GPUs, for 4 runs. That is more than the budget of 1 h 00 min."
    ]
    assert list(estimate_text([600, 10], [], 8, None)) == ["Expected: about 10 min on 8 GPUs, for 2 runs."]
