"""How long ncu may show no progress. A busy CPU or GPU is no sign of life: stalled programs keep both at 100%."""

from dataclasses import dataclass

import numpy as np

from ncu_batch.engines.ncu.measurements import Measurements
from ncu_batch.engines.ncu.plan.cost import passes
from ncu_batch.engines.ncu.plan.recovery import culprit
from ncu_batch.engines.ncu.records import NcuPlan, matched
from ncu_batch.model.launch import Floats, Indices

_BETWEEN, _WITHIN = 5.0, 4.0  # the least we wait for the next launch, and within one
_MARGIN = 3.0  # on what the inventory saw
_UNPROFILED_LAUNCH = 0.002
_LAUNCH_IN_RANGE = 0.01
_GROWTH, _MOST_GROWTH = 1.6, 6  # each stall in the same place may have been our own impatience


@dataclass(frozen=True, eq=False)
class Patience:
    """Seconds of silence allowed before and within each expected launch. The last entries serve for all that follow."""

    before: Floats
    within: Floats
    fixed: bool = False  # set by the user, so the pace does not stretch it

    def seconds(self, done: int, inside: bool, slowest: float = 0.0) -> float:
        """`slowest` is the longest that a launch of this attempt has taken so far."""
        allowed = self.within if inside else self.before
        planned = float(allowed[min(done, len(allowed) - 1)])
        return planned if self.fixed else max(planned, _MARGIN * slowest)


def patience(measurements: Measurements, plan: NcuPlan) -> Patience:
    inventory = measurements.inventory
    if plan.replay == "range":  # silent from its first launch to its last
        silence = 2 * _BETWEEN + _MARGIN * inventory.facts.seconds + _LAUNCH_IN_RANGE * inventory.size
        silence += _MARGIN * _slowdown(plan) * inventory.durations.sum()
        stalls = sum(a.plan.replay == "range" and a.outcome.end == "stalled" for a in measurements.attempts)
        return Patience(np.array([silence * 4**stalls]), np.array([silence * 4**stalls]))

    expected = matched(inventory, plan.filter)
    before, within = _by_launch(measurements, plan, expected)
    if measurements.racy or measurements.drift or plan.replay == "application":  # nobody knows which launch is next
        before, within = np.array([before.max()]), np.array([within.max()])
    if timeout := measurements.job.request.kernel_timeout:
        # The program still has to start up, and get as far as the first launch.
        return Patience(np.array([max(before[0], timeout), timeout]), np.array([timeout]), fixed=True)
    growth = _GROWTH ** min(_stalls_in_one_place(measurements, expected), _MOST_GROWTH)
    return Patience(before * growth, within * growth)


def _slowdown(plan: NcuPlan) -> float:
    """Instruction-level metrics are counted by patching the kernel's code."""
    return 200.0 if plan.purpose == "capture" or any("sass" in counter for counter in plan.counters) else 1.0


def _by_launch(measurements: Measurements, plan: NcuPlan, expected: Indices) -> tuple[Floats, Floats]:
    inventory = measurements.inventory
    # ncu makes the host wait for each launch, so a pause that the GPU's queue hid now shows.
    issued = inventory.launches["issued"].to_numpy(np.float64) / 1e9
    end = inventory.facts.seconds
    gaps = np.maximum(*(np.diff(times[expected], prepend=0.0, append=end) for times in (issued, inventory.starts)))
    longest_pause = np.diff(issued).max(initial=0.0)  # a slow data loader may be slow at another step this time
    unprofiled = np.diff(expected, prepend=-1, append=inventory.size) - 1
    before = _BETWEEN + _MARGIN * np.maximum(gaps, longest_pause / 2) + _UNPROFILED_LAUNCH * unprofiled

    # A launch first waits for the unprofiled ones ahead of it, which at the first may be all of the warm-up.
    busy_before = np.cumsum(inventory.durations) - inventory.durations
    ahead = np.diff(busy_before[expected], prepend=0.0)
    ahead[:1] += gaps[0]
    least = 60.0 if _slowdown(plan) > 1 else 3 * _WITHIN if plan.purpose == "screen" else _WITHIN
    replays = 60 if plan.purpose == "capture" else passes(plan.counters) + 1
    own = inventory.durations[expected] * (replays + _slowdown(plan))
    within = least + _MARGIN * own + 2 * ahead
    return before, np.append(within, within.max(initial=least))


def _stalls_in_one_place(measurements: Measurements, expected: Indices) -> int:
    """How many of the last attempts stalled at one launch that this attempt will meet again."""
    places: list[int | None] = []
    for attempt, alignment in reversed(measurements.aligned):
        place = None if measurements.drift else culprit(measurements.inventory, attempt, alignment)
        if attempt.outcome.end != "stalled" or (places and place != places[0]):
            break
        places.append(place)
    return len(places) if places and (places[0] is None or places[0] in expected) else 0
