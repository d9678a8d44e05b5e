"""A sweep of format 1 that Ctrl-C stopped, on the stand-ins. Every later release has to open it whole and resume it."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from harness import PROGRAMS

from sweep.helpers import attempts, outcome


@pytest.fixture
def stored(standin):
    shutil.copytree(Path(__file__).with_name("format1"), standin.folder, dirs_exist_ok=True)
    definition = standin.folder / "out" / "sweep.json"
    definition.write_text(definition.read_text().replace("/home/user", str(standin.folder)))
    path = f"{standin.folder}:{standin.variables['PATH']}"
    standin.variables |= {"PATH": path, "STANDIN_PYTHON": sys.executable, "STANDIN_PROGRAMS": str(PROGRAMS)}
    return standin


def known_keys(now, then):
    """`now`, without the keys that were added since `then`."""
    if isinstance(then, dict):
        return {key: known_keys(now[key], then[key]) for key in then}
    return [known_keys(*pair) for pair in zip(now, then, strict=True)] if isinstance(then, list) else now


@pytest.mark.parametrize(("verb", "status"), [("status", 0), ("report", 1)])
def test_it_prints_the_json_that_it_printed_then(stored, verb, status):
    then = json.loads((stored.folder / f"{verb}.json").read_text())
    assert known_keys(stored.json(verb, "out", status=status), then) == then


def test_it_resumes_and_keeps_what_was_measured(stored):
    before = attempts(stored)
    (stored.folder / "go").touch()
    assert "has changed" not in stored.cli("resume", "out", status=1).stderr
    assert outcome(stored) == [
        ("done batch=4", 1, "complete", 1200),
        ("absent", 1, "failed", None),
        ("stopped", 1, "complete", 6060),
        ("stopped", 2, "complete", 6060),
    ]
    added = attempts(stored).items() - before.items()
    assert {path.parents[3].name for path, _ in added} == {"stopped-fceb176eff02"}
    resumed = stored.attempts("out/runs/stopped-fceb176eff02/1")
    assert [attempt["end"] for attempt in resumed[:2]] == ["finished", "interrupted"]
    assert [attempt["purpose"] for attempt in resumed].count("inventory") == 1
