"""`--steps`: puts a profiler region around those steps, and ends the process after them and any timed steps."""

import contextlib
import os
import sys
from typing import Any, Dict, List, Optional

from .. import driver, hooks, library
from .labels import Labels
from .timer import Timer
from .warm_up import WarmUp
from .wrapping import after_fork


class Window:
    def __init__(self, torch: Any, settings: Dict[str, Any], labels: Optional[Labels], timer: Optional[Timer]) -> None:
        self._torch, self._labels, self._timer = torch, labels, timer
        self._warm_up = WarmUp() if settings["steps"] == "auto" else None
        steps: List[int] = [sys.maxsize] * 2 if self._warm_up else settings["steps"]
        self._first, self._end = steps
        self._auto_steps = settings.get("auto_steps", 0)
        self._begun = self._closed = False
        self._devices: List[int] = []
        self.is_open = False
        after_fork(self._devices.clear)
        _mute_own_region(torch)

    def step_begins(self, step: int) -> None:
        if not self._begun:
            self._begun = True
            hooks.tell("loop", True)
            hooks.guarded(library.expect_region)
        choice = self._warm_up.choose(step) if self._warm_up else None
        if choice and self._timer:
            self._warm_up, self._first, self._end = None, choice[0], choice[0] + self._auto_steps
            self._timer.steps = self._timer.steps or choice[1]
            hooks.tell("window", [self._first, self._end])
        # One step early, because a backward launch gets its labels from a forward call, which may be in that step.
        if self._labels and step >= self._first - 1:
            self._labels.start()
        if step != self._first or self.is_open:
            return
        self.is_open = True
        for device in driver.active_devices():
            self._start(device)
        if not self._devices:
            # A context of our making would break a later fork, and may be on the wrong device.
            torch = self._torch
            torch.cuda._lazy_call(lambda: hooks.guarded(lambda: self._start(torch._C._cuda_getDevice())))

    def steps_finished(self, count: int, exiting: bool) -> None:
        if not self._closed:
            hooks.tell("steps", count)
        # A process without a GPU is a helper that the measured ones may need.
        if count < self._end or not self._devices:
            return
        if count == self._end:
            self._close()
        if exiting:  # this step holds the program's shutdown, so it is not timed
            return
        if self._timer:
            hooks.guarded(self._timer.step_ends, self._devices)
        if count == self._end + (self._timer.steps if self._timer else 0):
            _end_process()

    def program_ends(self) -> None:
        if self._timer and self._closed and self._devices:
            self._timer.program_ends()

    def _close(self) -> None:
        self._closed = True
        for device in self._devices:
            hooks.guarded(driver.profiler_stop, device)
        if self._labels:
            hooks.guarded(self._labels.stop)

    def _start(self, device: int) -> None:
        driver.profiler_start(device)
        self._devices.append(device)


def _mute_own_region(torch: Any) -> None:
    torch.cuda.profiler.start = torch.cuda.profiler.stop = lambda: None
    runtime = getattr(torch._C, "_cudart", None)
    if runtime is not None:
        runtime.cudaProfilerStart = runtime.cudaProfilerStop = lambda: runtime.cudaError.success


def _end_process() -> None:
    """Exit at once. The program could catch an exception, or save a checkpoint on its way out."""
    try:
        for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
            with contextlib.suppress(Exception):
                stream.flush()  # type: ignore[union-attr]
        if "multiprocessing" in sys.modules:
            for child in sys.modules["multiprocessing"].active_children():
                if child.daemon:
                    child.terminate()
    finally:
        os._exit(0)
