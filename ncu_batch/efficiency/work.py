"""The arithmetic of a result and of each launch, and its ideal time: how long it would take at the GPU's peak."""

import re
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd

from ncu_batch.efficiency import reasons
from ncu_batch.efficiency.peaks import Peaks
from ncu_batch.efficiency.reasons import Figure, Reason
from ncu_batch.metrics.half import is_half_counter
from ncu_batch.model.formula import Formula, Term
from ncu_batch.model.launch import Floats, Mask
from ncu_batch.model.request import BANDWIDTH
from ncu_batch.totals.table import Result, Total

TENSOR_FLOPS, CUDA_CORE_FLOPS = "tensor_flops", "cuda_core_flops"
DRAM_BYTES = "dram_bytes"
FLOP_METRICS = (TENSOR_FLOPS, CUDA_CORE_FLOPS)
NEGLIGIBLE = 1e-3  # the share of FLOPs that may be only an upper bound, in work from which a rate is made
# Kernels that multiply matrices or convolve in fp32, on the CUDA cores.
FP32_PRODUCT = r"(?i)sgemm|scudnn|ffma|gemmSN"
MATRIX_VECTOR = r"(?i)gemv|gemmk1|\bdot_kernel"


def arithmetic(result: Result) -> list[Formula]:
    """Returns the result's metrics that count arithmetic."""
    return [formula for formula in result.formulas if formula.name in (*FLOP_METRICS, "tensor_int_ops")]


def peak_type(metric: str, part: str) -> str:
    """Returns the type whose peak applies to one part of a metric. Both kinds of core have fp16 and fp64."""
    return f"cuda_{part}" if metric == CUDA_CORE_FLOPS and part != "fp32" else part


def work_by_type(result: Result) -> dict[str, float]:
    """Returns the operations that were counted, for each type that has some."""
    parts = ((f.name, part, value) for f in arithmetic(result) for part, value in result.totals[f.name].by_type.items())
    return {peak_type(metric, part): value for metric, part, value in parts if value}


def complete_total(result: Result, metric: str) -> Total | Reason:
    if metric not in result.totals:
        return reasons.not_measured(metric)
    if result.failure:
        return reasons.FAILED
    if result.totals[metric].complete:
        return result.totals[metric]
    return reasons.NO_COUNTERS if result.details.no_counters else reasons.incomplete(metric)


def term_peak(peaks: Peaks, formula: Formula, term: Term) -> float:
    """Returns the peak for the operations of one counter. NaN if it is unknown."""
    kind = peak_type(formula.name, term.part)
    factor = 2 if kind in peaks.doubled_in_fp16 and "_dst_fp16" in term.counter else 1
    return factor * peaks.flops.get(kind, np.nan)


def used_peaks(result: Result, peaks: Peaks) -> dict[str, float]:
    """Returns the peak of each type that did work and has one. A type with two rates has that of its mix."""
    used = {kind: peaks.flops[kind] for kind in work_by_type(result) if kind in peaks.flops}
    seconds: dict[str, float] = defaultdict(float)
    for formula in arithmetic(result):
        for term in formula.terms:
            kind = peak_type(formula.name, term.part)
            if kind in used and kind in peaks.doubled_in_fp16:
                work = result.table.counter(term.counter).total
                seconds[kind] += work * term.factor / term_peak(peaks, formula, term)
    return used | {kind: float(round(work_by_type(result)[kind] / ideal, -6)) for kind, ideal in seconds.items()}


def ideal_total(result: Result, peaks: Peaks) -> Figure:
    """Returns the ideal seconds of all counted arithmetic."""
    for metric in [formula.name for formula in arithmetic(result)] or [TENSOR_FLOPS]:
        if isinstance(total := complete_total(result, metric), Reason):
            return total
    work, rates = work_by_type(result), used_peaks(result, peaks)
    if is_vague(result):
        return reasons.UPPER_BOUND
    if unknown := [kind for kind in work if kind not in rates]:
        return reasons.no_peak(unknown, result.details.gpu)
    return float(sum(value / rates[kind] for kind, value in work.items()))


def is_vague(result: Result) -> bool:
    """True if more than a negligible share of the result's arithmetic is only an upper bound."""
    totals = [result.totals[formula.name] for formula in arithmetic(result)]
    unsure = sum(total.by_type[part] for total in totals for part in total.upper_bounds)
    return unsure > NEGLIGIBLE * sum(total.value or 0 for total in totals)


def unsure_part(result: Result, metric: str = CUDA_CORE_FLOPS) -> Floats:
    """Returns the part of each launch's value that is only an upper bound."""
    formula, part = result.formula(metric), np.zeros(len(result.table.launches))
    for term in formula.terms if formula else ():
        if term.part and is_half_counter(term.counter):
            part += np.nan_to_num(result.table.term_values(term))
    return part


def traffic_seconds(result: Result, peaks: Peaks) -> Figure:
    """Returns the seconds that the counted DRAM bytes would take at the full bandwidth."""
    total = complete_total(result, DRAM_BYTES)
    if isinstance(total, Reason):
        return total
    return (total.value or 0) / peaks.bandwidth if peaks.bandwidth else reasons.no_peak([BANDWIDTH], result.details.gpu)


def ideal_seconds(result: Result, peaks: Peaks, formulas: list[Formula]) -> Floats:
    """Returns each launch's ideal seconds for these metrics. NaN where a value, or the peak for it, is unknown."""
    seconds = np.full(len(result.table.launches), 0.0 if formulas else np.nan)
    for formula in formulas:
        for term in formula.terms:
            work = result.table.term_values(term)
            seconds += np.where(work == 0, 0.0, work / term_peak(peaks, formula, term))
    return seconds


def tensor_flops(result: Result) -> Floats:
    """Returns each launch's tensor FLOPs. NaN where it has no value of its own, or they were not measured."""
    formula = result.formula(TENSOR_FLOPS)
    return result.table.per_launch(formula) if formula else np.full(len(result.table.launches), np.nan)


def matching(launches: pd.DataFrame, column: str, pattern: str) -> Mask:
    """Returns the launches whose label has a match. A column that is not there matches nothing."""
    if column not in launches:
        return np.zeros(len(launches), dtype=np.bool_)
    places, labels = pd.factorize(launches[column])
    found = [re.search(pattern, str(label)) is not None for label in labels]
    return np.asarray(np.array([*found, False])[places])


def trials(result: Result) -> Mask:
    """Returns the launches that an autotuner made to time its candidates."""
    return matching(result.table.launches, "phase", "^autotuning$")


def split_by(result: Result, inside: Mask) -> Result:
    """Returns a result in which a range counts for these launches, or for the others, if it lies wholly among them."""
    table = result.table
    return replace(result, table=table.for_groups(inside.astype(np.int64))) if table.has_ranges else result


def is_selection(result: Result) -> bool:
    """True if --nvtx, --kernel or --exclude chose among the window's launches."""
    return re.search(r"--(nvtx|kernel|exclude) ", result.details.scope or "") is not None


def is_whole_job(result: Result) -> bool:
    """True for a run with --totals-only. Without counters it has no history, but its rows are still tallies."""
    return bool(result.details.history or (result.details.no_counters and "count" in result.table.launches))


def ratio(above: float | None, below: float | None) -> float | None:
    return above / below if above is not None and below else None
