"""Decides whether several totals of one metric agree."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

from ncu_batch.metrics.counters import is_exact
from ncu_batch.model.formula import Formula
from ncu_batch.totals.table import Number, Result, Total

TOLERANCE = 0.05
_NAMED_COUNTS = ("tensor_flops", "tensor_int_ops", "cuda_core_flops")
Verdict = Literal["identical", "within_tolerance", "incomplete", "different"]  # from best to worst


@dataclass(frozen=True)
class NamedRun:
    """A run or file that is compared, or one run of a sweep."""

    label: str
    result: Result | None
    state: str = "complete"
    reason: str = ""  # why it is not complete

    def total(self, metric: str) -> Total | None:
        return self.result.totals.get(metric) if self.result else None

    def is_complete(self, metric: str) -> bool:
        """True if this metric's total is complete and the run did not fail."""
        total = self.total(metric)
        return bool(total and total.complete and amount(total) is not None and self.trusted)

    @property
    def trusted(self) -> bool:
        return self.result is not None and not self.result.failure


@dataclass(frozen=True)
class Agreement:
    verdict: Verdict
    unit: str
    exact: bool  # the totals must be equal: no tolerance applies
    spread: float | None  # of the complete totals: (largest - smallest) / smallest


def amount(total: Total | None) -> Number | None:
    """Returns the number to compare: the total, or the mean of a metric that does not add up."""
    return None if total is None else total.mean if total.value is None else total.value


def formula_of(result: Result, metric: str) -> Formula:
    return next(formula for formula in result.formulas if formula.name == metric)


def is_count(result: Result, metric: str) -> bool:
    """True if equal work always gives the same total, and no file has rounded it."""
    formula = formula_of(result, metric)
    # A saved report has a metric's name, but not its counters.
    exact = metric in _NAMED_COUNTS or all(map(is_exact, formula.counters))
    return formula.additive and exact and metric not in (result.details.rounded or ())


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=get_args(Verdict).index, default="incomplete")


def agreement(runs: Sequence[NamedRun], metric: str, tolerance: float = TOLERANCE) -> Agreement:
    """Judges one metric, which at least one of the runs must have."""
    results = [run.result for run in runs if run.result and run.total(metric)]
    rounded = any(metric in (result.details.rounded or ()) for result in results)
    exact = all(is_count(result, metric) for result in results)
    whole: list[Any] = [amount(run.total(metric)) for run in runs if run.is_complete(metric)]
    # A lower bound above a complete total proves a difference; it never proves agreement.
    totals = [run.total(metric) for run in runs if run.trusted]
    bounds = [total.value for total in totals if total and total.value is not None]
    low, high = min(whole, default=0), max(whole, default=0)
    verdict: Verdict
    if whole and max([high, *bounds]) - low > (0 if exact else tolerance * abs(low)):
        verdict = "different"
    elif len(whole) < max(len(runs), 2):
        verdict = "incomplete"
    else:
        verdict = "identical" if low == high and not rounded else "within_tolerance"
    spread = (high - low) / abs(low) if low else None if high else 0.0
    return Agreement(verdict, results[0].totals[metric].unit, exact, spread if len(whole) > 1 else None)
