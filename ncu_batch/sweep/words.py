"""A sweep's runs in words, for progress and `status`."""

import shlex
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ncu_batch.model.words import span
from ncu_batch.report.text import headline
from ncu_batch.sweep.entries import Entry


def resuming(path: Path, on_slurm: bool) -> str:
    return f"ncu-batch resume {shlex.quote(str(path))}" + " --slurm" * on_slurm


def tally(states: Iterable[str]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in sorted(Counter(states).items()))


def doing(progress: dict[str, Any]) -> str:
    launches = f", {progress['done']:,} of {progress['launches']:,} launches" if progress["launches"] else ""
    left = "" if progress["seconds_left"] is None else f", about {span(progress['seconds_left'])} left"
    return f"{progress['why']}{launches}{left}"


def gist(entry: Entry) -> str:
    """What follows a run's state on its line: why it failed, what it is doing, or its totals."""
    if entry.reason:
        first, *rest = entry.reason.splitlines()
        return f": {first} {rest[-1].strip()}" if rest else f": {first}"
    if entry.run and (progress := entry.run.progress):
        return f": {doing(progress)}"
    totals = entry.run.totals if entry.run else {}
    return ": " + "; ".join(f"{name} {headline(total)}" for name, total in totals.items()) if totals else ""
