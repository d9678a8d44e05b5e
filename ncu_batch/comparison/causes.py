"""Splits the difference of two totals into causes that add up to it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ncu_batch.comparison.pairing import Cause, Pairing
from ncu_batch.comparison.verdicts import formula_of
from ncu_batch.model.formula import Formula
from ncu_batch.model.launch import Indices
from ncu_batch.totals.table import LaunchTable, Number, Result, exact_sum

_EXAMPLES = 5
_DESCRIBING = ("name", "kernel", "process", "grid", "block", "nvtx", "module", "op", "shapes", "phase", "step", "line")

Launch = dict[str, Any]  # its `index`, and those of the describing columns that it has


@dataclass(frozen=True)
class Example:
    """One launch as each run has it, with its `count` and `value`."""

    launches: tuple[Launch | None, ...]
    difference: Number


@dataclass(frozen=True)
class Share:
    """The part of a difference that has one cause."""

    cause: Cause
    difference: Number  # for MISSING, the difference of the lower bounds
    launches: tuple[int, ...]  # how many in each run
    largest: tuple[Example, ...]


@dataclass(frozen=True)
class Split:
    difference: Number  # the second total minus the first
    causes: tuple[Share, ...]


def describe(table: LaunchTable, row: int) -> Launch:
    cells = table.launches.iloc[row]
    labels = {name: str(cells[name]) for name in _DESCRIBING if pd.notna(cells.get(name)) and cells[name] != ""}
    return {"index": int(cells.get("index", row)), **labels}


def split(a: Result, b: Result, metric: str, pairing: Pairing) -> Split | None:
    """Returns None if the metric does not add up, or if one run knows nothing of it."""
    first, second = a.totals[metric].value, b.totals[metric].value
    if first is None or second is None:
        return None
    sides = [(each.table, formula_of(each, metric), unit) for each, unit in zip((a, b), pairing.units, strict=True)]
    causes = pairing.cause.copy()
    change = np.zeros(pairing.size)  # by unit, in floats, which is enough to rank the units
    for sign, (table, formula, unit) in zip((-1, 1), sides, strict=True):
        causes[unit[np.isnan(table.per_launch(formula))]] = Cause.RANGE
        values = sum(np.nan_to_num(table.column(term.counter)) * term.factor for term in formula.terms)
        change += sign * np.bincount(unit, values, pairing.size)
    for table, formula, unit in sides:
        causes[unit[table.coverage(formula)[1]]] = Cause.MISSING

    shares = []
    for cause in Cause:
        units = (causes == cause) & ((change != 0) | (cause != Cause.VALUES))
        launches = [int(t.counts[units[unit]].sum()) + t.unlisted * (cause == Cause.MISSING) for t, _, unit in sides]
        before, after = (_sum(t, formula, causes[unit] == cause, cause == Cause.RANGE) for t, formula, unit in sides)
        if any(launches) or before != after:
            # A launch inside a range has no difference of its own.
            own = np.flatnonzero(units & (cause != Cause.RANGE))
            ranked = own[np.argsort(-np.abs(change[own]), kind="stable")[:_EXAMPLES]].tolist()
            shares.append(Share(cause, after - before, tuple(launches), tuple(_example(sides, at) for at in ranked)))
    return Split(second - first, tuple(shares))


def _sum(table: LaunchTable, formula: Formula, rows: Any, with_ranges: bool = False) -> Number:
    """Sums some rows from the same terms as the total, so that the parts add up to it exactly."""
    return sum(
        (exact_sum(table.column(term.counter)[rows]) + (with_ranges and table.remainder(term.counter))) * term.factor
        for term in formula.terms
    )


def _example(sides: list[tuple[LaunchTable, Formula, Indices]], unit: int) -> Example:
    launches, amounts = [], []
    for table, formula, units in sides:
        rows = np.flatnonzero(units == unit)
        amounts.append(_sum(table, formula, rows))
        known = all(table.known(counter)[rows].all() for counter in formula.counters)
        figures = {"count": int(table.counts[rows].sum()), "value": amounts[-1] if known else None}
        launches.append(describe(table, int(rows[0])) | figures if len(rows) else None)
    return Example(tuple(launches), amounts[1] - amounts[0])
