"""The tables behind `--by`."""

import pandas as pd

from ncu_batch.model.formula import Formula
from ncu_batch.model.words import number
from ncu_batch.report.table import Figure
from ncu_batch.totals.breakdown import ANALYTIC, by_launch, grouped, missing_column, with_closing_rows
from ncu_batch.totals.module_tree import PEAK, inclusive_column, module_tree
from ncu_batch.totals.table import Result

_PLACES = ("process", "device", "stream", "step", "phase")
_LABELS = ("nvtx", "module", "op", "shapes", "library", "grid", "block")


def view(result: Result, by: str) -> pd.DataFrame:
    """Returns a view with all its columns, as the exports give it. Its rows add up to the totals."""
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
    order = [name for name in (*list(result.totals)[:1], "duration", "launches") if name in table]
    return table.sort_values(order, ascending=False, key=pd.to_numeric, kind="stable", ignore_index=True)


def lower_bounds(table: pd.DataFrame, result: Result, formula: Formula, inclusive: bool = False) -> list[bool]:
    """Returns which rows of a view are lower bounds. With `inclusive`, a module is one if a child is."""
    cut = result.table.lacks_rows
    flags = [formula.additive and bool(count or cut) for count in table[missing_column(formula.name)]]
    above: list[int] = []
    for row, depth in enumerate(table["depth"].tolist() if inclusive else ()):
        above[depth:] = [row]
        for parent in above if flags[row] else ():
            flags[parent] = True
    return flags


def human_readable(table: pd.DataFrame, result: Result, whole_names: bool = False) -> pd.DataFrame:
    """Returns a view without mangled names and empty columns. Modules are indented unless `whole_names`."""
    table = _launch_columns(table, result) if "name" in table and "launches" not in table else table.copy()
    hidden = ["kernel"] if "name" in table else []
    for formula in result.formulas:
        if (missing := missing_column(formula.name)) not in table:
            continue
        hidden += [] if table[missing].any() else [missing]
        # A partial sum must not pass for a row's value, least of all when it is 0.
        for name in table.columns.intersection([formula.name, inclusive_column(formula.name)]):
            partial = table[name].notna().to_numpy() & lower_bounds(table, result, formula, name != formula.name)
            table.loc[partial, name] = [Figure(f">= {number(value)}") for value in table.loc[partial, name]]
    # Most rows have no such figure, which is not the same as a measurement that is missing.
    for name in table.columns.intersection([ANALYTIC, PEAK]):
        table[name] = pd.Series(
            [Figure("-") if pd.isna(value) else value for value in table[name]], table.index, object
        )
    if "depth" in table:
        hidden += ["depth", inclusive_column("launches"), inclusive_column(ANALYTIC)]
        if not whole_names:
            table["module"] = ["  " * path.count(".") + path.rpartition(".")[2] for path in table["module"]]
    table = table.drop(columns=hidden, errors="ignore")
    return table.rename(columns={name: f"{name} (ns)" for name in ("duration", inclusive_column("duration"))})


def _launch_columns(table: pd.DataFrame, result: Result) -> pd.DataFrame:
    """Returns the columns that tell launches apart. The kernel's name is last, since it is long."""
    names = ("index", "file", *_PLACES, *_LABELS, "count", "duration", *result.totals, ANALYTIC, "name")
    same = [name for name in _PLACES if name in table and table[name].nunique() <= 1] + ["nvtx"] * ("module" in table)
    return table[[name for name in dict.fromkeys(names) if name in table and name not in same]].copy()
