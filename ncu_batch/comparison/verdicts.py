"""Whether several totals of one metric agree."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ncu_batch.comparison.keys import formula_of, is_count
from ncu_batch.totals.table import Number, Result, Total

TOLERANCE = 0.05
Verdict = Literal["identical", "within_tolerance", "incomplete", "different"]
_FROM_BEST: tuple[Verdict, ...] = ("identical", "within_tolerance", "incomplete", "different")


@dataclass(frozen=True)
class Member:
    """One of the things that are compared, or one run of a sweep."""

    label: str
    result: Result | None
    state: str = "complete"
    reason: str = ""  # why it is not complete

    def total(self, metric: str) -> Total | None:
        return self.result.totals.get(metric) if self.result else None

    def settled(self, metric: str) -> bool:
        """Whether its total is the whole, and to be trusted."""
        total = self.total(metric)
        return bool(total and total.complete and amount(total) is not None and self.trusted)

    @property
    def trusted(self) -> bool:
        return self.result is not None and not self.result.failure


@dataclass(frozen=True)
class Agreement:
    verdict: Verdict
    unit: str
    exact: bool  # held to equality
    spread: float | None  # of the complete totals: (largest - smallest) / smallest


def amount(total: Total | None) -> Number | None:
    """What is compared: the total, or the mean of a metric that does not add up."""
    return None if total is None else total.mean if total.value is None else total.value


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=_FROM_BEST.index, default="incomplete")


def agreement(members: Sequence[Member], metric: str, tolerance: float = TOLERANCE) -> Agreement:
    """At least one member has the metric."""
    results = [member.result for member in members if member.result and member.total(metric)]
    rounded = any(metric in (result.details.rounded or ()) for result in results)
    exact = not rounded and all(is_count(formula_of(result, metric)) for result in results)
    whole: list[Any] = [amount(member.total(metric)) for member in members if member.settled(metric)]
    # A lower bound above a complete total proves a difference; it never proves agreement.
    totals = [member.total(metric) for member in members if member.trusted]
    bounds = [total.value for total in totals if total and total.value is not None]
    verdict: Verdict
    if whole and max(whole + bounds) - min(whole) > (0 if exact else tolerance * abs(min(whole))):
        verdict = "different"
    elif len(whole) < max(len(members), 2):
        verdict = "incomplete"
    else:
        verdict = "identical" if min(whole) == max(whole) and not rounded else "within_tolerance"
    return Agreement(verdict, results[0].totals[metric].unit, exact, _spread(whole))


def _spread(values: list[Number]) -> float | None:
    if len(values) < 2:
        return None
    low, high = min(values), max(values)
    return 0.0 if low == high else (high - low) / abs(low) if low else None
