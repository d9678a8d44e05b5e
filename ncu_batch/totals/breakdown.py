"""Splits a result into rows that add up to its totals."""

from typing import Any

import numpy as np
import pandas as pd

from ncu_batch.labels import libraries
from ncu_batch.model.formula import Formula
from ncu_batch.model.launch import Floats, Indices
from ncu_batch.totals.table import LaunchTable, Number, Result, exact_sum, grouped_sums, weights

NO_LABEL = "(no label)"
IN_RANGE = "(measured only as a range)"
UNLISTED = "(not reached)"
ANALYTIC = "analytic_flops"


def missing_column(metric: str) -> str:
    return f"{metric} missing"


def grouped(result: Result, column: str) -> pd.DataFrame:
    """Returns a row for each value of a column of the launches, in order of first launch.

    Columns: `column`, `launches`, `duration` (ns), and for each metric its value (None where nothing is known) and
    how many of the row's launches have no value of their own. A metric that does not add up gives its mean.
    Where operators' shapes are known, `analytic_flops` comes last.
    """
    measured = result.table
    launches = measured.launches
    keys = launches[column] if column in launches else libraries(launches) if column == "library" else ""
    groups, labels = pd.factorize(pd.Series(keys, launches.index), use_na_sentinel=False)
    groups, size = groups.astype(np.int64), len(labels)
    rows: dict[str, list[Any]] = {
        column: [NO_LABEL if pd.isna(label) or label == "" else label for label in labels.tolist()],
        "launches": grouped_sums(measured.counts.astype(np.float64), groups, size),
    }
    if "duration" in measured.launches:
        rows["duration"] = _known_sums(measured.durations, groups, size)
    for formula in result.formulas:
        rows[formula.name] = _values(measured, formula, groups, size)
        lacking = np.isnan(measured.per_launch(formula)) * measured.counts
        rows[missing_column(formula.name)] = grouped_sums(lacking.astype(np.float64), groups, size)
    if analytic_total(result) is not None:
        rows[ANALYTIC] = _known_sums(measured.launches[ANALYTIC].to_numpy(np.float64), groups, size)
    return with_closing_rows(pd.DataFrame(rows, dtype=object), result, column)


def analytic_total(result: Result) -> int | None:
    """Returns the FLOPs that the operators' shapes call for, or None if no operator has a known count."""
    launches = result.table.launches
    if ANALYTIC not in launches or launches[ANALYTIC].isna().all():
        return None
    return int(exact_sum(launches[ANALYTIC].to_numpy(np.float64)))


def by_launch(result: Result) -> pd.DataFrame:
    """Returns the launches with a column for each metric, NaN where a launch has no value of its own."""
    values = pd.DataFrame({formula.name: result.table.per_launch(formula) for formula in result.formulas})
    return pd.concat([result.table.launches.reset_index(drop=True), values], axis="columns")


def with_closing_rows(table: pd.DataFrame, result: Result, label: str) -> pd.DataFrame:
    """Adds a row for work that only a range counted, and a row for launches that were never reached."""
    measured, extra = result.table, []
    blank: dict[str, Any] = dict.fromkeys(table.columns)
    counts = [name for name in ("launches", *(missing_column(f.name) for f in result.formulas)) if name in blank]
    ranged = {
        formula.name: sum(measured.remainder(term.counter) * term.factor for term in formula.terms)
        for formula in result.formulas
        if any(counter in measured.ranges and not measured.known(counter).all() for counter in formula.counters)
    }
    if ranged:
        extra.append(blank | dict.fromkeys(counts, 0) | {label: IN_RANGE} | ranged)
    if measured.unlisted:
        extra.append(blank | dict.fromkeys(counts, measured.unlisted) | {label: UNLISTED})
    if not extra:
        return table
    return pd.concat([table.astype(object), pd.DataFrame(extra, dtype=object)], ignore_index=True)


def _known_sums(values: Floats, groups: Indices, size: int) -> list[Number | None]:
    """Returns each group's sum, or None where it has no known value."""
    known = np.bincount(groups, np.isfinite(values), size)
    return [value if count else None for value, count in zip(grouped_sums(values, groups, size), known, strict=True)]


def _values(measured: LaunchTable, formula: Formula, groups: Indices, size: int) -> list[Number | None]:
    if not formula.additive:
        values = measured.per_launch(formula)
        weight = np.where(np.isfinite(values), weights(measured), 0.0)
        above, below = np.bincount(groups, np.nan_to_num(values) * weight, size), np.bincount(groups, weight, size)
        return [float(a / b) if b else None for a, b in zip(above, below, strict=True)]
    sums: list[Number] = [0] * size
    for term in formula.terms:
        parts = grouped_sums(measured.column(term.counter), groups, size)
        sums = [so_far + part * term.factor for so_far, part in zip(sums, parts, strict=True)]
    any_known = np.bincount(groups, ~np.isnan(measured.per_launch(formula)), size) > 0
    return [value if known or value else None for value, known in zip(sums, any_known, strict=True)]
