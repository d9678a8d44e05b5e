"""Which launch of one result answers to which of another.

Rows are gathered into *units*: two launches that answer to each other, or one that nothing answers to. Where a file
gives only a row a kernel, a unit is all launches of one kernel and shape. Every row is in exactly one unit, which is
why the differences of the units add up to the difference of the totals.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from ncu_batch.comparison.edits import Matches, matches
from ncu_batch.comparison.keys import Keys, combined
from ncu_batch.model.launch import Indices, Mask, occurrence
from ncu_batch.totals.table import LaunchTable


class Cause(IntEnum):
    KERNELS = 0
    COUNTS = 1
    SHAPES = 2
    VALUES = 3  # also the launches that do not differ at all
    MISSING = 4
    RANGE = 5


@dataclass(frozen=True, eq=False)
class Pairing:
    units: tuple[Indices, Indices]  # for each side, each row's unit
    cause: Indices  # for each unit, what a difference within it is put down to
    ordered: bool  # the rows are single launches, in order

    @property
    def size(self) -> int:
        return len(self.cause)


def pair(a: LaunchTable, b: LaunchTable, keys: Keys) -> Pairing:
    split = len(a.launches)
    second = np.arange(len(keys.kernel)) >= split
    counts = np.concatenate([a.counts, b.counts])
    ordered = bool((counts <= 1).all())
    unit, cause = _launch_units(keys, second) if ordered else _kernel_units(keys, second, counts)
    launches = [np.bincount(unit[side], counts[side], len(cause)) for side in (~second, second)]
    unanswered = (cause == Cause.COUNTS) | (cause == Cause.KERNELS)
    for ledger, own, other in zip((a, b), launches, launches[::-1], strict=True):
        # What the other side has more of may be among the launches that this side does not list.
        if ledger.lacks_rows:
            cause[unanswered & (own < other)] = Cause.MISSING
        if (ledger.counts == 0).any():
            cause[unanswered & (own < other)] = Cause.RANGE
    cause[unit[counts == 0]] = Cause.RANGE
    return Pairing((unit[:split], unit[split:]), cause, ordered)


def _launch_units(keys: Keys, second: Mask) -> tuple[Indices, Indices]:
    in_order = np.argsort(keys.lane, kind="stable")
    rows = (in_order[~second[in_order]], in_order[second[in_order]])
    partner = _partners(keys, rows)
    alone = partner < 0
    operands = np.minimum(keys.operands, keys.operands[partner]) >= 0
    reshaped = (keys.shape != keys.shape[partner]) | (operands & (keys.operands != keys.operands[partner]))
    replaced = _on_both_sides(combined(keys.lane, _gaps(partner, rows)), second, alone) | _swapped(keys.kernel, second)
    cause = np.select([alone & replaced, alone, reshaped], [Cause.KERNELS, Cause.COUNTS, Cause.SHAPES], Cause.VALUES)
    leads = alone | ~second
    number = np.cumsum(leads) - 1
    return np.where(leads, number, number[partner]), cause[leads].astype(np.int64)


def _partners(keys: Keys, rows: tuple[Indices, Indices]) -> Indices:
    """For each row, the row that answers to it, or -1.

    The finest key finds an extra launch among its likes; a coarser one copes where many values differ. Of those under
    which the sides are nearly equal, the one that leaves the fewest launches alone wins.
    """
    a, b = rows
    shape = combined(keys.lane, keys.shape)
    if np.array_equal(shape[a], shape[b]):
        return _around(keys, rows, a, b)
    size = int(keys.kernel.max()) + 2
    unavoidable = np.abs(np.subtract(*(np.bincount(keys.kernel[side] + 1, minlength=size) for side in rows))).sum()
    tried: dict[int, Matches] = {}  # by the number of kinds that a key tells apart: keys with as many are the same
    candidates = []
    for key in (keys.label, keys.work, keys.shape, keys.kernel):
        key = combined(keys.lane, key)
        if (kinds := int(np.count_nonzero(np.bincount(key + 1)))) in tried:
            continue
        tried[kinds] = found = matches(key[a], key[b])
        if found.whole:
            candidates.append(_around(keys, rows, a[found.a], b[found.b]))
            if (candidates[-1] < 0).sum() == unavoidable:
                break
    if candidates:
        return min(candidates, key=lambda partner: int((partner < 0).sum()))
    finest = next(iter(tried.values()))
    return _around(keys, rows, a[finest.a], b[finest.b])


def _around(keys: Keys, rows: tuple[Indices, Indices], a: Indices, b: Indices) -> Indices:
    """The partners, given some that are alike and in the same order."""
    partner = np.full(len(keys.lane), -1, dtype=np.int64)
    _join(partner, a, b)
    gap = combined(keys.lane, _gaps(partner, rows))
    # Threads and streams may reorder equal work; anything less alike has to be in the same place.
    for place, kind in ((keys.lane, keys.work), (gap, keys.shape), (gap, keys.kernel)):
        left = [side[partner[side] < 0] for side in rows]
        if all(map(len, left)):
            _join(partner, *_in_turn(combined(place, kind), *left))
    return partner


def _join(partner: Indices, a: Indices, b: Indices) -> None:
    partner[a], partner[b] = b, a


def _in_turn(key: Indices, a: Indices, b: Indices) -> tuple[Indices, Indices]:
    """The first of each key with the first, the second with the second."""
    one, other = ((key[rows] + 1) * len(key) + occurrence(key[rows]) for rows in (a, b))
    _, from_a, from_b = np.intersect1d(one, other, assume_unique=True, return_indices=True)
    return a[from_a], b[from_b]


def _gaps(partner: Indices, rows: tuple[Indices, Indices]) -> Indices:
    """Names each row's place by the last pair before it, which both sides call by its row in the second."""
    gaps = np.zeros(len(partner), dtype=np.int64)
    for side, names in zip(rows, (partner[rows[0]], rows[1]), strict=True):
        last = np.maximum.accumulate(np.where(partner[side] >= 0, np.arange(len(side)), -1))
        gaps[side] = np.where(last >= 0, names[last], -1)
    return gaps


def _on_both_sides(key: Indices, second: Mask, among: Mask | np.bool_ = np.True_) -> Mask:
    return np.isin(key, key[among & second]) & np.isin(key, key[among & ~second])


def _swapped(kernel: Indices, second: Mask) -> Mask:
    """Kernels that one side alone has, if each side has some. An added kernel replaces nothing."""
    own = ~_on_both_sides(kernel, second)
    return own & (own[second].any() and own[~second].any())


def _kernel_units(keys: Keys, second: Mask, counts: Indices) -> tuple[Indices, Indices]:
    """A summary's row cannot be taken apart, so where its count differs, all of its difference goes to the count."""
    same_shape = _on_both_sides(keys.shape, second)
    reshaped = ~same_shape & _on_both_sides(keys.kernel, second, ~same_shape)
    unit = np.unique(combined(keys.kernel, np.where(reshaped, -1, keys.shape)), return_inverse=True)[1]
    surplus = np.bincount(unit, np.where(second, counts, -counts))[unit] != 0
    tests = [_swapped(keys.kernel, second), reshaped, surplus]
    cause = np.zeros(int(unit.max()) + 1, dtype=np.int64)
    cause[unit] = np.select(tests, [Cause.KERNELS, Cause.SHAPES, Cause.COUNTS], Cause.VALUES)
    return unit.astype(np.int64), cause
