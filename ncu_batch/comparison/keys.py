"""Numbers the launches of two results, so that launches that are alike get the same number."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ncu_batch.comparison.verdicts import formula_of
from ncu_batch.model.launch import Floats, Indices, Mask
from ncu_batch.totals.table import Result

_LABELS = ("nvtx", "module", "op", "shapes", "phase")


@dataclass(frozen=True, eq=False)
class Keys:
    """Each array has the first result's rows, then the second's. From `kernel` to `label`, each key is finer."""

    second: Mask  # the rows of the second result
    lane: Indices  # the process and device: launches repeat their order only within one
    kernel: Indices
    shape: Indices  # with the grid and block
    work: Indices  # with the exact counts
    label: Indices  # with the program's own labels
    operands: Indices  # the operator's shapes; -1 where unknown
    counts: list[Floats]  # the values of each exact metric


def keys_of(a: Result, b: Result, counts: list[str]) -> Keys:
    tables = (a.table.launches, b.table.launches)
    lane = combined(_ranks(tables, "process"), _ranks(tables, "device"))
    # Text exports have no mangled names, and ncu and nsys spell the others differently.
    mixed = is_mangled(tables[0]) != is_mangled(tables[1])
    kernel = _codes(tables, "name", function_name) if mixed else _codes(tables, "kernel")
    shape = combined(kernel, _codes(tables, "grid"), _codes(tables, "block"))
    values = [np.concatenate([side.table.per_launch(formula_of(side, name)) for side in (a, b)]) for name in counts]
    work = combined(shape, *(pd.factorize(column)[0] for column in values))
    # After drift, a run has labels only as far as its launches match the inventory's.
    labels = () if a.details.drift or b.details.drift else _LABELS
    label = combined(work, *(_codes(tables, name) for name in labels))
    second = np.arange(len(kernel)) >= len(tables[0])
    return Keys(second, lane, kernel, shape, work, label, _codes(tables, "shapes"), values)


def combined(first: Indices, *others: Indices) -> Indices:
    """Returns one key that is equal where all the given keys are."""
    for other in others:
        if len(other) and other.min() != other.max():
            first = pd.factorize(first * (int(other.max()) + 2) + other + 1)[0].astype(np.int64)
    return first


def _codes(tables: tuple[pd.DataFrame, ...], column: str, spelling: Callable[[str], str] = str) -> Indices:
    """Numbers a column's texts. Gives -1 for an empty text, and for every row if one side has no texts."""
    numbers: dict[str, int] = {"": -1}
    sides = []
    for table in tables:
        places, texts = pd.factorize(table[column] if column in table else np.full(len(table), np.nan))
        known = [numbers.setdefault(spelling(str(text)), len(numbers) - 1) for text in texts]
        sides.append(np.array([*known, -1], dtype=np.int64)[places])
    codes: Indices = np.concatenate(sides)
    return np.full_like(codes, -1) if any(len(side) and side.max() < 0 for side in sides) else codes


def _ranks(tables: tuple[pd.DataFrame, ...], column: str) -> Indices:
    """Numbers by name if the sides share their names, else by order, since pids and devices change between starts."""
    if not all(column in table for table in tables):
        return np.zeros(sum(map(len, tables)), dtype=np.int64)
    found = [pd.factorize(table[column], use_na_sentinel=False) for table in tables]
    one, other = ({str(name) for name in names} for _, names in found)
    if one <= other or other <= one:
        return _codes(tables, column) + 1
    return np.concatenate([places for places, _ in found]).astype(np.int64)


def is_mangled(table: pd.DataFrame) -> bool:
    return any(str(kernel).startswith("_Z") for kernel in table["kernel"].unique())


def function_name(name: str) -> str:
    """Returns the bare function name: `f` for `void at::f<int>(float *)`."""
    bare = re.sub(r"\(anonymous namespace\)::|<?unnamed>::", "", name)
    return re.split(r"::|\s", re.split(r"[<(]", bare)[0].strip())[-1] or name
