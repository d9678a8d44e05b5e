"""Runs, sweeps and files as the plain data that comparisons and reports take."""

import shlex
from collections.abc import Callable
from pathlib import Path

from ncu_batch.comparison import Member
from ncu_batch.model.errors import COMPLETE, Error
from ncu_batch.report.sweep.models import Model
from ncu_batch.runs import StoredRun, open_run
from ncu_batch.sweep import Entry, open_sweep
from ncu_batch.totals.table import Result


def run_member(path: Path) -> Member:
    run = open_run(path)
    return _member(str(path), run, run.state, None)


def file_member(path: str, load: Callable[[list[str]], Result]) -> Member:
    result = load([path])
    return Member(result.title, result, "complete" if result.exit_code == COMPLETE else "incomplete")


def sweep_models(path: Path) -> list[Model]:
    by_name: dict[str, list[Entry]] = {}
    for entry in open_sweep(path):
        by_name.setdefault(entry.name, []).append(entry)
    waiting = f"Not begun. Go on with: ncu-batch resume {shlex.quote(str(path))}"
    return [
        Model(
            name,
            entries[0].model,
            tuple(_member(str(e.path), e.run, e.state, waiting if e.state == "waiting" else e.reason) for e in entries),
            entries[0].parameters,
            tuple({"sample": entry.samples, "token": entry.tokens} for entry in entries),
        )
        for name, entries in by_name.items()
    ]


def _member(label: str, run: StoredRun | None, state: str, reason: str | None) -> Member:
    try:
        result = run.result if run else None
    except Error as error:  # one run without a result must not hide the others
        return Member(label, None, state, reason or str(error))
    return Member(label, result, state, reason or (result and result.failure) or "")
