"""Finds where one step of the program's loop ends and the next begins, and marks both."""

import os
import weakref
from typing import Any, Optional, Set

from .. import hooks
from .window import Window
from .wrapping import Mark, note


class Steps:
    """Steps are optimizer steps once the program has made an optimizer, and top-level forward calls until then."""

    def __init__(self, window: Optional[Window], mark: Mark) -> None:
        self._window, self._mark = window, mark
        self._finished = 0
        self._running = False
        self._due = False  # the step's work is done, unless a backward pass or another optimizer follows
        self._training = False
        self._optimizers: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()
        self._stepped: Set[int] = set()
        self._pid = os.getpid()  # of the process that began the running step
        hooks.at_exit(self._exit)

    def optimizer_made(self, optimizer: Any) -> None:
        self._optimizers[id(optimizer)] = optimizer
        if self._training:
            return
        if self._window and self._window.is_open and (self._running or self._finished):
            note("The program made its optimizer after --steps had begun, so steps are top-level forward calls.")
            return
        self._training, self._finished = True, 0
        self._mark("step", "reset")
        if self._window:
            hooks.tell("steps", 0)
        self._begin()

    def forward_begins(self) -> None:
        if self._due:
            self._end()
        if not self._running:
            self._begin()

    def forward_ends(self, awaits_backward: bool) -> None:
        if self._training:
            return
        if awaits_backward:
            self._due = True
        elif self._running:
            self._end()

    def update_begins(self, optimizer: Any) -> None:
        if self._training and id(optimizer) in self._stepped:
            self._end()

    def update_ends(self, optimizer: Any) -> None:
        """End the step once every optimizer has stepped. `None` stands for a graph that holds a whole step."""
        if not self._training:
            return
        self._stepped.add(id(optimizer))
        self._due = True
        if optimizer is None or self._stepped.issuperset(self._optimizers):
            self._end()

    def _begin(self) -> None:
        self._running, self._due, self._pid = True, False, os.getpid()
        if self._window:
            self._window.step_begins(self._finished)
        self._mark("step", str(self._finished))

    def _end(self, exiting: bool = False) -> None:
        self._running = self._due = False
        self._stepped.clear()
        self._finished += 1
        self._mark("step", "")
        if self._window:
            self._window.steps_finished(self._finished, exiting)
        if self._training and not exiting:
            self._begin()

    def _exit(self) -> None:
        if self._pid != os.getpid():
            return
        if self._due:
            self._end(exiting=True)
        elif self._training and self._running:
            self._mark("step", "unfinished")
            if self._window and not self._finished:
                note("The program made an optimizer, so --steps counts optimizer steps, but it never took one.")
        if self._window:
            self._window.program_ends()
