"""A sweep folder as a list of runs. Needs no GPU and no profiler, and never writes."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from ncu_batch.model.errors import Error
from ncu_batch.sweep.definition import Case, Sweep
from ncu_batch.sweep.folder import SweepFolder

if TYPE_CHECKING:
    from ncu_batch.runs.loading import State, StoredRun


@dataclass(frozen=True)
class Entry:
    """One run of a sweep, begun or not."""

    name: str  # the model and its matrix values; repeats share it
    model: str
    parameters: dict[str, Any]
    repeat: int  # from 1
    path: Path
    state: 'Literal["waiting"] | State'
    reason: str | None = None  # why it failed
    samples: int | None = None  # in the measured window
    tokens: int | None = None
    run: "StoredRun | None" = None


def open_sweep(path: str | os.PathLike[str]) -> list[Entry]:
    """In the order of the sweep file, with a model's repeats together."""
    folder = SweepFolder(Path(path))
    return entries_of(folder, folder.read())


def state_of(entries: list[Entry]) -> "State":
    """Of the whole sweep: that of the run which is furthest from complete."""
    states = {"unfinished" if entry.state == "waiting" else entry.state for entry in entries}
    order: tuple[State, ...] = ("running", "unfinished", "failed", "incomplete")
    return next((state for state in order if state in states), "complete")


def entries_of(folder: SweepFolder, sweep: Sweep) -> list[Entry]:
    entries = []
    for case in sweep.cases:
        first, *later = (entry_of(folder, case, repeat) for repeat in range(1, case.repeats + 1))
        entries.append(first)
        for entry in later:
            left_out = first.state == "failed" and entry.state == "waiting"
            entries.append(replace(entry, state="failed", reason="Not begun: repeat 1 failed.") if left_out else entry)
    return entries


def entry_of(folder: SweepFolder, case: Case, repeat: int) -> Entry:
    from ncu_batch.runs import open_run
    from ncu_batch.store.folder import RunFolder

    path, failure = folder.run(case.key, repeat), folder.failure(case.key, repeat)
    entry = Entry(case.name, case.model, case.parameters, repeat, path, "failed" if failure else "waiting", failure)
    if not RunFolder(path).exists:
        return _sized(entry, case)
    try:
        run = open_run(path)
        state = run.state
    except Error as error:  # one damaged run must not hide the others
        return replace(entry, state="failed", reason=str(error))
    if state == "failed" or (state == "unfinished" and failure):
        return _sized(replace(entry, state="failed", reason=failure or run.failure, run=run), case)
    return _sized(replace(entry, state=state, reason=None, run=run), case)


def _sized(entry: Entry, case: Case) -> Entry:
    """Without `steps` the window counts as one step. One that `max_launches` cut holds an unknown part of them."""
    inventory = entry.run.inventory if entry.run else None
    if inventory and inventory.facts.limited:
        return entry
    start, end = case.request.scope.steps or (0, 1)
    steps = end - start
    return replace(entry, samples=case.samples and case.samples * steps, tokens=case.tokens and case.tokens * steps)
