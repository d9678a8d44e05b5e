"""The first launch at which two results do other work."""

from dataclasses import dataclass

import numpy as np

from ncu_batch.comparison.causes import Launch, describe
from ncu_batch.comparison.keys import Keys, formula_of
from ncu_batch.comparison.pairing import Cause, Pairing
from ncu_batch.model.launch import Indices, Mask
from ncu_batch.totals.table import Result


@dataclass(frozen=True)
class Parting:
    cause: Cause
    launches: tuple[Launch | None, Launch | None]
    alike: tuple[int, int] | None = None  # an extra launch may be any from the one index to the other


def first_parting(a: Result, b: Result, counts: list[str], keys: Keys, pairing: Pairing) -> Parting | None:
    """Time and traffic always vary, and an unknown value is no evidence, so neither makes runs part."""
    if not pairing.ordered:
        return None
    differs = pairing.cause < Cause.VALUES
    for metric in counts:
        values = np.full((2, pairing.size), np.nan)
        for side, result in enumerate((a, b)):
            values[side, pairing.units[side]] = result.table.per_launch(formula_of(result, metric))
        differs |= (pairing.cause == Cause.VALUES) & (np.abs(values[1] - values[0]) > 0)
    # Each side's first such row, which is also the number of launches that agree before it.
    firsts = [_first(differs[units]) for units in pairing.units]
    if firsts == [None, None]:
        return None
    row, side = min((row, side) for side, row in enumerate(firsts) if row is not None)
    unit = pairing.units[side][row]
    cause = Cause(pairing.cause[unit])
    rows = [_first(units == unit) for units in pairing.units]
    if cause == Cause.KERNELS:
        rows = [_first(pairing.cause[units] == cause) for units in pairing.units]
    one, other = (None if at is None else describe(each.table, at) for each, at in zip((a, b), rows, strict=True))
    if cause != Cause.COUNTS:
        return Parting(cause, (one, other))
    low, high = _stretch(np.split(keys.label, [len(pairing.units[0])])[side], row)
    low, high = (describe((a, b)[side].table, end)["index"] for end in (low, high))
    return Parting(cause, (one, other), (low, high) if low < high else None)


def _first(mask: Mask) -> int | None:
    return int(mask.argmax()) if mask.any() else None


def _stretch(key: Indices, row: int) -> tuple[int, int]:
    """The ends of the stretch of equal keys around a row."""
    others = np.flatnonzero(key != key[row])
    return int(others[others < row].max(initial=-1)) + 1, int(others[others > row].min(initial=len(key))) - 1
