"""The states of a sweep's runs in words, for progress, `status` and `--dry-run`."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from ncu_batch.model.words import counted, span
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


def estimate_text(known: list[float], unknown: list[str], gpus: int, budget: float | None) -> Iterator[str]:
    """Says how long the runs will take. `known` has seconds, and `unknown` the model of each run without them."""
    if left := [seconds for seconds in known if seconds]:
        wall = max(sum(left) / gpus, *left)
        text = f"Expected: about {span(wall)} on {counted(gpus, 'GPU')}, for {counted(len(left), 'run')}."
        yield f"{text} That is more than the budget of {span(budget)}." if budget and wall > budget else text
    if names := list(dict.fromkeys(unknown)):
        more = f" and {len(names) - 5:,} more" if names[5:] else ""
        yield (
            f"No estimate for {counted(len(unknown), 'run')} of {', '.join(names[:5])}{more}: no repeat has finished "
            "or listed its launches. Run the sweep with a short --budget, which keeps its work, and ask again."
        )
