"""Splits a result by module, with each module under its parent."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pandas as pd

from ncu_batch.model.launch import Floats
from ncu_batch.totals.breakdown import ANALYTIC, IN_RANGE, NO_LABEL, UNLISTED, grouped
from ncu_batch.totals.table import Result

PEAK = "peak_bytes"
INCLUSIVE = " inclusive"


def inclusive_column(name: str) -> str:
    return name + INCLUSIVE


def children_of(paths: Iterable[str]) -> dict[str, dict[str, None]]:
    """Returns the children of each module, in order. The roots are the children of the empty path."""
    children: dict[str, dict[str, None]] = {}
    for path in paths:
        while path:
            parent = path.rpartition(".")[0]
            children.setdefault(parent, {})[path] = None
            path = parent
    return children


def module_classes(result: Result) -> dict[str, str]:
    launches = result.table.launches.drop_duplicates("module")
    labelled = dict(zip(launches["module"], launches["class"], strict=True)) if "class" in launches else {}
    return labelled | {
        path: facts["class"] for path, facts in (result.details.modules or {}).items() if "class" in facts
    }


def module_tree(result: Result, summed: Mapping[str, Floats] | None = None) -> pd.DataFrame:
    """Returns a row for each module. Plain columns are its own launches, and `inclusive` ones add its children.

    Parents that launch nothing themselves have a row too. Children follow in order of first launch.
    """
    table = grouped(result, "module", summed=summed)
    rows: list[dict[Any, Any]] = table.to_dict("records")
    outside = [row for row in rows if row["module"] in (NO_LABEL, IN_RANGE, UNLISTED)]
    own = {row["module"]: row for row in rows if row not in outside}
    if not own:
        return table
    means = [formula.name for formula in result.formulas if not formula.additive]
    figures = ("launches", "duration", *result.totals, ANALYTIC, *(summed or ()))
    adding = [name for name in figures if name in table and name not in means]
    nothing: dict[str, Any] = dict.fromkeys(table.columns, 0) | dict.fromkeys([*means, ANALYTIC])
    children, classes, facts = children_of(own), module_classes(result), result.details.modules or {}

    def branch(path: str, depth: int) -> Iterator[dict[str, Any]]:
        below = [row for child in children.get(path, ()) for row in branch(child, depth + 1)]
        row = own.get(path, nothing) | {"module": path, "depth": depth, PEAK: facts.get(path, {}).get(PEAK)}
        row["class"] = classes.get(path, "")
        for name in adding:
            parts = [each[name] for each in (row, *below) if each["launches"] and each[name] is not None]
            row[inclusive_column(name)] = sum(parts) if parts else None
        yield row
        yield from below

    tree = [row for root in children[""] for row in branch(root, 0)]
    for row in outside:
        tree.append(row | {"depth": 0, "class": "", PEAK: None} | {inclusive_column(n): row[n] for n in adding})
    columns = ["module", "class", "depth", *table.columns[1:], *map(inclusive_column, adding)]
    columns += [PEAK] * any(row[PEAK] for row in tree)
    return pd.DataFrame(tree, dtype=object)[columns]
