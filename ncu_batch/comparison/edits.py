"""The fewest insertions, deletions and substitutions that turn one sequence into another, up to a limit.

This is Ukkonen's furthest-reaching search. It costs LIMIT**2 steps and a few scans of the sequences, however long
they are. Substitutions matter here: without them, a changed launch among equal ones reads as one more and one fewer.
"""

from dataclasses import dataclass

import numpy as np

from ncu_batch.model.launch import Indices

LIMIT = 256
_UNREACHED = -(1 << 60)
_Stretch = tuple[int, int, int]  # where it begins in each sequence, and its length


@dataclass(frozen=True, eq=False)
class Matches:
    """Positions of equal items, rising in both sequences."""

    a: Indices
    b: Indices
    whole: bool  # if not, a middle part that needs more edits than the limit is left unmatched


def matches(a: Indices, b: Indices, limit: int = LIMIT) -> Matches:
    head = _common(a, b)
    tail = _common(a[head:][::-1], b[head:][::-1])
    middle, whole = _search(a[head : len(a) - tail], b[head : len(b) - tail], limit)
    if not whole:
        # The last edits of a search that gave up serve only to get far, and sparse matches are chance.
        middle = middle[: limit // 2]
        middle *= sum(length for _, _, length in middle) >= limit
    stretches = [(0, 0, head), *((head + i, head + j, n) for i, j, n in middle), (len(a) - tail, len(b) - tail, tail)]
    return Matches(
        np.concatenate([np.arange(i, i + n, dtype=np.int64) for i, _, n in stretches]),
        np.concatenate([np.arange(j, j + n, dtype=np.int64) for _, j, n in stretches]),
        whole,
    )


def _common(a: Indices, b: Indices) -> int:
    """The length of the common prefix, in time that grows with that length only."""
    size, done, step = min(len(a), len(b)), 0, 64
    while done < size:
        end = min(done + step, size)
        unequal = a[done:end] != b[done:end]
        if unequal[first := int(unequal.argmax())]:
            return done + first
        done, step = end, step * 4
    return size


def _search(a: Indices, b: Indices, limit: int) -> tuple[list[_Stretch], bool]:
    size_a, size_b = len(a), len(b)
    if not (size_a and size_b):
        return [], True
    items_a, items_b = a.data, b.data  # far quicker to index than the arrays
    # For each number of edits, by diagonal (j - i): the last stretch's start and end in `a`, and the diagonal before.
    fronts: list[dict[int, tuple[int, int, int]]] = []
    reach = {0: -1}
    for edits in range(limit + 1):
        front = {}
        for diagonal in range(max(-edits, -size_a), min(edits, size_b) + 1):
            start, before = reach.get(diagonal, _UNREACHED) + 1, diagonal
            if (deleting := reach.get(diagonal + 1, _UNREACHED) + 1) > start:
                start, before = deleting, diagonal + 1
            if (inserting := reach.get(diagonal - 1, _UNREACHED)) > start:
                start, before = inserting, diagonal - 1
            last = min(size_a, size_b - diagonal)
            start = end = min(start, last)
            if end < last and items_a[end] == items_b[end + diagonal]:
                end += _common(a[end:], b[end + diagonal :])
            front[diagonal] = (start, end, before)
        fronts.append(front)
        reach = {diagonal: end for diagonal, (_, end, _) in front.items()}
        if reach.get(size_b - size_a) == size_a:
            return _path(fronts, size_b - size_a), True
    return _path(fronts, max(reach, key=lambda diagonal: 2 * reach[diagonal] + diagonal)), False


def _path(fronts: list[dict[int, tuple[int, int, int]]], diagonal: int) -> list[_Stretch]:
    stretches = []
    for front in reversed(fronts):
        start, end, before = front[diagonal]
        stretches.append((start, start + diagonal, end - start))
        diagonal = before
    return stretches[::-1]
