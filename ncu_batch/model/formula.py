"""A metric as a sum of counters."""

from collections import Counter
from dataclasses import dataclass

# Not one of ncu's counters: a launch's own duration, as the inventory timed it.
DURATION = "duration"


@dataclass(frozen=True)
class Term:
    counter: str
    factor: int = 1
    part: str = ""  # the number type that it counts, where the metric is split by type


@dataclass(frozen=True)
class Formula:
    name: str
    unit: str
    terms: tuple[Term, ...]
    additive: bool = True  # if not, it has one term, and launches give a minimum, a maximum and a mean
    uncollected: tuple[str, ...] = ()  # parts that imported files lack the counters for
    source: str = ""  # the selectors that brought it, such as `set:roofline`. Empty if it was asked for by name

    @property
    def counters(self) -> tuple[str, ...]:
        return tuple(term.counter for term in self.terms)


def profiled_counters(formulas: tuple[Formula, ...]) -> tuple[str, ...]:
    """Returns the counters that a profiler has to collect for these formulas."""
    return tuple(dict.fromkeys(c for formula in formulas for c in formula.counters if c != DURATION))


def featured(formulas: tuple[Formula, ...], members: int = 8) -> list[Formula]:
    """Returns the formulas for a table that people read: those asked for by name, and each selector's first few."""
    seen, kept = Counter[str](), []
    for formula in formulas:
        seen[formula.source] += 1
        if not formula.source or seen[formula.source] <= members:
            kept.append(formula)
    return kept
