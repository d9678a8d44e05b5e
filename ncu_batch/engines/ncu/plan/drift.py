"""After drift nothing is spliced, so the only way to a total is one attempt with every kernel and counter."""

from collections import Counter

import numpy as np

from ncu_batch.engines.ncu.measurements import Measurements
from ncu_batch.engines.ncu.merge import deselected, stands_alone
from ncu_batch.engines.ncu.plan.cost import Costs
from ncu_batch.engines.ncu.plan.filters import all_but, widened
from ncu_batch.engines.ncu.plan.recovery import is_named
from ncu_batch.engines.ncu.records import Filter, NcuPlan, matched


def hung_kernels(measurements: Measurements) -> frozenset[str]:
    """Kernels in which stand-alone attempts keep failing. Launches have no identity now, so names take the blame."""
    inventory, tries = measurements.inventory, measurements.job.request.retries + 1
    strikes = Counter[str]()
    for attempt, _ in measurements.aligned:
        if attempt.outcome.failed and (shown := attempt.outcome.kernel) and stands_alone(measurements, attempt):
            named = (name for kernel, name in enumerate(inventory.kernels) if is_named(inventory, kernel, shown))
            strikes[shown if shown in inventory.kernels else next(named, shown)] += 1
    # Once one kernel is out there can be no total, and the aim is to reach the program's end in few starts.
    return frozenset(strikes) if max(strikes.values(), default=0) >= tries else frozenset()


def _left_out(measurements: Measurements) -> frozenset[str]:
    inventory, hung = measurements.inventory, hung_kernels(measurements)
    unwanted = deselected(measurements) | hung
    taken = np.array([kernel not in unwanted for kernel in inventory.kernels])
    blamed = np.array([kernel in hung for kernel in inventory.kernels])
    return hung.union(all_but(inventory, widened(inventory, taken, blamed)))


def stand_alone_plan(measurements: Measurements, costs: Costs) -> NcuPlan | None:
    """None when one has run to its end, or too many have failed."""
    exclude = _left_out(measurements)
    earlier = [attempt for attempt, _ in measurements.aligned if stands_alone(measurements, attempt)]
    if any(attempt.outcome.whole and set(attempt.plan.filter.exclude) <= exclude for attempt in earlier):
        return None
    if sum(attempt.outcome.failed for attempt in earlier) >= 3 * (measurements.job.request.retries + 1):
        return None
    launches = len(matched(measurements.inventory, Filter(exclude=tuple(exclude))))
    if not launches and measurements.inventory.facts.limited:
        return None
    wanted = Filter(exclude=tuple(sorted(exclude)), count=launches if measurements.inventory.facts.limited else None)
    why = "measuring one execution whole, since the program differs between starts"
    seconds = costs.attempt(measurements.counters, launches)
    return NcuPlan("measure", why, measurements.counters, wanted, launches=launches, seconds=seconds)
