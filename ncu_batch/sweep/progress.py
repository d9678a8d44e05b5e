"""A sitting's view of the whole sweep: what is left to do, and progress on stderr."""

import json
import math
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from tqdm import tqdm

from ncu_batch.execution.console import Console
from ncu_batch.model.words import printable
from ncu_batch.store.folder import RunFolder
from ncu_batch.sweep.definition import Sweep, tuning
from ncu_batch.sweep.entries import Entry, entry_of
from ncu_batch.sweep.folder import SweepFolder
from ncu_batch.sweep.schedule import Turn
from ncu_batch.sweep.words import doing, gist, tally

_ENDED = ("complete", "incomplete", "failed")


class Board:
    def __init__(self, folder: SweepFolder, sweep: Sweep, quiet: bool) -> None:
        self.folder, self.sweep = folder, sweep
        self.cases = {case.key: case for case in sweep.cases}
        self.say = Console(quiet).say
        self._quiet = quiet
        self._total = sum(case.repeats for case in sweep.cases)
        self._ended: dict[tuple[str, int], str] = {}
        self._bars: list[Any] = []

    def entry(self, turn: Turn) -> Entry:
        return entry_of(self.folder, self.cases[turn.key], turn.repeat)

    def work_left(self) -> list[Turn]:
        """A run that ended with launches missing has more to do only under other limits, such as more retries."""
        turns = []
        for case in self.sweep.cases:
            for repeat in range(1, case.repeats + 1):
                entry = entry_of(self.folder, case, repeat)
                same_limits = entry.run is not None and tuning(entry.run.job.request) == tuning(case.request)
                if entry.state == "complete" or (entry.state == "incomplete" and same_limits):
                    self._ended[case.key, repeat] = entry.state
                else:
                    turns.append(Turn(case.key, repeat, 0, case.budget or math.inf, entry.state == "failed"))
        return turns

    def label(self, turn: Turn) -> str:
        case = self.cases[turn.key]
        return case.name + (f", repeat {turn.repeat}" if case.repeats > 1 else "")

    def record(self, turn: Turn, entry: Entry) -> None:
        """A turn is over. If it was a first run and failed, so are the repeats that have not ended."""
        if entry.state in _ENDED:
            self._ended[turn.key, turn.repeat] = entry.state
        if entry.state == "failed" and turn.repeat == 1:
            for repeat in range(2, self.cases[turn.key].repeats + 1):
                self._ended.setdefault((turn.key, repeat), "failed")
        self.say(f"[{len(self._ended)}/{self._total}] {self.label(turn)}: {entry.state}{gist(entry)}")

    def draw(self, running: Sequence[Turn]) -> None:
        """A bar for the sweep, and a line for each run under way."""
        if self._quiet or not sys.stderr.isatty():
            return
        with suppress(OSError):  # a closed terminal must not end the night's work
            lines = [printable(f"  {self.label(turn)}: {self._doing(turn)}") for turn in running[:16]]
            while len(self._bars) <= len(lines):
                shape = "{desc}" if self._bars else "{percentage:3.0f}%|{bar}| {n}/{total} runs, {elapsed}{desc}"
                self._bars.append(tqdm(total=self._total, bar_format=shape, leave=False, position=len(self._bars)))
            self._bars[0].n = len(self._ended)
            lines.insert(0, f", {tally(self._ended.values())}" if self._ended else "")
            for bar, line in zip(self._bars, lines + [""] * len(self._bars), strict=False):
                bar.set_description_str(line)

    def close(self) -> None:
        with suppress(OSError):
            while self._bars:
                self._bars.pop().close()

    def _doing(self, turn: Turn) -> str:
        with suppress(OSError, ValueError):
            return doing(json.loads(RunFolder(self.folder.run(turn.key, turn.repeat)).progress.read_bytes()))
        return ""
