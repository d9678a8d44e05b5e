"""Finds the first launch at which two results do different work."""

from dataclasses import dataclass

import numpy as np

from ncu_batch.comparison.causes import Launch, describe
from ncu_batch.comparison.keys import Keys
from ncu_batch.comparison.pairing import Cause, Pairing
from ncu_batch.model.launch import Mask
from ncu_batch.totals.table import Result


@dataclass(frozen=True)
class Divergence:
    cause: Cause
    launches: tuple[Launch | None, Launch | None]
    alike: tuple[int, int] | None = None  # the first and last of equal launches, any of which may be the extra one


def first_divergence(a: Result, b: Result, keys: Keys, pairing: Pairing) -> Divergence | None:
    """Returns None if the work is the same. Time, traffic and unknown values are no evidence of different work."""
    if not pairing.ordered:
        return None
    differs = pairing.cause < Cause.VALUES
    for column in keys.counts:
        values = np.full((2, pairing.size), np.nan)
        values[keys.second.astype(int), np.concatenate(pairing.units)] = column
        differs |= (pairing.cause == Cause.VALUES) & (np.abs(values[1] - values[0]) > 0)
    if not differs.any():
        return None
    row, side = min((at, side) for side in (0, 1) if (at := _first(differs[pairing.units[side]])) is not None)
    unit = pairing.units[side][row]
    cause = Cause(pairing.cause[unit])
    involved = pairing.cause == cause if cause == Cause.KERNELS else np.arange(pairing.size) == unit
    rows = [_first(involved[units]) for units in pairing.units]
    one, other = (None if at is None else describe(each.table, at) for each, at in zip((a, b), rows, strict=True))
    labels = keys.label[keys.second == side]
    unlike = np.flatnonzero(labels != labels[row])
    ends = (unlike[unlike < row].max(initial=-1) + 1, unlike[unlike > row].min(initial=len(labels)) - 1)
    low, high = (describe((a, b)[side].table, int(end))["index"] for end in ends)
    return Divergence(cause, (one, other), (low, high) if cause == Cause.COUNTS and low < high else None)


def _first(mask: Mask) -> int | None:
    return int(mask.argmax()) if mask.any() else None
