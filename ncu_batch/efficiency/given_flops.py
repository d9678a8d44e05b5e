"""The MFU from `--model-flops`, and how that count compares with the analytic and the counted FLOPs."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ncu_batch.efficiency import reasons
from ncu_batch.efficiency.peaks import Peaks
from ncu_batch.efficiency.products import product_peaks
from ncu_batch.efficiency.reasons import Figure, Reason, known, quotient
from ncu_batch.efficiency.sizes import relative_tensor_work
from ncu_batch.efficiency.work import TENSOR_FLOPS, complete_total, is_whole_job, ratio, trials, used_peaks
from ncu_batch.labels.flops import model_flops
from ncu_batch.model.request import BANDWIDTH
from ncu_batch.model.words import scaled
from ncu_batch.totals.table import Result

# No convention explains a count that is this many times too high or too low. A wrong unit does.
_ABSURD_BESIDE_ANALYTIC = 100
_ABSURD_BESIDE_COUNTED = 500  # kernels may pad one token to 128


@dataclass(frozen=True)
class GivenFlops:
    """The count of `--model-flops`, beside ours. None is unknown."""

    flops: float  # in a step
    over_analytic: float | None  # divided by a step's analytic FLOPs, without recomputation
    over_counted: float | None  # divided by a step's tensor FLOPs
    analytic_mfu: float | None  # the MFU without the option


def given_mfu(result: Result, peaks: Peaks, analytic_seconds: Figure, available: Figure) -> tuple[Figure, GivenFlops]:
    """Returns the MFU of the given count, and the count beside ours.

    `analytic_seconds` is the ideal time of the window's analytic FLOPs, and `available` its GPU seconds.
    """
    flops, steps = result.details.model_flops, result.details.steps
    assert flops
    analytic = None if isinstance(analytic_seconds, Reason) else _analytic_flops(result)
    counted = complete_total(result, TENSOR_FLOPS)
    in_window = flops * steps * relative_tensor_work(result) if steps else None  # the count is of a mean timed step
    given = GivenFlops(
        flops=flops,
        over_analytic=ratio(in_window, analytic),
        over_counted=None if isinstance(counted, Reason) or trials(result).any() else ratio(in_window, counted.value),
        analytic_mfu=known(quotient(analytic_seconds, available)),
    )
    if isinstance(available, Reason):
        return available, given
    if in_window is None:
        return reasons.WHOLE_JOB if is_whole_job(result) else reasons.NO_STEPS, given
    # The same mix of number types as in our own MFU, so that the two differ only by their counts.
    a_flop = ratio(known(analytic_seconds), analytic) or _seconds_a_flop(result, peaks)
    if isinstance(a_flop, Reason):
        return a_flop, given
    mfu = in_window * a_flop / available
    return _doubt(given, mfu) or mfu, given


def _analytic_flops(result: Result) -> float:
    return float(np.nansum(model_flops(result.table.launches)[~trials(result)]))


def _seconds_a_flop(result: Result, peaks: Peaks) -> Figure:
    """Returns the ideal time of one FLOP, for the counted mix of types. Where no type shows, --peak may name it."""
    total, rates = result.totals.get(TENSOR_FLOPS), used_peaks(result, peaks)
    work = {kind: value for kind, value in total.by_type.items() if value} if total else {}
    if unknown := [kind for kind in work if kind not in rates]:
        return reasons.no_peak(unknown, result.details.gpu)
    if work:
        return sum(value / rates[kind] for kind, value in work.items()) / sum(work.values())
    # Without counts, the type in whose kernels the most time is spent.
    seconds = pd.Series(np.nan_to_num(result.table.durations)).groupby(product_peaks(result, peaks)).sum()
    if seconds.any():
        return 1 / float(seconds.index[int(seconds.argmax())])
    chosen = [peak for kind, peak in result.details.peaks.items() if kind != BANDWIDTH]
    if len(chosen) == 1:
        return 1 / chosen[0]
    return Reason("no_peak", "the model's number type is not known. Name it with one --peak, as in --peak fp32=67e12")


def _doubt(given: GivenFlops, mfu: float) -> Reason | None:
    """Returns why the count cannot be that of a step, if it cannot."""
    if given.over_analytic:
        share, limit, ours = given.over_analytic, _ABSURD_BESIDE_ANALYTIC, "analytic"
    else:
        share, limit, ours = given.over_counted or 1, _ABSURD_BESIDE_COUNTED, "counted"
    if mfu > 1:
        problem = f"would take {mfu:,.1f} times the GPU's peak"
    elif not 1 / limit < share < limit:
        problem = f"is far from the {ours} {scaled(given.flops / share, 'flop')}"
    elif mfu < 1e-5 and not (given.over_analytic or given.over_counted):
        problem = "would use under 0.001% of the GPU's peak"
    else:
        return None
    advice = "Give the FLOPs of one whole step, on the GPUs that were measured"
    return Reason("unlikely_count", f"--model-flops {scaled(given.flops, 'flop')} {problem}. {advice}")
