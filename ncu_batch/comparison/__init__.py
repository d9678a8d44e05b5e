"""Do runs agree, and if not, why?"""

from collections.abc import Sequence
from dataclasses import dataclass

from ncu_batch.comparison.causes import Split, split
from ncu_batch.comparison.changes import Change, changes
from ncu_batch.comparison.keys import formula_of, is_count, keys_of
from ncu_batch.comparison.pairing import pair
from ncu_batch.comparison.parting import Parting, first_parting
from ncu_batch.comparison.verdicts import TOLERANCE, Agreement, Member, Verdict, agreement, worst
from ncu_batch.model.errors import COMPLETE, FAILED, INCOMPLETE
from ncu_batch.totals.table import Result

__all__ = ["TOLERANCE", "Comparison", "Difference", "Member", "compare", "difference", "exit_code", "metrics_of"]


@dataclass(frozen=True)
class Difference:
    """Of one result from another."""

    splits: dict[str, Split]
    parting: Parting | None
    changes: tuple[Change, ...]


@dataclass(frozen=True)
class Comparison:
    """Of runs that are meant to be the same."""

    name: str
    members: tuple[Member, ...]
    metrics: dict[str, Agreement]
    baseline: int  # the member that the others are set against
    differences: dict[int, Difference]  # by member
    left_out: tuple[str, ...]  # metrics that only some of them have

    @property
    def verdict(self) -> Verdict:
        return worst(each.verdict for each in self.metrics.values())


def difference(a: Result, b: Result, metrics: Sequence[str]) -> Difference:
    counts = [name for name in metrics if all(_is_unrounded_count(side, name) for side in (a, b))]
    keys = keys_of(a, b, counts)
    pairing = pair(a.table, b.table, keys)
    splits = {name: found for name in metrics if (found := split(a, b, name, pairing))}
    return Difference(splits, first_parting(a, b, counts, keys, pairing), changes(a, b))


def _is_unrounded_count(result: Result, metric: str) -> bool:
    return is_count(formula_of(result, metric)) and metric not in (result.details.rounded or ())


def metrics_of(members: Sequence[Member]) -> list[str]:
    return list(dict.fromkeys(name for member in members if member.result for name in member.result.totals))


def compare(name: str, members: Sequence[Member], tolerance: float = TOLERANCE, only: Sequence[str] = ()) -> Comparison:
    """By the metrics that all have. One of `only` counts even if some lack it, and is then incomplete at best."""
    results = {place: member.result for place, member in enumerate(members) if member.result}
    found = [metric for metric in metrics_of(members) if not only or metric in only]
    shared = [metric for metric in found if all(metric in result.totals for result in results.values())]
    # Among several, a lower bound as the baseline would blur the differences of all the others.
    whole = [place for place in results if len(results) > 2 and all(map(members[place].settled, shared))]
    baseline = min(whole or results, default=0)
    return Comparison(
        name,
        tuple(members),
        {metric: agreement(members, metric, tolerance) for metric in (found if only else shared)},
        baseline,
        {place: difference(results[baseline], other, shared) for place, other in results.items() if place != baseline},
        tuple(metric for metric in found if metric not in shared and not only),
    )


def exit_code(comparisons: Sequence[Comparison]) -> int:
    verdict = worst(comparison.verdict for comparison in comparisons)
    if verdict == "different" or any(member.state == "failed" for each in comparisons for member in each.members):
        return FAILED
    return INCOMPLETE if verdict == "incomplete" else COMPLETE
