"""The launches of two results as whole numbers, equal where the launches are alike.

Every array here has the first result's rows, then the second's.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ncu_batch.metrics.counters import is_exact
from ncu_batch.model.formula import Formula
from ncu_batch.model.launch import Indices
from ncu_batch.totals.table import Result

_LABELS = ("nvtx", "module", "op", "shapes", "phase")


@dataclass(frozen=True, eq=False)
class Keys:
    """From `kernel` to `label`, each key tells apart all that the one before it does."""

    lane: Indices  # the process and device: only within one do launches have an order that repeats
    kernel: Indices
    shape: Indices  # with the grid and block
    work: Indices  # with the exact counts
    label: Indices  # with the program's own labels
    operands: Indices  # the operator's shapes; -1 where unknown


def is_count(formula: Formula) -> bool:
    """Whether equal work always gives the same total."""
    return formula.additive and all(map(is_exact, formula.counters))


def formula_of(result: Result, metric: str) -> Formula:
    return next(formula for formula in result.formulas if formula.name == metric)


def keys_of(a: Result, b: Result, counts: list[str]) -> Keys:
    tables = (a.table.launches, b.table.launches)
    lane = combined(_ranks(tables, "process"), _ranks(tables, "device"))
    # Text exports have no mangled names, and ncu and nsys spell the others differently.
    mixed = _is_mangled(tables[0]) != _is_mangled(tables[1])
    kernel = _codes(tables, "name", _function) if mixed else _codes(tables, "kernel")
    shape = combined(kernel, _codes(tables, "grid"), _codes(tables, "block"))
    values = [np.concatenate([side.table.per_launch(formula_of(side, name)) for side in (a, b)]) for name in counts]
    work = combined(shape, *(pd.factorize(column)[0] for column in values))
    # After drift, a run has labels only as far as its launches match the inventory's.
    labels = () if a.details.drift or b.details.drift else _LABELS
    label = combined(work, *(_codes(tables, name) for name in labels))
    return Keys(lane, kernel, shape, work, label, _codes(tables, "shapes"))


def combined(first: Indices, *others: Indices) -> Indices:
    for other in others:
        if len(other) and other.min() != other.max():
            first = pd.factorize(first * (int(other.max()) + 2) + other + 1)[0].astype(np.int64)
    return first


def _codes(tables: tuple[pd.DataFrame, ...], column: str, spelling: Callable[[str], str] = str) -> Indices:
    """-1 where the text is empty, and throughout unless both sides have some."""
    numbers: dict[str, int] = {"": -1}
    sides = []
    for table in tables:
        places, texts = pd.factorize(table[column] if column in table else np.full(len(table), np.nan))
        known = [numbers.setdefault(spelling(str(text)), len(numbers) - 1) for text in texts]
        sides.append(np.array([*known, -1], dtype=np.int64)[places])
    codes: Indices = np.concatenate(sides)
    return np.full_like(codes, -1) if any(len(side) and side.max() < 0 for side in sides) else codes


def _ranks(tables: tuple[pd.DataFrame, ...], column: str) -> Indices:
    """By name where the sides share their names, else in order: pids and device numbers change between starts."""
    if not all(column in table for table in tables):
        return np.zeros(sum(map(len, tables)), dtype=np.int64)
    found: list[tuple[Any, Any]] = [pd.factorize(table[column], use_na_sentinel=False) for table in tables]
    one, other = ({str(name) for name in names} for _, names in found)
    if one <= other or other <= one:
        return _codes(tables, column) + 1
    return np.concatenate([places for places, _ in found]).astype(np.int64)


def _is_mangled(table: pd.DataFrame) -> bool:
    return any(str(kernel).startswith("_Z") for kernel in table["kernel"].unique())


def _function(name: str) -> str:
    """`void at::f<int>(float *)` as `f`."""
    bare = re.sub(r"\(anonymous namespace\)::|<?unnamed>::", "", name)
    return re.split(r"::|\s", re.split(r"[<(]", bare)[0].strip())[-1] or name
