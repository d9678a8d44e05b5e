"""What is said of one model, given its repeats."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ncu_batch.comparison import Member, metrics_of
from ncu_batch.comparison.verdicts import Agreement, agreement
from ncu_batch.model.details import Details
from ncu_batch.model.errors import COMPLETE, FAILED, INCOMPLETE
from ncu_batch.report.comparison.wording import shortfall
from ncu_batch.totals.breakdown import analytic_total
from ncu_batch.totals.table import Number, Total

_FROM_WORST = ("failed", "incomplete", "running", "unfinished", "waiting", "complete")


@dataclass(frozen=True)
class Model:
    """A model at one point of the matrix, with its repeats."""

    name: str
    model: str
    repeats: tuple[Member, ...]
    parameters: Mapping[str, Any] = field(default_factory=dict)
    sizes: tuple[Mapping[str, int | None], ...] = ()  # for each repeat, the `sample`s and `token`s in its window

    @cached_property
    def chosen(self) -> int:
        """The repeat that stands for the model: the first complete one, else the one that got furthest.

        An average would be a count that no execution had.
        """

        def merit(member: Member) -> tuple[bool, bool, bool, int]:
            totals = member.result.totals if member.result else {}
            whole = bool(totals) and all(map(member.settled, totals))
            return whole, member.trusted, bool(totals), -sum(total.missing for total in totals.values())

        return max(range(len(self.repeats)), key=lambda place: merit(self.repeats[place]))

    @property
    def shown(self) -> Member:
        return self.repeats[self.chosen]

    @property
    def state(self) -> str:
        return worst_state(member.state for member in self.repeats)

    @cached_property
    def analytic(self) -> int | None:
        return analytic_total(self.shown.result) if self.shown.result else None

    def size(self, what: str) -> int | None:
        return self.sizes[self.chosen].get(what) if self.sizes else None

    def per(self, value: Number | None, what: str) -> Number | None:
        if value is None or not (size := self.size(what)):
            return None
        return value / size if value % size else value // size

    def agreement(self, metric: str) -> Agreement | None:
        """Of its repeats, if it has several."""
        return agreement(self.repeats, metric) if len(self.repeats) > 1 and self.shown.total(metric) else None

    def troubles(self) -> Iterator[str]:
        """What is missing and why, with repeats that share a reason together."""
        reasons: dict[str, list[str]] = {}
        for repeat, member in enumerate(self.repeats, 1):
            if member.state != "complete":
                reasons.setdefault(_trouble(member), []).append(str(repeat))
        for reason, repeats in reasons.items():
            which = f"Repeat{'s' * (len(repeats) > 1)} {', '.join(repeats)}: " if len(self.repeats) > 1 else ""
            yield which + reason


def worst_state(states: Iterable[str]) -> str:
    found = set(states)
    state = min(found, key=_FROM_WORST.index, default="complete")
    return "unfinished" if state == "waiting" and len(found) > 1 else state


def _trouble(member: Member) -> str:
    why = shortfall(member, metrics_of([member])) or f"It is {member.state}."
    details = member.result.details if member.result else Details()
    skipped = [group for group in (details.skipped or ()) if not group.in_range]
    return why + (f" {skipped[0].name}: {skipped[0].reason}" if skipped and not member.reason else "")


def coverage(total: Total | None) -> float | None:
    """The share of the launches that are measured or proven zero."""
    launches = total.measured + total.proven_zero + total.missing if total else 0
    return 1 - total.missing / launches if total and launches else None


def sweep_metrics(models: Sequence[Model]) -> list[str]:
    return metrics_of([model.shown for model in models])


def sweep_exit_code(models: Sequence[Model]) -> int:
    states = {model.state for model in models}
    return FAILED if "failed" in states else COMPLETE if states <= {"complete"} else INCOMPLETE


def sweep_sizes(models: Sequence[Model]) -> list[str]:
    return [what for what in ("sample", "token") if any(model.size(what) for model in models)]
