"""`--timed-steps`: marks a stretch of steps after the window, in which the program runs at its own speed.

The stretch begins at a mark `timed|0|0|`. Each of its steps ends with `timed|STEPS|LOADER SECONDS|LOADER LINE`, counted
from that beginning, so the last mark describes the stretch even if the program ends early.

Tracing slows a program that waits for its host. So under the cupti engine only the warm-up steps are traced, for the
GPU's busy time. A mark `traced|STEPS` then begins those.
"""

import collections
import sys
import threading
import time
from typing import Any, Dict, List, Optional

from .. import driver, hooks, library
from .lines import OwnCode
from .wrapping import Leave, Mark, around_later, note


class Timer:
    def __init__(self, torch: Any, steps: int, mark: Mark) -> None:
        self.steps, self._mark = steps, mark
        self._done = -1  # steps since the window closed
        self._thread: Optional[int] = None  # the one that runs the steps, once the stretch has begun
        self._waits: Dict[str, float] = collections.defaultdict(float)  # seconds, by line
        self._code = OwnCode(torch)
        # From the start, because a later change of the class could make torch.compile recompile.
        around_later("torch.utils.data.dataloader", "_BaseDataLoaderIter", "__next__", self._wait_begins)

    @property
    def _skipped(self) -> int:
        """A loader fills its queue while labels slow the program, so the first steps are too fast."""
        return self.steps // 2

    def step_ends(self, devices: List[int]) -> None:
        """Call this when the window's last step ends, and at the end of each later step."""
        self._done += 1
        if self._skipped and hooks.SETTINGS.get("native"):
            if self._done == 0:
                self._mark("traced", str(self._skipped))
            if self._done == self._skipped:
                library.step_aside()
        if self._done in (self._skipped, self.steps):
            for device in devices:
                driver.synchronize(device)
        if self._done >= self._skipped:
            self._thread = threading.get_ident()
            line = max(self._waits, key=self._waits.__getitem__, default="")
            self._mark("timed", "{}|{:.9f}|{}".format(self._done - self._skipped, sum(self._waits.values()), line))

    def program_ends(self) -> None:
        if self._done <= self._skipped:
            note(
                "There is no step time: the program ended after {} of the {} timed steps, and the first {} are only "
                "warm-up. Let it run longer, or lower --timed-steps.".format(
                    max(self._done, 0), self.steps, self._skipped
                )
            )

    def _wait_begins(self, args: Any, kwargs: Any) -> Leave:
        thread = threading.get_ident()
        if thread != self._thread:
            return None
        self._thread = None  # so that a loader inside this loader is not counted twice
        file, line = self._code.innermost(sys._getframe())
        began = time.perf_counter()

        def wait_ends(batch: Any) -> None:
            self._waits["{}:{}".format(file, line) if file else ""] += time.perf_counter() - began
            self._thread = thread

        return wait_ends
