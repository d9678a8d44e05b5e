"""Splits a result by module, with each module under its parent."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from ncu_batch.totals.breakdown import ANALYTIC, IN_RANGE, NO_LABEL, UNLISTED, grouped
from ncu_batch.totals.table import Result

PEAK = "peak_bytes"


def inclusive_column(name: str) -> str:
    return f"{name} inclusive"


def module_tree(result: Result) -> pd.DataFrame:
    """Returns a row for each module. Plain columns are its own launches, and `inclusive` ones add its children.

    Parents that launch nothing themselves have a row too. Children follow in order of first launch.
    """
    table = grouped(result, "module")
    rows: list[dict[Any, Any]] = table.to_dict("records")
    outside = [row for row in rows if row["module"] in (NO_LABEL, IN_RANGE, UNLISTED)]
    own = {row["module"]: row for row in rows if row not in outside}
    if not own:
        return table
    means = [formula.name for formula in result.formulas if not formula.additive]
    figures = ("launches", "duration", *result.totals, ANALYTIC)
    adding = [name for name in figures if name in table and name not in means]
    nothing: dict[str, Any] = dict.fromkeys(table.columns, 0) | dict.fromkeys([*means, ANALYTIC])
    children: dict[str, dict[str, None]] = {}
    for path in own:
        while path:
            parent = path.rpartition(".")[0]
            children.setdefault(parent, {})[path] = None
            path = parent
    facts = result.details.modules or {}
    launches = result.table.launches.drop_duplicates("module")
    classes = dict(zip(launches["module"], launches["class"], strict=True)) if "class" in launches else {}

    def branch(path: str, depth: int) -> Iterator[dict[str, Any]]:
        below = [row for child in children.get(path, ()) for row in branch(child, depth + 1)]
        known = facts.get(path, {})
        row = own.get(path, nothing) | {"module": path, "depth": depth, PEAK: known.get(PEAK)}
        row["class"] = classes.get(path) or known.get("class", "")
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
