"""Step time, GPU idle, HFU, MFU and MBU of a result."""

import math
from dataclasses import dataclass

from ncu_batch.efficiency import reasons, wall_time
from ncu_batch.efficiency.analytic import model_peaks, model_seconds
from ncu_batch.efficiency.estimate import estimated_hfu
from ncu_batch.efficiency.given_flops import GivenFlops, given_mfu
from ncu_batch.efficiency.inference import Phase, phases
from ncu_batch.efficiency.peaks import peaks_of
from ncu_batch.efficiency.reasons import Figure, Reason, known, quotient
from ncu_batch.efficiency.sizes import relative_tensor_work
from ncu_batch.efficiency.work import (
    DRAM_BYTES,
    TENSOR_FLOPS,
    ideal_total,
    is_whole_job,
    ratio,
    split_by,
    traffic_seconds,
    trials,
    used_peaks,
)
from ncu_batch.model.request import BANDWIDTH
from ncu_batch.totals.table import Result

_FULL_POWER_HFU = 0.5  # above this, a card may reach its power limit and lower its clock
_SETTLING_SECONDS = 1.0  # a shorter stretch may end before the clock has settled
_BUSY_SHARE = 0.5  # of wall time. Below it, the host is the first thing to look at
_LOW_HFU = 0.25  # while the GPU is busy


@dataclass(frozen=True)
class Utilisation:
    """How well the GPU was used. Shares are fractions. A figure is None if it is unknown, or only a bound."""

    step_seconds: float | None
    step_quartiles: list[float] | None  # the middle half of the timed steps took between these seconds
    idle: float | None  # the share of wall time in which no kernel or copy ran
    hfu: float | None  # the ideal time of the counted FLOPs, over wall time
    mfu: float | None  # the same for the analytic FLOPs, without recomputation, or for those of --model-flops
    mbu: float | None  # the counted DRAM bytes, over wall time and the bandwidth
    peaks: dict[str, float]  # FLOP/s of one GPU, for the types that did work
    bandwidth: float | None  # bytes a second of one GPU's DRAM, if its bytes were counted
    peak_source: str | None
    kernel_peak_share: float | None  # the ideal time of the counted FLOPs, over the time in kernels
    kernel_bandwidth_share: float | None  # the same for the counted DRAM bytes
    tokens_per_second: float | None
    samples_per_second: float | None
    flops_per_token: float | None  # tensor FLOPs
    flops_per_sample: float | None
    bytes_per_token: float | None  # of DRAM
    bytes_per_sample: float | None
    phases: dict[str, Phase]  # `prefill` and `decode`
    left_out: dict[str, Reason]  # for the step time and the shares, by the names above
    model_flops: GivenFlops | None = None
    estimated_hfu: float | None = None  # from NVML's samples of the whole GPU during the timed steps


def utilisation(result: Result) -> Utilisation:
    """Returns how well a result's program used the GPU."""
    details, peaks = result.details, peaks_of(result.details)
    ideal, traffic = ideal_total(result, peaks), traffic_seconds(result, peaks)
    size, tensor_size = wall_time.relative_size(result), relative_tensor_work(result)
    available = wall_time.gpu_seconds(result, tensor_size)
    in_kernels = _kernel_seconds(result)
    needed = model_seconds(result, peaks)
    mfu, given = _over_wall_time(needed, available), None
    if details.model_flops:
        mfu, given = given_mfu(result, peaks, needed, available)
    figures = {
        "step_seconds": wall_time.step_seconds(result),
        "idle": wall_time.idle_share(result),
        "hfu": _over_wall_time(ideal, available),
        "mfu": mfu,
        "mbu": _over_wall_time(traffic, wall_time.gpu_seconds(result, size)),
        "kernel_peak_share": quotient(ideal, in_kernels),
        "kernel_bandwidth_share": quotient(traffic, in_kernels),
    }
    estimate = estimated_hfu(result)
    if isinstance(estimate, Reason) and isinstance(figures["hfu"], Reason):
        figures["estimated_hfu"] = estimate
    step = known(figures["step_seconds"])
    quartiles = details.timing.step_quartiles if step and details.timing else None
    used = used_peaks(result, peaks)
    if isinstance(ideal, Reason) and not isinstance(needed, Reason):
        used = model_peaks(result, peaks) | used
    bandwidth = peaks.bandwidth if DRAM_BYTES in result.without_refused().totals else None
    sources = {peaks.sources[kind] for kind in (*used, *([BANDWIDTH] if bandwidth else []))}
    flops, moved = _per_step(result, TENSOR_FLOPS, tensor_size), _per_step(result, DRAM_BYTES, size)
    return Utilisation(
        step_seconds=step,
        step_quartiles=list(quartiles) if quartiles else None,
        idle=known(figures["idle"]),
        hfu=known(figures["hfu"]),
        mfu=known(figures["mfu"]),
        mbu=known(figures["mbu"]),
        peaks=used,
        bandwidth=bandwidth,
        peak_source=" and ".join(sorted(sources)) or None,
        kernel_peak_share=known(figures["kernel_peak_share"]),
        kernel_bandwidth_share=known(figures["kernel_bandwidth_share"]),
        tokens_per_second=ratio(details.tokens, step),
        samples_per_second=ratio(details.samples, step),
        flops_per_token=ratio(flops, details.tokens),
        flops_per_sample=ratio(flops, details.samples),
        bytes_per_token=ratio(moved, details.tokens),
        bytes_per_sample=ratio(moved, details.samples),
        phases=phases(result, peaks, available if isinstance(available, Reason) else wall_time.devices(result)),
        left_out={name: figure for name, figure in figures.items() if isinstance(figure, Reason)},
        model_flops=given,
        estimated_hfu=known(estimate),
    )


def _over_wall_time(ideal: Figure, available: Figure) -> Figure:
    """Divides two times. Where both are left out, the lack of wall time is named, since it holds for every share."""
    is_measured = not (isinstance(ideal, Reason) and ideal.kind in ("not_measured", "no_counters"))
    return available if isinstance(available, Reason) and is_measured else quotient(ideal, available)


def _kernel_seconds(result: Result) -> Figure:
    if result.kernel_time:
        return result.kernel_time / 1e9
    return reasons.WHOLE_JOB if is_whole_job(result) else reasons.NO_DURATIONS


def _per_step(result: Result, metric: str, size: float) -> float | None:
    """Returns the amount in a mean timed step, without an autotuner's trials, whose work is for no token or sample."""
    total, formula = result.totals.get(metric), result.formula(metric)
    if not (total and formula and total.complete and total.value is not None) or result.failure:
        return None
    is_trial = trials(result)
    tried = float(split_by(result, is_trial).table.per_launch(formula)[is_trial].sum()) if is_trial.any() else 0
    if math.isnan(tried):
        return None
    return ratio((total.value - tried) / size, result.details.steps)


def advice(result: Result, used: Utilisation) -> list[str]:
    """Returns what to measure next, as clauses."""
    timing, clauses = result.details.timing, []
    is_brief = timing and timing.source == "timed steps" and timing.seconds < _SETTLING_SECONDS
    if is_brief and used.step_seconds and (used.hfu or used.mfu or 0) > _FULL_POWER_HFU:
        steps = math.ceil(4 * _SETTLING_SECONDS / used.step_seconds)  # the timed half is then twice as long as that
        clauses.append(
            f"at this load the card may lower its clock after the timed steps: check with --timed-steps {steps}"
        )
    if wall_time.sizes_vary(result):
        size = relative_tensor_work(result)
        clauses += [
            f"sizes vary, so HFU and MFU are estimates: the measured steps have {size:.0%} of the timed steps' work",
            "for a better mean of a step, measure more with --steps A:B",
        ]
    if used.hfu is not None and used.idle is not None and DRAM_BYTES not in result.totals:
        busy = 1 - used.idle
        if busy > _BUSY_SHARE and used.hfu < _LOW_HFU * busy:
            clauses.append("kernels are busy and HFU is low, so memory may be the limit: add -m dram_bytes to see MBU")
    return clauses


def ideal_history(result: Result) -> list[float]:
    """Returns the ideal seconds for each GPU at each moment of a whole job's history. Empty without the peaks."""
    history, peaks = result.details.history or (), peaks_of(result.details)
    if not (history and result.details.timing and history[-1].by_type.keys() <= peaks.flops.keys()):
        return []
    rates, gpus = peaks.flops | used_peaks(result, peaks), wall_time.devices(result)
    return [sum(work / rates[kind] for kind, work in moment.by_type.items()) / gpus for moment in history]


def hfu_so_far(result: Result) -> float | None:
    """Returns the HFU of a whole job up to its last saved count, whether or not it has ended."""
    history, ideal = result.details.history, ideal_history(result)
    return ratio(ideal[-1], history[-1].seconds) if history and ideal else None
