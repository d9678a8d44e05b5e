"""What `sweep --dry-run` can find out without a GPU: whether the metrics exist, and how long the runs will take."""

import json
import os
import shlex
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas as pd

from ncu_batch import engines
from ncu_batch.execution.session import Machine
from ncu_batch.metrics.chips import chips
from ncu_batch.metrics.formulas import NAMED
from ncu_batch.metrics.selectors import requested
from ncu_batch.model.attempt import Plan
from ncu_batch.model.errors import BadInput, Error
from ncu_batch.model.words import counted, printable, span
from ncu_batch.report.data import FORMAT
from ncu_batch.report.sweep.models import Model, SweepRun
from ncu_batch.report.table import write_table
from ncu_batch.sweep.folder import Sweep
from ncu_batch.sweep.loading import open_sweep
from ncu_batch.sweep.progress import count_states


def dry_run(sweep: Sweep, path: Path, form: str, gpus: int, budget: float | None) -> None:
    """Prints the runs, with their states and the time that they still need."""
    if notice := check_metrics(sweep):
        print(printable(f"ncu-batch: {notice}"), file=sys.stderr)
    runs: list[dict[str, Any]] = [
        {"name": case.name, "repeat": repeat, "state": run.state, "command": case.request.command, "seconds": seconds}
        for case, model in zip(sweep.cases, open_sweep(path, sweep, quick=True), strict=True)
        for repeat, (run, seconds) in enumerate(zip(model.repeats, seconds_left(model), strict=True), 1)
    ]
    runs.sort(key=lambda run: run["repeat"])
    known = [run["seconds"] for run in runs if run["seconds"] is not None]
    if form == "json":
        seconds = sum(known) if len(known) == len(runs) else None
        print(json.dumps({"format": FORMAT, "seconds": seconds, "runs": runs}, indent=2))
    elif form == "table":  # `write_table` would shorten the commands
        width = max(len(case.name) for case in sweep.cases)
        for name, repeat, state, command, _ in (run.values() for run in runs):
            print(printable(f"{name:{width}}  repeat {repeat}  {state:10}  {shlex.join(command)}"))
        print(printable(f"{path}: {count_states(run['state'] for run in runs)}"))
        unknown = [run["name"] for run in runs if run["seconds"] is None]
        for line in estimate_text(known, unknown, gpus, budget):
            print(printable(line))
    else:
        table = pd.DataFrame(runs).assign(command=lambda table: table["command"].map(shlex.join))
        write_table(table, form, sys.stdout)


def check_metrics(sweep: Sweep) -> str | None:
    """Raises for a name that ncu offers on no chip. Returns a notice if there is no ncu to ask."""
    users = {name: case for case in sweep.cases for name in requested(case.request) if name not in NAMED}
    for name, case in users.items():
        request, errors = replace(case.request, metrics=(name,), sets=(), sections=()), []
        # Any chip will do, since the sweep may be meant for another machine. A common one is tried first.
        for chip in sorted(chips().values(), key=lambda chip: chip.name != "gh100"):
            try:
                engines.get(engines.ORIGINAL).prepare(request, Machine([], chip), os.environ)
                break
            except Error as error:
                errors.append(error)
        else:
            if refusal := next((error for error in errors if isinstance(error, BadInput)), None):
                raise BadInput(f"{case.name}: {refusal}")
            return f"the spelling of {', '.join(users)} was not checked: {errors[0]}"
    return None


def seconds_left(model: Model) -> list[float | None]:
    """Returns the seconds that each repeat still needs, or None where nothing stored can tell.

    A run with listed launches has its engine's estimate. Any other is expected to take as long as its sibling repeats.
    """
    own = [_own_estimate(run) for run in model.repeats]
    whole = [run.seconds + left for run, left in zip(model.repeats, own, strict=True) if left is not None]
    return [fmean(whole) if left is None and whole else left for left in own]


def _own_estimate(run: SweepRun) -> float | None:
    if run.state in ("complete", "incomplete"):
        return 0.0
    if run.state == "failed" or not run.stored or not isinstance(plan := run.stored.next_step, Plan):
        return None
    assessment = run.stored.choice.assessments[run.stored.choice.current]
    return plan.seconds + assessment.seconds_after(plan) if assessment.inventory and plan.seconds else None


def estimate_text(known: list[float], unknown: list[str], gpus: int, budget: float | None) -> Iterator[str]:
    """Says how long the runs will take. `known` has seconds, and `unknown` the model of each run without them."""
    if left := [seconds for seconds in known if seconds]:
        wall = max(sum(left) / gpus, *left)
        text = f"Expected: about {span(wall)} on {counted(gpus, 'GPU')}, for {counted(len(left), 'run')}."
        yield f"{text} That is more than the budget of {span(budget)}." if budget and wall > budget else text
    if names := list(dict.fromkeys(unknown)):
        more = f" and {len(names) - 5:,} more" if names[5:] else ""
        yield (
            f"No estimate for {counted(len(unknown), 'run')} of {', '.join(names[:5])}{more}: no repeat has finished "
            "or listed its launches. Run the sweep with a short --budget, which keeps its work, and ask again."
        )
