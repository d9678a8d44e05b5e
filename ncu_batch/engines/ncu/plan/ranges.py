"""Plans the attempts that measure the whole window as one range, in which kernels may run side by side."""

from dataclasses import replace

import numpy as np

from ncu_batch.engines.ncu.measurements import Measurements
from ncu_batch.engines.ncu.plan.cost import DISASSEMBLY, LAUNCH_IN_RANGE, Costs
from ncu_batch.engines.ncu.plan.strategies import screen_plan
from ncu_batch.engines.ncu.proven_zero import provable
from ncu_batch.engines.ncu.records import NcuPlan, Purpose
from ncu_batch.metrics.counters import is_additive, tensor_path


def refusal(measurements: Measurements, counters: tuple[str, ...] = ()) -> str | None:
    """Returns why a range cannot give the totals of these counters, or of all the run's, if it cannot."""
    inventory, facts = measurements.inventory, measurements.inventory.facts
    counters = counters or measurements.counters
    if odd := [counter for counter in counters if not is_additive(counter)]:
        return f"{odd[0]} is a figure of each launch, and a range gives one figure for all"
    if not measurements.selected.all():
        return f"a range holds every launch, and {measurements.job.request.scope.selection()} drops some"
    if facts.limited:
        return "a range cannot end after a number of launches, as --max-launches asks"
    if facts.cut_short:
        return "a process of the program ends abruptly, so its range would never close"
    if inventory.parallel or facts.contexts > 1:
        return "a range covers one CUDA context, and the program uses several"
    if facts.communication and not all(map(tensor_path, counters)):
        return "a range would count the communication kernels too"
    if facts.window == "program" and not facts.marker_host:
        return (
            "the program has no cudaProfilerStart and cudaProfilerStop, and markers can be supplied only to a Python "
            "process that uses the primary context"
        )
    return None


def range_plan(measurements: Measurements, costs: Costs, purpose: Purpose, counters: tuple[str, ...]) -> NcuPlan | None:
    """Returns a range's attempt, or None once it has been tried enough. A range that fails keeps nothing."""
    earlier = [a for a in measurements.attempts if (a.plan.purpose, a.plan.replay) == (purpose, "range")]
    if any(attempt.outcome.whole and set(counters) <= set(attempt.plan.counters) for attempt in earlier):
        return None
    if any(a.outcome.failed for a in earlier) and any(
        a.outcome.cause == "start-up" for a, _ in measurements.aligned[-1:]
    ):
        return None  # the program cannot run under ncu in any mode
    if sum(attempt.outcome.failed for attempt in earlier) > min(measurements.job.request.retries, 1):
        return None
    why = "checking the totals against a range" if purpose == "verify" else "measuring all launches as a range"
    seconds = costs.attempt(counters, measurements.inventory.size, "range")
    return NcuPlan(purpose, why, counters, replay="range", seconds=seconds)


def totals_only(measurements: Measurements, costs: Costs, lacking: tuple[str, ...]) -> NcuPlan | None:
    """Returns the next attempt of `--strategy range`.

    Each pass is a start, so a long window is screened first, and its range takes only the counters that the code can
    move. That range records its own code. If that differs, or the range fails, another takes them all.
    """
    if _worth_a_screen(measurements, costs):
        return screen_plan(
            measurements, costs, np.ones(len(measurements.inventory.kernels), dtype=np.bool_), end_early=True
        )
    tried = any(a.plan.replay == "range" and a.outcome.end != "interrupted" for a in measurements.attempts)
    likely = tuple(counter for counter in lacking if measurements.likely[counter].any()) or lacking[:1]
    if tried or likely == lacking:
        return range_plan(measurements, costs, "measure", measurements.counters)
    plan = range_plan(measurements, costs, "measure", likely)
    return plan and replace(plan, sass=True)


def _worth_a_screen(measurements: Measurements, costs: Costs) -> bool:
    """True if a screen saves time. The starts that it saves do not count, so a short window is never serialised."""
    inventory, counters = measurements.inventory, measurements.counters
    # One that failed is not tried again: people ask for a range because their kernels cannot run alone.
    tried = any(a.plan.counters and a.outcome.end != "interrupted" for a in measurements.attempts)
    # NCCL's code is never read, so a range that holds it could not vouch for the proofs.
    if tried or measurements.job.request.verify or inventory.facts.communication:
        return False
    spared = provable(counters)[1:]
    saving = len(spared) / 2 * inventory.size * LAUNCH_IN_RANGE  # about two of them share a pass
    return saving > costs.attempt(counters, len(inventory.kernels)) + len(inventory.kernels) * DISASSEMBLY
