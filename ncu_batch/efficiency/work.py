"""The arithmetic of a result and of each launch, and its ideal time: how long it would take at the GPU's peak."""

import re
from typing import Any

import numpy as np
import pandas as pd

from ncu_batch.efficiency.peaks import Peaks
from ncu_batch.model.formula import Formula
from ncu_batch.model.launch import Floats, Mask
from ncu_batch.totals.breakdown import ANALYTIC
from ncu_batch.totals.table import Result

TENSOR_FLOPS, CUDA_CORE_FLOPS = "tensor_flops", "cuda_core_flops"
FLOP_METRICS = (TENSOR_FLOPS, CUDA_CORE_FLOPS)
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


def ideal_total(result: Result, peaks: Peaks) -> float | None:
    """Returns the ideal seconds of all counted arithmetic. None if a total is a lower bound or a peak is unknown."""
    totals, work = [result.totals[formula.name] for formula in arithmetic(result)], work_by_type(result)
    if not totals or not all(total.complete for total in totals) or not work.keys() <= peaks.flops.keys():
        return None
    return sum(value / peaks.flops[kind] for kind, value in work.items())


def ideal_seconds(result: Result, peaks: Peaks, formulas: list[Formula]) -> Floats:
    """Returns each launch's ideal seconds for these metrics. NaN where a value, or the peak for it, is unknown."""
    seconds = np.full(len(result.table.launches), 0.0 if formulas else np.nan)
    for formula in formulas:
        for term in formula.terms:
            work = result.table.term_values(term)
            seconds += np.where(work == 0, 0.0, work / peaks.flops.get(peak_type(formula.name, term.part), np.nan))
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


def in_same_operator(launches: pd.DataFrame, mask: Any) -> Mask:
    """Widens a mask to whole operators. An operator's analytic count and its tensor work may be in two launches."""
    keys = [launches[name] for name in ("op", "shapes", "module", "phase") if name in launches]
    flags = pd.Series(mask, index=launches.index)
    return (flags.groupby(keys, observed=True, dropna=False).transform("any") if keys else flags).to_numpy(np.bool_)


def model_seconds(result: Result, peaks: Peaks) -> float | None:
    """Returns the ideal seconds of the analytic FLOPs, without recomputation.

    None if an operator that has no analytic count did tensor work, or may have: the figure would be too low.
    """
    launches, formula = result.table.launches, result.formula(TENSOR_FLOPS)
    if formula is None or ANALYTIC not in launches or not (total := result.totals[TENSOR_FLOPS]).complete:
        return None
    analytic, executed = launches[ANALYTIC].to_numpy(np.float64), tensor_flops(result)
    if ((executed != 0) & ~in_same_operator(launches, analytic > 0)).any():
        return None
    # Shapes do not tell the type. It is that of the launch's own work, else fp32 by its name, else the run's mix.
    mix = sum(value / peaks.flops.get(kind, np.nan) for kind, value in total.by_type.items() if value)
    a_flop = np.full(len(launches), mix / total.value if total.value else np.nan)
    a_flop[matching(launches, "name", FP32_PRODUCT)] = 1 / peaks.flops.get("fp32", np.nan)
    np.divide(ideal_seconds(result, peaks, [formula]), executed, out=a_flop, where=executed > 0)
    needed = (analytic > 0) & ~matching(launches, "recomputed", ".")
    seconds = float(np.sum(analytic[needed] * a_flop[needed]))
    return seconds if seconds > 0 else None
