"""Checking what ran inside a range against the inventory."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ncu_batch.engines.ncu.alignment import absent, difference
from ncu_batch.model.launch import Indices, Inventory, Mask, categories, codes, is_communication


@dataclass(frozen=True)
class RangeCheck:
    """Neither is set where nobody can tell."""

    same: bool = False
    parted: str | None = None  # where and how


def check_range(inventory: Inventory, inside: pd.DataFrame | None) -> RangeCheck:
    if inside is None:
        return RangeCheck()
    talks = np.array([is_communication(name) for name in categories(inside["name"])], dtype=np.bool_)
    inside = inside[~talks[codes(inside["name"])]]
    shared = min(len(inside), inventory.size)
    wrong = ~_named_alike(inventory, inside.iloc[:shared])
    for column in ("grid", "block"):
        own = inventory.launches[column]
        wrong |= codes(inside[column], categories(own))[:shared] != codes(own)[:shared]
    if len(inside) == inventory.size and (not wrong.any() or _reordered(inventory, inside)):
        return RangeCheck(same=True)
    if inventory.launches["graph"].any():  # ncu does not promise to list a graph's nodes
        return RangeCheck()
    at = int(np.argmax(wrong)) if wrong.any() else shared
    if at == len(inside):
        return RangeCheck(parted=absent(inventory, at))
    return RangeCheck(parted=difference(inventory, inside.iloc[at], at if at < inventory.size else -1))


def _is_short_for(short: str, inventory: Inventory, kernel: int) -> bool:
    """A range gives only the function's own name, which a mangled name holds after its length."""
    mangled = inventory.kernels[kernel]
    return short in (mangled, inventory.names[kernel]) or f"{len(short)}{short}" in mangled


def _own_name(shorts: Sequence[str], inventory: Inventory, kernel: int) -> str:
    """A template's arguments may name other kernels, but its own name comes first."""
    fitting = (short for short in shorts if _is_short_for(short, inventory, kernel))
    return min(fitting, key=lambda short: inventory.kernels[kernel].find(f"{len(short)}{short}"), default="")


def _named_alike(inventory: Inventory, inside: pd.DataFrame) -> Mask:
    shorts, kernels = categories(inside["name"]), len(inventory.kernels)
    keys: Indices = codes(inside["name"]) * kernels + inventory.kernel[: len(inside)]
    distinct, inverse = np.unique(keys, return_inverse=True)
    alike = [_is_short_for(shorts[key // kernels], inventory, key % kernels) for key in distinct.tolist()]
    return np.array(alike, dtype=np.bool_)[inverse]


def _reordered(inventory: Inventory, inside: pd.DataFrame) -> bool:
    """The same launches in another order, as when threads race."""
    shorts = categories(inside["name"])
    short_of = [_own_name(shorts, inventory, kernel) for kernel in range(len(inventory.kernels))]
    own = inventory.launches[["grid", "block"]].assign(name=np.array(short_of, dtype=object)[inventory.kernel])
    return _tally(own) == _tally(inside)


def _tally(launches: pd.DataFrame) -> Counter[tuple[str, ...]]:
    return Counter(zip(*(launches[column].tolist() for column in ("name", "grid", "block")), strict=True))
