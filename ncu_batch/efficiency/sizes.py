"""The tensor work of the timed steps, in a loop whose sizes vary.

`labels.sizes` compares a few steps by their time in kernels. That misses a clock that falls later, and those steps may
not be typical. NVML's samples cover the timed steps themselves, so they are used where they can be.
"""

from dataclasses import replace

from ncu_batch.efficiency import wall_time
from ncu_batch.efficiency.estimate import cycles_at_peak, estimated_hfu, mma_sync_rate
from ncu_batch.efficiency.peaks import Peaks, peaks_of
from ncu_batch.efficiency.reasons import Reason, known
from ncu_batch.efficiency.work import TENSOR_FLOPS, complete_total, term_peak, trials
from ncu_batch.metrics.counters import tensor_path
from ncu_batch.totals.table import Result

_LARGE_PRODUCTS = 0.2  # of the peak while in kernels. Cycles are known to follow FLOPs only in such products
_HOST_BOUND = 0.2  # the idle share from which kernels keep the speed that they had when they were measured


def relative_tensor_work(result: Result) -> float:
    """Returns the tensor work of a mean measured step, over that of a mean timed step. It is 1 unless sizes vary."""
    return _sampled_ratio(result) or wall_time.relative_size(result)


def with_sampled_busy_time(result: Result) -> Result:
    """Returns the result with the busy time that the timed steps' tensor work takes, if the host sets their pace."""
    timing, ratio = result.details.timing, _sampled_ratio(result)
    if not (ratio and timing and timing.steps and timing.busy_seconds and timing.measured_busy_seconds):
        return result
    idle = timing.seconds - timing.busy_seconds
    if idle < _HOST_BOUND * timing.seconds:
        return result
    busy = min(timing.measured_busy_seconds * timing.steps / ratio, timing.seconds)
    left = (timing.seconds - busy) / idle
    parts = [replace(part, seconds=part.seconds * left, after_wait=part.after_wait * left) for part in timing.idle]
    timing = replace(timing, busy_seconds=busy, idle=tuple(parts))
    return replace(result, details=replace(result.details, timing=timing))


def _sampled_ratio(result: Result) -> float | None:
    """Returns `relative_tensor_work` from the samples. None if the steps are alike, or the samples cannot tell."""
    timing, steps = result.details.timing, result.details.steps
    if not (steps and timing and timing.steps and timing.measured_busy_seconds and (activity := timing.activity)):
        return None
    is_counted = not isinstance(complete_total(result, TENSOR_FLOPS), Reason) and not trials(result).any()
    if not (is_counted and activity.cycles_per_second and known(estimated_hfu(result))) or activity.has_integers:
        return None
    card = replace(result.details, peaks={})  # --peak does not change what a cycle does
    if not (at_peak := known(cycles_at_peak(card))):
        return None
    measured, mma_sync = (seconds / steps / activity.gpus for seconds in _ideal_seconds(result, peaks_of(card)))
    if not measured > _LARGE_PRODUCTS * timing.measured_busy_seconds:
        return None
    # mma.sync takes more cycles for its work. Its share of a timed step's work follows that of its kernels' time.
    mma_sync = min(mma_sync * activity.mma_sync_growth, measured)
    needed = measured - mma_sync + mma_sync / (mma_sync_rate(card) or 1.0)
    return needed * at_peak / (activity.cycles_per_second * timing.seconds / timing.steps)


def _ideal_seconds(result: Result, peaks: Peaks) -> tuple[float, float]:
    """Returns how long the tensor cores need for the counted FLOPs, and for those of mma.sync. NaN without a peak."""
    formula = result.formula(TENSOR_FLOPS)
    assert formula
    total = mma_sync = 0.0
    for term in formula.terms:
        if work := result.table.counter(term.counter).total * term.factor:
            path = tensor_path(term.counter)
            seconds = work / term_peak(peaks, formula, term) / (2 if path and path.sparse else 1)
            total += seconds
            mma_sync += seconds if path and path.family == "hmma" else 0
    return total, mma_sync
