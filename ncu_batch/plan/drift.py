"""After drift nothing is spliced, so the only way to a total is one attempt with every kernel and counter."""

from collections import Counter

import numpy as np

from ncu_batch.model.attempt import Filter, Plan
from ncu_batch.plan.cost import Costs
from ncu_batch.plan.filters import all_but, widened
from ncu_batch.plan.recovery import is_named
from ncu_batch.total.assembly import deselected, stands_alone
from ncu_batch.total.evidence import Evidence
from ncu_batch.total.selection import matched


def hung_kernels(evidence: Evidence) -> frozenset[str]:
    """Kernels in which stand-alone attempts keep failing. Launches have no identity now, so names take the blame."""
    inventory, tries = evidence.inventory, evidence.job.request.retries + 1
    strikes = Counter[str]()
    for attempt, _ in evidence.aligned:
        if attempt.outcome.failed and (shown := attempt.outcome.kernel) and stands_alone(evidence, attempt):
            named = (name for kernel, name in enumerate(inventory.kernels) if is_named(inventory, kernel, shown))
            strikes[shown if shown in inventory.kernels else next(named, shown)] += 1
    # Once one kernel is out there can be no total, and the aim is to reach the program's end in few starts.
    return frozenset(strikes) if max(strikes.values(), default=0) >= tries else frozenset()


def _left_out(evidence: Evidence) -> frozenset[str]:
    inventory, hung = evidence.inventory, hung_kernels(evidence)
    unwanted = deselected(evidence) | hung
    taken = np.array([kernel not in unwanted for kernel in inventory.kernels])
    blamed = np.array([kernel in hung for kernel in inventory.kernels])
    return hung.union(all_but(inventory, widened(inventory, taken, blamed)))


def stand_alone_plan(evidence: Evidence, costs: Costs) -> Plan | None:
    """None when one has run to its end, or too many have failed."""
    exclude = _left_out(evidence)
    earlier = [attempt for attempt, _ in evidence.aligned if stands_alone(evidence, attempt)]
    if any(attempt.outcome.whole and set(attempt.plan.filter.exclude) <= exclude for attempt in earlier):
        return None
    if sum(attempt.outcome.failed for attempt in earlier) >= 3 * (evidence.job.request.retries + 1):
        return None
    launches = len(matched(evidence.inventory, Filter(exclude=tuple(exclude))))
    if not launches and evidence.inventory.facts.limited:
        return None
    wanted = Filter(exclude=tuple(sorted(exclude)), count=launches if evidence.inventory.facts.limited else None)
    why = "measuring one execution whole, since the program differs between starts"
    seconds = costs.attempt(evidence.counters, launches)
    return Plan("measure", why, evidence.counters, wanted, launches=launches, seconds=seconds)
