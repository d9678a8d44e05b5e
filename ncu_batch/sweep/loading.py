"""Reads a sweep folder as models and their runs. It needs no GPU and no profiler, and never writes."""

import os
from dataclasses import replace
from pathlib import Path

from ncu_batch.model.errors import Error
from ncu_batch.report.sweep.models import Model, SweepRun
from ncu_batch.runs import open_run
from ncu_batch.store.folder import RunFolder
from ncu_batch.sweep.definition import Case, Sweep
from ncu_batch.sweep.folder import SweepFolder


def open_sweep(path: str | os.PathLike[str], sweep: Sweep | None = None) -> list[Model]:
    """The models, in the order of the sweep file. `sweep` takes the place of the stored definition."""
    folder, models = SweepFolder(Path(path)), []
    for case in (sweep or folder.read()).cases:
        runs = [read_run(folder, case, repeat) for repeat in range(1, case.repeats + 1)]
        if runs[0].state == "failed":
            reason = "Not begun: repeat 1 failed."
            runs = [replace(run, state="failed", reason=reason) if run.state == "waiting" else run for run in runs]
        models.append(Model(case.name, case.model, tuple(runs), case.parameters))
    return models


def sweep_state(models: list[Model]) -> str:
    """The state of the run that has the most left to do."""
    states = {"unfinished" if run.state == "waiting" else run.state for model in models for run in model.repeats}
    return min(states, key=("running", "unfinished", "failed", "incomplete", "complete").index, default="complete")


def read_run(folder: SweepFolder, case: Case, repeat: int) -> SweepRun:
    path, failure = folder.run(case.key, repeat), folder.failure(case.key, repeat)
    start, end = case.request.scope.steps or (0, 1)  # without `steps`, the window counts as one step
    sizes = {what: size * (end - start) for what, size in (("sample", case.samples), ("token", case.tokens)) if size}
    if not RunFolder(path).exists:
        reason = failure or f"Not begun. Go on with: {folder.resume_command()}"
        return SweepRun(str(path), None, "failed" if failure else "waiting", reason, sizes=sizes)
    try:
        stored = open_run(path)
        state = "failed" if failure and stored.state == "unfinished" else stored.state
    except Error as error:  # one damaged run must not hide the others
        return SweepRun(str(path), None, "failed", str(error))
    if stored.inventory and stored.inventory.facts.limited:
        sizes = {}  # `max_launches` cut the window, so it holds an unknown part of the samples
    reason = (failure or stored.failure or "") if state == "failed" else ""
    try:
        return SweepRun(str(path), stored.result, state, reason or stored.failure or "", sizes=sizes, stored=stored)
    except Error as error:
        return SweepRun(str(path), None, state, reason or str(error), sizes=sizes, stored=stored)
