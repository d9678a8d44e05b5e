"""Finds a program's steps from the repetition in the order of its launches.

Layers repeat too, but inside a step, so the longest repetition wins. An autotuner's trials repeat too, but they have
few kernels or the autotuner's own, and the loop comes after them.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ncu_batch.model.launch import Indices

FEWEST_REPEATS = 3
_AUTOTUNER = re.compile("DelayKernel|RedzoneAllocator|xla_fp_comparison|xla_int_comparison|RepeatBufferKernel")


@dataclass(frozen=True)
class Repetition:
    """From `start` up to `end`, each launch is like the one a `period` before it."""

    start: int
    end: int
    period: int

    @property
    def size(self) -> int:
        return self.end - self.start

    @property
    def repeats(self) -> int:
        return self.size // self.period

    def steps_before(self, launch: int) -> int:
        """Returns how many whole steps end before this launch."""
        return max(min(launch, self.end) - self.start, 0) // self.period

    def begin_of(self, step: int) -> int:
        return self.start + step * self.period


def without_trials(launches: Indices, names: Sequence[str]) -> Indices:
    """Makes each launch of an autotuner's own kernel unlike any other. `names` has the kernel for each number."""
    is_trial = np.array([_AUTOTUNER.search(name) is not None for name in names], np.bool_)[launches]
    return np.where(is_trial, len(names) + np.arange(len(launches)), launches)


def current_repetition(launches: Indices) -> Repetition | None:
    """Returns the longest repetition that goes on to the last launch. Launches that are alike have equal numbers."""
    return max(_Search(launches).reaching(len(launches)), key=lambda each: each.size, default=None)


def main_loop(launches: Indices, kernels: Indices) -> Repetition | None:
    """Returns the loop of a program that may have done a little more after it, such as saving its weights.

    `kernels` says how many kernels each launch runs, which is more than one for a graph.
    """
    search, size = _Search(launches), len(launches)
    ends = {size - 2**power for power in range(size.bit_length() - 1)} | {size * part // 8 for part in range(1, 9)}
    found = {each for end in ends for each in search.reaching(end)}
    outer = [each for each in found if not any(o.start <= each.start and each.end <= o.end for o in found - {each})]
    late = [each for each in outer if kernels[each.end :].sum() <= kernels[each.start : each.end].sum()]

    def kinds(each: Repetition) -> int:
        firsts = np.unique(launches[each.start : each.start + each.period], return_index=True)[1]
        return int(kernels[each.start + firsts].sum())

    return max(late, key=lambda each: (kinds(each), each.size, each.end), default=None)


class _Search:
    """Tries all periods at once with a rolling hash, and then checks the few that pass."""

    def __init__(self, launches: Indices) -> None:
        self._launches = launches
        self._powers = np.cumprod(np.full(len(launches), 0x9E3779B97F4A7C15, np.uint64))
        self._sums = np.append(np.uint64(0), np.cumsum((launches.astype(np.uint64) + np.uint64(1)) * self._powers))

    def reaching(self, end: int) -> list[Repetition]:
        """Returns each repetition that has at least FEWEST_REPEATS steps just before `end`."""
        periods, sums = np.arange(1, end // FEWEST_REPEATS + 1), self._sums
        starts = end - FEWEST_REPEATS * periods
        shifted = (sums[end - periods] - sums[starts]) * self._powers[periods - 1]
        periods = periods[shifted == sums[end] - sums[starts + periods]]
        found: list[Repetition] = []
        while len(periods):
            period, periods = int(periods[0]), periods[1:]
            breaks = np.flatnonzero(self._launches[period:] != self._launches[:-period]) + period
            start = int(breaks[breaks < end].max(initial=period - 1)) + 1 - period
            if end - start >= FEWEST_REPEATS * period:
                found.append(Repetition(start, int(breaks[breaks >= end].min(initial=len(self._launches))), period))
                periods = periods[periods * FEWEST_REPEATS > end - start]  # the others are its multiples
        return found
