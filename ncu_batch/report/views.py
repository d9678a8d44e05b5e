"""The tables behind `--by`."""

from typing import Any

import pandas as pd

from ncu_batch.model.formula import Formula
from ncu_batch.model.words import number
from ncu_batch.report.table import Figure, plain
from ncu_batch.totals.breakdown import ANALYTIC, by_launch, grouped, missing_column, with_closing_rows
from ncu_batch.totals.module_tree import PEAK, inclusive_column, module_tree
from ncu_batch.totals.table import Result

_PLACES = ("process", "device", "stream", "step", "phase")
_LAUNCH_LABELS = (
    "index",
    "file",
    *_PLACES,
    "nvtx",
    "module",
    "op",
    "shapes",
    "library",
    "grid",
    "block",
    "count",
    "duration",
)


def view(result: Result, by: str) -> pd.DataFrame:
    """The whole table, as the exports give it. Its rows add up to the totals."""
    if by == "launch":
        table = by_launch(result).drop(columns=["code", "thread", "start"], errors="ignore")
        table = table[[*(name for name in table if name != "kernel"), "kernel"]]
        return with_closing_rows(table, result, "name")
    if by == "module":
        return module_tree(result)
    table = grouped(result, by)
    if by != "kernel":
        return table
    kernels = result.table.launches.drop_duplicates("kernel")
    names = dict(zip(kernels["kernel"], kernels["name"], strict=True))
    table.insert(0, "name", [names.get(kernel, kernel) for kernel in table["kernel"]])
    table["kernel"] = table.pop("kernel")
    order = [*(formula.name for formula in result.formulas[:1]), *(["duration"] if "duration" in table else [])]
    order = [*order, "launches"]
    return table.sort_values(order, ascending=False, key=pd.to_numeric, kind="stable", ignore_index=True)


def lower_bounds(table: pd.DataFrame, result: Result, formula: Formula, inclusive: bool = False) -> list[bool]:
    """Which rows of a grouped table have only part of their value; with `inclusive`, of their subtree's."""
    cut = result.table.lacks_rows
    flags = [formula.additive and bool(count or cut) for count in table[missing_column(formula.name)]]
    above: list[int] = []
    for row, depth in enumerate(table["depth"].tolist() if inclusive else ()):
        above[depth:] = [row]
        for parent in above if flags[row] else ():
            flags[parent] = True
    return flags


def for_the_eye(table: pd.DataFrame, result: Result, whole_names: bool = False) -> pd.DataFrame:
    """Without the mangled names, and without columns that say nothing. Modules are indented unless `whole_names`."""
    idle = [
        name for name in (missing_column(f.name) for f in result.formulas) if name in table and not table[name].any()
    ]
    if "name" in table and "launches" not in table:
        table = _narrow_launches(table, result)
    for formula in (formula for formula in result.formulas if missing_column(formula.name) in table):
        for name in (formula.name, inclusive_column(formula.name)):
            if name in table and any(bounds := lower_bounds(table, result, formula, name != formula.name)):
                table = table.assign(**{name: _bounded(table, name, bounds)})
    if "depth" in table:
        idle += ["depth", inclusive_column("launches"), inclusive_column(ANALYTIC)]
        if not whole_names:
            rows = zip(table["module"], table["depth"], strict=True)
            table = table.assign(module=["  " * depth + path.rpartition(".")[2] for path, depth in rows])
    table = table.drop(columns=[*idle, *(["kernel"] if "name" in table else [])], errors="ignore")
    table = table.assign(**{name: _dashed(table, name) for name in (ANALYTIC, PEAK) if name in table})
    return table.rename(columns={name: f"{name} (ns)" for name in ("duration", inclusive_column("duration"))})


def _narrow_launches(table: pd.DataFrame, result: Result) -> pd.DataFrame:
    """What tells one launch from the next, with the kernel's name last, where its length does no harm."""
    labels = [name for name in _LAUNCH_LABELS if name in table]
    same = [name for name in _PLACES if name in table and table[name].nunique() <= 1]
    same += ["nvtx"] * ("module" in table)
    values = [name for name in (*(formula.name for formula in result.formulas), ANALYTIC) if name in table]
    return table[list(dict.fromkeys([*(name for name in labels if name not in same), *values, "name"]))]


def _dashed(table: pd.DataFrame, name: str) -> "pd.Series[Any]":
    """Most rows have no such figure, which is not the same as a measurement that is missing."""
    cells = [Figure("-") if value is None else value for value in map(plain, table[name].tolist())]
    return pd.Series(cells, table.index, object)


def _bounded(table: pd.DataFrame, name: str, bounds: list[bool]) -> "pd.Series[Any]":
    """A partial sum must not pass for a row's value, least of all when it is 0."""
    pairs = zip(map(plain, table[name].tolist()), bounds, strict=True)
    cells = [Figure(f">= {number(value)}") if bound and value is not None else value for value, bound in pairs]
    return pd.Series(cells, table.index, object)
