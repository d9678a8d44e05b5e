"""Runs that the release before engines wrote on the stand-ins, and stored runs that are damaged."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from harness import PROGRAMS, flops

import ncu_batch
from ncu_batch.store.fingerprints import fingerprints

FORMAT1 = Path(__file__).with_name("format1")


@pytest.mark.parametrize(
    ("name", "expected"), [("finished", (50_000, 50, 50, 0)), ("range", (7, 3, 0, 0)), ("killed", (55, 10, 0, 10))]
)
def test_they_report_the_same_totals(name, expected):
    total = ncu_batch.load(FORMAT1 / name).totals["tensor_flops"]
    assert (total.value, total.measured, total.proven_zero, total.missing) == expected


def test_the_killed_one_resumes_with_ncu(standin):
    shutil.copytree(FORMAT1, standin.folder, dirs_exist_ok=True)
    job = json.loads((path := standin.folder / "killed/run.json").read_text())
    job["request"]["cwd"] = str(standin.folder)
    job["environment"]["program"]["sh"] = fingerprints([shell := shutil.which("sh")], "/")[shell]
    path.write_text(json.dumps(job))
    (standin.folder / "go").touch()
    standin.variables |= {"PYTHON": sys.executable, "PROGRAMS": str(PROGRAMS)}

    result = standin.json("resume", "killed")
    assert (flops(result), result["engine"], result["drift"]) == ((210, 20, 0, 0), "ncu", None)
    assert standin.launches_logged("killed") == 20 + 4  # only the overlap is measured again
    assert [attempt["engine"] for attempt in standin.attempts("killed")] == ["ncu"] * 3
    assert json.loads(path.read_text())["format"] == 2

    result = standin.json("resume", "killed", "-m", "dram_bytes")
    assert (flops(result), result["totals"]["dram_bytes"]["value"]) == ((210, 20, 0, 0), 20 * 4096)


@pytest.mark.parametrize(
    ("file", "key", "value"),
    [
        ("run.json", "format", "1"),
        ("run.json", "request", None),
        ("run.json", "request", {"retries": -1}),
        ("run.json", "formulas", [None]),
        ("run.json", "formulas", []),
        ("attempts/002/plan.json", "plan", None),
        ("attempts/002/plan.json", "plan", {"replay": "twice"}),
        ("attempts/002/outcome.json", "outcome", None),
        ("attempts/001/outcome.json", "inventory", {"seconds": "3"}),
    ],
)
def test_a_value_of_the_wrong_type_is_called_damage(tmp_path, file, key, value):
    path = shutil.copytree(FORMAT1 / "finished", tmp_path / "run") / file
    stored = json.loads(path.read_text())
    path.write_text(json.dumps(stored | {key: stored[key] | value if isinstance(value, dict) else value}))
    with pytest.raises(ncu_batch.Error, match=f"{file} is damaged"):
        ncu_batch.load(tmp_path / "run")
