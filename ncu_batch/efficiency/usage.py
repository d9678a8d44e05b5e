"""Step time, GPU idle, HFU and MFU of a result."""

import math
import re
from dataclasses import dataclass

from ncu_batch.efficiency.peaks import peaks_of
from ncu_batch.efficiency.work import TENSOR_FLOPS, ideal_total, model_seconds, work_by_type
from ncu_batch.totals.table import Result

_FULL_POWER_HFU = 0.5  # above this, a card may reach its power limit and lower its clock
_SETTLING_SECONDS = 1.0  # a shorter stretch may end before the clock has settled


@dataclass(frozen=True)
class Utilisation:
    """How well the GPU was used. Shares are fractions. A figure is None if it is unknown, or only a lower bound."""

    step_seconds: float | None
    idle: float | None  # the share of wall time in which no kernel or copy ran
    hfu: float | None  # the ideal time of the counted FLOPs, over wall time
    mfu: float | None  # the same for the analytic FLOPs, without recomputation
    peaks: dict[str, float]  # FLOP/s of one GPU, for the types that did work
    peak_source: str | None
    kernel_peak_share: float | None  # the ideal time of the counted FLOPs, over the time in kernels
    tokens_per_second: float | None
    samples_per_second: float | None
    flops_per_token: float | None  # tensor FLOPs
    flops_per_sample: float | None


def utilisation(result: Result) -> Utilisation:
    """Returns how well a result's program used the GPU."""
    details, timing, peaks = result.details, result.details.timing, peaks_of(result.details)
    used = {kind: peaks.flops[kind] for kind in work_by_type(result) if kind in peaks.flops}
    ideal = None if result.failure else ideal_total(result, peaks)
    step = ratio(timing.seconds, timing.steps or (details.steps if timing.source == "range" else 0)) if timing else None
    # Wall time is that of all launches, so it says nothing about a selection of them.
    wall = None if result.failure or is_selection(result) else window_seconds(result)
    available = wall * devices(result) if wall else None
    total = result.totals.get(TENSOR_FLOPS)
    step_flops = ratio(total.value, details.steps) if total and total.complete else None
    busy = ratio(timing.busy_seconds, timing.seconds) if timing else None
    return Utilisation(
        step_seconds=step,
        idle=None if busy is None else max(1 - busy, 0.0),
        hfu=ratio(ideal, available),
        mfu=ratio(model_seconds(result, peaks), available) if available else None,
        peaks=used,
        peak_source=" and ".join(sorted({peaks.sources[kind] for kind in used})) or None,
        kernel_peak_share=ratio(ideal, (result.kernel_time or 0) / 1e9),
        tokens_per_second=ratio(details.tokens, step),
        samples_per_second=ratio(details.samples, step),
        flops_per_token=ratio(step_flops, details.tokens),
        flops_per_sample=ratio(step_flops, details.samples),
    )


def timing_advice(result: Result, used: Utilisation) -> str:
    """Returns how to get the times that a run lacks, or steadier ones, as a clause. Empty if there is no need."""
    details, timing = result.details, result.details.timing
    if details.run and not (timing or details.history):
        return "for step time, GPU idle, HFU and MFU, run with --steps auto, or --steps A:B --timed-steps N"
    is_brief = timing and timing.source == "timed steps" and timing.seconds < _SETTLING_SECONDS
    if is_brief and used.step_seconds and (used.hfu or 0) > _FULL_POWER_HFU:
        steps = math.ceil(4 * _SETTLING_SECONDS / used.step_seconds)  # the timed half is then twice as long as that
        return f"at this load the card may lower its clock after the timed steps: check with --timed-steps {steps}"
    return ""


def ideal_history(result: Result) -> list[float]:
    """Returns the ideal seconds for each GPU at each moment of a whole job's history. Empty without the peaks."""
    history, peaks = result.details.history or (), peaks_of(result.details).flops
    if not (history and result.details.timing and history[-1].by_type.keys() <= peaks.keys()):
        return []
    gpus = devices(result)
    return [sum(work / peaks[kind] for kind, work in moment.by_type.items()) / gpus for moment in history]


def hfu_so_far(result: Result) -> float | None:
    """Returns the HFU of a whole job up to its last saved count, whether or not it has ended."""
    history, ideal = result.details.history, ideal_history(result)
    return ratio(ideal[-1], history[-1].seconds) if history and ideal else None


def window_seconds(result: Result) -> float | None:
    """Returns the wall time that the window takes at the program's own speed, if that is known."""
    timing, steps = result.details.timing, result.details.steps
    if timing is None:
        return None
    if timing.source == "range":
        return timing.seconds
    return timing.seconds / timing.steps * steps if timing.steps and steps else None


def is_selection(result: Result) -> bool:
    """True if --nvtx, --kernel or --exclude chose among the window's launches."""
    return re.search(r"--(nvtx|kernel|exclude) ", result.details.scope or "") is not None


def devices(result: Result) -> int:
    launches = result.table.launches
    return max(int(launches["device"].nunique()), 1) if "device" in launches else 1


def ratio(above: float | None, below: float | None) -> float | None:
    return above / below if above is not None and below else None
