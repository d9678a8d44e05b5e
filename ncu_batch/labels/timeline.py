"""Looks up what a thread was doing at a time, for many launches at once."""

from typing import Any

import numpy as np
import pandas as pd

from ncu_batch.labels.arrays import pick
from ncu_batch.model.launch import Indices


class Timeline:
    """Lays the threads end to end, so that one integer, a *moment*, gives both the thread and the time.

    A *lane* is a thread's index among all threads of the trace. The lanes of one process are neighbours.
    """

    def __init__(self, launches: pd.DataFrame, nvtx: pd.DataFrame) -> None:
        ids: Indices = np.union1d(pd.unique(_thread_ids(launches)), pd.unique(_thread_ids(nvtx)))
        self._ids, self.pids, self.threads = ids, ids >> 32, ids & 0xFFFFFFFF  # of each lane
        times = np.concatenate([launches["issued"], nvtx["start"], nvtx["end"]]).astype(np.int64)
        self.origin = int(times.min(initial=0))
        self.length = int(times.max(initial=0)) - self.origin + 2

    def moments(self, table: pd.DataFrame, time: str) -> Indices:
        lanes = np.searchsorted(self._ids, _thread_ids(table))
        return np.asarray(lanes * self.length + (table[time].to_numpy(np.int64) - self.origin))

    def lanes(self, moments: Indices) -> Indices:
        return moments // self.length

    def moved(self, moments: Indices, lanes: Indices | int) -> Indices:
        """Return the same times in other threads."""
        return np.asarray(moments % self.length + lanes * self.length)

    def latest(self, events: Indices, moments: Indices) -> Indices:
        """Return the index of the last of the sorted `events` up to each moment in its thread, or -1."""
        places = np.searchsorted(events, moments, side="right") - 1
        return np.where(self.lanes(pick(events, places)) == self.lanes(moments), places, -1)

    def next(self, events: Indices, moments: Indices) -> Indices:
        """Return the index of the first of the sorted `events` from each moment on in its thread, or -1."""
        places = np.searchsorted(events, moments)
        return np.where(self.lanes(pick(events, places)) == self.lanes(moments), places, -1)


def _thread_ids(table: pd.DataFrame) -> Indices:
    return np.asarray(table["pid"].to_numpy(np.int64) << 32 | table["thread"].to_numpy(np.int64))


class Nest:
    """Ranges that nest, given as moments and sorted by start, the outer one first."""

    def __init__(self, starts: Indices, ends: Indices) -> None:
        self._starts, self._ends = starts, np.sort(np.maximum(ends, starts + 1))
        places = np.arange(len(starts))
        depths = places - np.searchsorted(self._ends, starts, side="right")
        self._by_depth = np.argsort(depths, kind="stable")
        self._keys = (depths * len(starts) + places)[self._by_depth]
        self._levels = np.split(self._by_depth, np.flatnonzero(np.diff(depths[self._by_depth])) + 1)
        self.parent = self._last(depths - 1, places)

    def _last(self, depths: Indices, before: Indices) -> Indices:
        found = np.searchsorted(self._keys, depths * len(self._starts) + before) - 1
        return np.where(depths >= 0, pick(self._by_depth, found), -1)

    def innermost(self, moments: Indices) -> Indices:
        """Return the innermost range around each moment, or -1."""
        begun = np.searchsorted(self._starts, moments, side="right")
        return self._last(begun - np.searchsorted(self._ends, moments, side="right") - 1, begun)

    def enclosing(self, wanted: Any, outermost: bool = False) -> Indices:
        """Return for each range the nearest (or outermost) `wanted` one among itself and those around it, or -1."""
        found = np.append(np.where(wanted, np.arange(len(wanted)), -1), -1)
        for level in self._levels:
            above, own = found[self.parent[level]], found[level]
            found[level] = np.where(above >= 0, above, own) if outermost else np.where(own >= 0, own, above)
        return found[:-1]
