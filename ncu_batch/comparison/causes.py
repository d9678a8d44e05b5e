"""The difference of two totals, split into causes that add up to it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ncu_batch.comparison.keys import formula_of
from ncu_batch.comparison.pairing import Cause, Pairing
from ncu_batch.model.formula import Formula
from ncu_batch.model.launch import Indices
from ncu_batch.totals.table import LaunchTable, Number, Result, exact_sum, grouped_sums

LARGEST = 5
_DESCRIBING = ("name", "kernel", "process", "grid", "block", "nvtx", "module", "op", "shapes", "phase", "step", "line")

Launch = dict[str, Any]  # its `index`, and those of the describing columns that it has


@dataclass(frozen=True)
class Example:
    """A launch, as each side has it."""

    launches: tuple[Launch | None, Launch | None]
    difference: Number


@dataclass(frozen=True)
class Share:
    cause: Cause
    difference: Number  # for MISSING, that of the lower bounds
    launches: tuple[int, int]
    largest: tuple[Example, ...]


@dataclass(frozen=True)
class Split:
    difference: Number  # the second total less the first
    shares: tuple[Share, ...]


def describe(table: LaunchTable, row: int) -> Launch:
    launches = table.launches
    cells = {name: launches[name].iloc[row] for name in _DESCRIBING if name in launches}
    launch: Launch = {"index": int(launches["index"].iloc[row]) if "index" in launches else row}
    launch |= {name: str(cell) for name, cell in cells.items() if not pd.isna(cell) and cell != ""}
    return launch


def split(a: Result, b: Result, metric: str, pairing: Pairing) -> Split | None:
    """None for a metric that does not add up, or of which one side knows nothing."""
    first, second = a.totals[metric].value, b.totals[metric].value
    if first is None or second is None:
        return None
    sides = [
        _Side(result.table, formula_of(result, metric), unit)
        for result, unit in zip((a, b), pairing.units, strict=True)
    ]
    cause = pairing.cause.copy()
    for side in sides:
        cause[side.unit[np.isnan(side.table.per_launch(side.formula))]] = Cause.RANGE
    for side in sides:
        cause[side.unit[side.table.coverage(side.formula)[1]]] = Cause.MISSING

    before, after = (side.sums(cause) for side in sides)
    change = sides[1].by_unit(pairing.size) - sides[0].by_unit(pairing.size)
    shares = []
    for each in Cause:
        units = (cause == each) & ((change != 0) | (each != Cause.VALUES))
        one, other = (
            int(side.table.counts[units[side.unit]].sum()) + side.table.unlisted * (each == Cause.MISSING)
            for side in sides
        )
        difference = after[each] - before[each]
        if one or other or difference:
            # Part of a range has no difference of its own.
            largest = () if each == Cause.RANGE else _largest(np.flatnonzero(units), change)
            shares.append(Share(each, difference, (one, other), tuple(_example(sides, unit) for unit in largest)))
    return Split(second - first, tuple(shares))


@dataclass(frozen=True, eq=False)
class _Side:
    table: LaunchTable
    formula: Formula
    unit: Indices

    def sums(self, cause: Indices) -> list[Number]:
        """The total by cause, made of the same terms as the total itself."""
        sums: list[Number] = [0] * len(Cause)
        for term in self.formula.terms:
            parts = grouped_sums(self.table.column(term.counter), cause[self.unit], len(Cause))
            parts[Cause.RANGE] += self.table.remainder(term.counter)
            sums = [so_far + part * term.factor for so_far, part in zip(sums, parts, strict=True)]
        return sums

    def by_unit(self, size: int) -> Any:
        """In floats, which is enough to rank the units."""
        columns = (np.nan_to_num(self.table.column(term.counter)) * term.factor for term in self.formula.terms)
        return np.bincount(self.unit, sum(columns, np.zeros(len(self.unit))), size)

    def amount(self, rows: Indices) -> Number:
        return sum(exact_sum(self.table.column(term.counter)[rows]) * term.factor for term in self.formula.terms)


def _largest(units: Indices, change: Any) -> tuple[int, ...]:
    return tuple(units[np.argsort(-np.abs(change[units]), kind="stable")[:LARGEST]].tolist())


def _example(sides: list[_Side], unit: int) -> Example:
    launches: list[Launch | None] = []
    amounts = []
    for side in sides:
        rows = np.flatnonzero(side.unit == unit)
        amounts.append(side.amount(rows))
        if not len(rows):
            launches.append(None)
            continue
        known = all(side.table.known(counter)[rows].all() for counter in side.formula.counters)
        facts = {"count": int(side.table.counts[rows].sum()), "value": amounts[-1] if known else None}
        launches.append(describe(side.table, int(rows[0])) | facts)
    return Example((launches[0], launches[1]), amounts[1] - amounts[0])
