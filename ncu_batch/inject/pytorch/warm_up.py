"""`--steps auto` in a PyTorch loop: finds the step at which warm-up, compiling and autotuning are over."""

import contextlib
import json
import os
import time
from typing import List, Optional, Tuple

from .. import hooks, library
from .wrapping import note

_LONGEST = 20  # steps; with inputs of varying size, no two may ever be alike
_TIMED_SECONDS, _FEWEST_TIMED, _MOST_TIMED = 10.0, 4, 20


class WarmUp:
    """It is over after a step that has no new kernel, and as many launches as the step before."""

    def __init__(self) -> None:
        self._seen: List[Tuple[int, int, float]] = []  # launches, kernels and time, as each step began
        self._choice = os.path.join(hooks.SETTINGS["facts"], "warm-up")

    def choose(self, step: int) -> Optional[Tuple[int, int]]:
        """Call this as each step begins. Return the window's first step and the steps to time, once they are known."""
        self._seen = [*self._seen[:step], (*library.progress(), time.perf_counter())]
        if len(self._seen) >= 3:
            (first, _, _), (second, known, began), (third, kernels, ended) = self._seen[-3:]
            is_steady = third - second == second - first and kernels == known
            if third > second and (is_steady or step >= _LONGEST):
                if not is_steady:
                    note("No two of the first {} steps were alike, so other steps do other work.".format(_LONGEST))
                timed = max(_FEWEST_TIMED, min(int(_TIMED_SECONDS / (ended - began)), _MOST_TIMED))
                self._propose(step + 1, timed)  # labels begin one step early
        if not os.path.exists(self._choice):
            return None
        with open(self._choice) as file:
            first, timed = json.load(file)
        return max(first, step), timed

    def _propose(self, first: int, timed: int) -> None:
        """The first process to get here chooses for all, since the ranks of a job have to end together."""
        draft = "{}.{}".format(self._choice, os.getpid())
        with open(draft, "w") as file:
            json.dump([first, timed], file)
        with contextlib.suppress(FileExistsError):
            os.link(draft, self._choice)
