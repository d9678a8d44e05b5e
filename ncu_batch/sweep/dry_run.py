"""What `sweep --dry-run` can find out without a GPU: whether the metrics exist, and how long the runs will take."""

import os
from dataclasses import replace
from statistics import fmean

from ncu_batch import engines
from ncu_batch.execution.session import Machine
from ncu_batch.metrics.chips import chips
from ncu_batch.metrics.formulas import NAMED
from ncu_batch.model.attempt import Plan
from ncu_batch.model.errors import BadInput, Error
from ncu_batch.model.request import Request
from ncu_batch.report.sweep.models import Model, SweepRun
from ncu_batch.sweep.definition import Sweep


def check_metrics(sweep: Sweep) -> str | None:
    """Raises for a name that ncu offers on no chip. Returns a notice if there is no ncu to ask."""
    users = {name: case for case in sweep.cases for name in case.request.metrics if name not in NAMED}
    for name, case in users.items():
        errors = _errors_on_all_chips(replace(case.request, metrics=(name,)))
        if refusal := next((error for error in errors if isinstance(error, BadInput)), None):
            raise BadInput(f"{case.name}: {refusal}")
        if errors:
            return f"the spelling of {', '.join(users)} was not checked: {errors[0]}"
    return None


def _errors_on_all_chips(request: Request) -> list[Error]:
    """Returns no errors if any chip has the metric, since the sweep may be meant for another machine."""
    errors = []
    for chip in sorted(chips().values(), key=lambda chip: chip.name != "gh100"):  # a common one first
        try:
            engines.get(engines.ORIGINAL).prepare(request, Machine([], chip), os.environ)
            return []
        except Error as error:
            errors.append(error)
    return errors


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
