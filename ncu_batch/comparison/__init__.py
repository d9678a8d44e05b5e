"""Compares runs: gives a verdict for each metric, and the causes of each difference."""

from collections.abc import Sequence
from dataclasses import dataclass

from ncu_batch.comparison.causes import Split, split
from ncu_batch.comparison.divergence import Divergence, first_divergence
from ncu_batch.comparison.keys import keys_of
from ncu_batch.comparison.pairing import pair
from ncu_batch.comparison.setup import setup_changes
from ncu_batch.comparison.verdicts import TOLERANCE, Agreement, Member, Verdict, agreement, is_count, worst
from ncu_batch.model.errors import COMPLETE, FAILED, INCOMPLETE
from ncu_batch.totals.table import Result

__all__ = ["TOLERANCE", "Comparison", "Difference", "Member", "compare", "difference", "exit_code", "metrics_of"]


@dataclass(frozen=True)
class Difference:
    """How one result differs from the baseline."""

    splits: dict[str, Split]  # by metric
    divergence: Divergence | None
    changes: dict[str, tuple[str, str]]  # of the set-up, such as the driver: the baseline's value, then the other's


@dataclass(frozen=True)
class Comparison:
    """The outcome of comparing runs that are meant to be the same."""

    name: str
    members: tuple[Member, ...]
    metrics: dict[str, Agreement]
    baseline: int  # the index of the run that the others are compared with
    differences: dict[int, Difference]  # by the index of the other run
    left_out: tuple[str, ...]  # metrics that only some runs have

    @property
    def verdict(self) -> Verdict:
        return worst(each.verdict for each in self.metrics.values())


def difference(a: Result, b: Result, metrics: Sequence[str]) -> Difference:
    keys = keys_of(a, b, [name for name in metrics if is_count(a, name) and is_count(b, name)])
    pairing = pair(a.table, b.table, keys)
    splits = {name: found for name in metrics if (found := split(a, b, name, pairing))}
    return Difference(splits, first_divergence(a, b, keys, pairing), setup_changes(a, b))


def metrics_of(members: Sequence[Member]) -> list[str]:
    return list(dict.fromkeys(name for member in members if member.result for name in member.result.totals))


def compare(name: str, members: Sequence[Member], tolerance: float = TOLERANCE, only: Sequence[str] = ()) -> Comparison:
    """Compares the metrics that all runs have, or else those in `only`, which are incomplete if a run lacks them."""
    results = {place: member.result for place, member in enumerate(members) if member.result}
    found = [metric for metric in metrics_of(members) if not only or metric in only]
    shared = [metric for metric in found if all(metric in result.totals for result in results.values())]
    # Among three or more, an incomplete baseline would hide the differences of all the others.
    complete = [place for place in results if len(results) > 2 and all(map(members[place].settled, shared))]
    baseline = min(complete or results, default=0)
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
