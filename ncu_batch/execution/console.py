"""Progress, on stderr for whoever started the run and in a file for `status`."""

import json
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ncu_batch.model.attempt import Plan
from ncu_batch.model.words import printable, span
from ncu_batch.store.files import replacing

_LINE_EVERY = 60.0  # where stderr is a file, and a bar would fill it


class Console:
    def __init__(self, quiet: bool = False) -> None:
        self._quiet = quiet or sys.stderr is None
        self._bar: Any = None
        self._plan = Plan("inventory")
        self._file: Path | None = None
        self._later = self._began = self._written = self._printed = 0.0
        self._first: tuple[float, int] | None = None

    def say(self, text: str) -> None:
        self.echo(f"ncu-batch: {printable(text)}\n")

    def echo(self, text: str) -> None:
        if text and not self._quiet:
            # A closed terminal must not end the night's work.
            with suppress(OSError), tqdm.external_write_mode(file=sys.stderr):
                sys.stderr.write(text)
                sys.stderr.flush()

    def begin(self, number: int, plan: Plan, later: float, file: Path) -> None:
        """Announce an attempt. `later` is the seconds that the attempts after it are expected to take."""
        self._plan, self._later, self._file, self._first = plan, later, file, None
        self._began = self._printed = time.monotonic()
        self._written = 0.0
        size = f", {plan.launches:,} launches" if plan.launches else ""
        self.say(f"attempt {number}: {plan.why}{size}" + (f", about {span(plan.seconds)}" if plan.seconds else ""))
        if not self._quiet:
            shape = "{percentage:3.0f}%|{bar}| {desc}, {elapsed}" if plan.launches else "{desc}, {elapsed}"
            self._bar = tqdm(desc="running", total=plan.launches, bar_format=shape, leave=False, disable=None)

    def advance(self, done: int) -> None:
        now, plan = time.monotonic(), self._plan
        if done and not self._first:
            self._first = now, done
        if now - self._written < 0.5:
            return
        self._written = now
        left = max(plan.seconds - (now - self._began), 0.0)
        if plan.launches and self._first and done > self._first[1] + 2:
            left = max(plan.launches - done, 0) * (now - self._first[0]) / (done - self._first[1])
        text = f"{done:,} of {plan.launches:,} launches" if plan.launches else f"{done:,} launches so far"
        text += f", about {span(left + self._later)} left" if plan.seconds else ""
        counting = done or plan.launches  # nsys tells no launches while it runs
        if self._bar is not None and not self._bar.disable:
            with suppress(OSError):
                self._bar.n = min(done, plan.launches)
                self._bar.set_description_str(text if counting else "running")
        elif now - self._printed > _LINE_EVERY and counting:
            self._printed = now
            self.say(text)
        state = {"why": plan.why, "done": done, "launches": plan.launches}
        if self._file:
            with suppress(OSError), replacing(self._file, sync=False) as file:  # a sync would hold up the watchdog
                file.write(json.dumps(state | {"seconds_left": left + self._later if plan.seconds else None}).encode())

    def end(self) -> None:
        with suppress(OSError):
            if self._file:
                self._file.unlink(missing_ok=True)
            if self._bar is not None:
                self._bar.close()
        self._bar = None
