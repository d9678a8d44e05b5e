"""Why a tensor total is lower than someone would expect."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from ncu_batch.model.launch import Floats, union
from ncu_batch.model.words import counted
from ncu_batch.totals.breakdown import ANALYTIC, analytic_total
from ncu_batch.totals.table import Result, exact_sum, weights

TENSOR_FLOPS = "tensor_flops"
_NEAR_ZERO = 0.1  # of the analytic count, and of the time in kernels
_REASONS = {
    r"(?i)gemv|gemmk1|\bdot_kernel": "matrix-vector products, as at batch 1 or in decoding, for which cuBLAS prefers "
    "the CUDA cores",
    r"(?i)sgemm|scudnn|ffma|simt|gemmSN": "matrix products on the CUDA cores, as in fp32 unless TF32 is allowed "
    "(in PyTorch: torch.set_float32_matmul_precision('high'), or autocast)",
}


def findings(result: Result) -> list[str]:
    formula = next((each for each in result.formulas if each.name == TENSOR_FLOPS), None)
    if formula is None or not result.totals[TENSOR_FLOPS].complete or not result.launches:
        return []
    launches, executed = result.table.launches, result.table.per_launch(formula)
    analytic = analytic_total(result) or 0
    missed = _missed(launches, executed) if analytic else launches.iloc[:0]
    return [*_describe(missed, analytic), *_near_zero(result, executed, missed, analytic)]


def _missed(launches: pd.DataFrame, executed: Floats) -> pd.DataFrame:
    """The launches that hold the analytic count of a matrix product that did no tensor work."""
    # An operator's count sits on one of its launches, and its tensor work could be in another.
    keys = [launches[name] for name in ("op", "shapes", "module", "phase") if name in launches]
    busy = pd.Series(executed != 0, index=launches.index)
    busy = busy.groupby(keys, observed=True).transform("any") if keys else busy
    return launches.loc[(launches[ANALYTIC] > 0) & ~busy]


def _describe(missed: pd.DataFrame, analytic: int) -> Iterator[str]:
    if len(missed):
        amount = exact_sum(missed[ANALYTIC].to_numpy(np.float64))
        largest = missed.iloc[int(np.argmax(missed[ANALYTIC].to_numpy()))]
        what = " ".join(str(largest.get(name, "")) for name in ("op", "shapes")).strip()
        where = f" in {largest['module']}" if largest.get("module") else ""
        yield (
            f"Missed the tensor cores: {counted(len(missed), 'matrix product')} with {amount:,} analytic flop "
            f"({amount / analytic:.1%} of all). The largest is {what}{where}."
        )


def _near_zero(result: Result, executed: Floats, missed: pd.DataFrame, analytic: int) -> Iterator[str]:
    measured, value = result.table, result.totals[TENSOR_FLOPS].value
    weight = weights(measured)
    reasons = {}
    for pattern, reason in _REASONS.items():
        names = [name for name in measured.launches["name"].unique() if re.search(pattern, str(name))]
        reasons[reason] = measured.launches["name"].isin(names).to_numpy() & ~(executed > 0)
    if value and analytic:
        # Not by the total alone: one padded attention kernel can outweigh all the products that went elsewhere.
        low = min(value, analytic - missed[ANALYTIC].sum()) < _NEAR_ZERO * analytic
    elif value:
        on_cuda_cores = weight[union(reasons.values(), len(weight))].sum()
        low = bool(weight[executed != 0].sum() < _NEAR_ZERO * on_cuda_cores)
    else:
        low = True
    if not low:
        return
    yield f"The tensor total is {'near zero' if value else 'zero'} because it counts tensor cores only. Here:"
    found = {reason: int(measured.counts[mask].sum()) for reason, mask in reasons.items() if mask.any()}
    yield from (f"  {counted(count, 'launch')} of {reason}" for reason, count in found.items())
    if not found:
        yield "  the matrix products ran on the CUDA cores" if analytic else "  no kernel gave them floating-point work"
    yield "  For the other arithmetic, measure -m cuda_core_flops; for integer products, -m tensor_int_ops."
