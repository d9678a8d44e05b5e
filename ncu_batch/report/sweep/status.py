"""The states of a sweep's runs in words, for progress and `status`."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from ncu_batch.model.words import span
from ncu_batch.report.sweep.models import SweepRun
from ncu_batch.report.text import headline


def count_states(states: Iterable[str]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in sorted(Counter(states).items()))


def progress_text(progress: dict[str, Any]) -> str:
    launches = f", {progress['done']:,} of {progress['launches']:,} launches" if progress["launches"] else ""
    left = "" if progress["seconds_left"] is None else f", about {span(progress['seconds_left'])} left"
    return f"{progress['why']}{launches}{left}"


def state_text(run: SweepRun) -> str:
    """A run's state, followed by why it failed, what it is doing, or its totals."""
    if run.state == "failed":
        first, *rest = run.reason.splitlines() or [""]
        return f"failed: {first} {rest[-1].strip()}" if rest else f"failed: {first}"
    if progress := run.progress:
        return f"{run.state}: {progress_text(progress)}"
    totals = "; ".join(f"{name} {headline(total)}" for name, total in run.totals_so_far.items())
    return f"{run.state}: {totals}" if totals else run.state
