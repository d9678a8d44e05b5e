"""The wall time and GPU time of `--timed-steps`, from the marks that `inject.pytorch.timer` describes."""

import numpy as np
import pandas as pd

from ncu_batch.labels.marks import PREFIX
from ncu_batch.model.details import Timing
from ncu_batch.model.launch import Floats

_TIMED = f"{PREFIX}timed|"


def timed_stretch(launches: pd.DataFrame, copies: pd.DataFrame, nvtx: pd.DataFrame) -> Timing | None:
    """Return the timed steps of the first process that has any. None if there are none, or a duration is unknown.

    The tables are as `formats.trace.Trace` has them, for the whole program. `copies` has `start` and `duration`, and
    may have `pid`.
    """
    marks = nvtx[nvtx["kind"] == "mark"]
    marks = marks[marks["text"].isin([text for text in marks["text"].unique() if text.startswith(_TIMED)])]
    for pid, own in marks.sort_values("start", kind="stable").groupby("pid", sort=False):
        if len(own) > 1:
            own_copies = copies[copies["pid"] == pid] if "pid" in copies else copies
            return _timing(launches[launches["pid"] == pid], own_copies, own)
    return None


def _timing(launches: pd.DataFrame, copies: pd.DataFrame, marks: pd.DataFrame) -> Timing | None:
    begin, last_mark = int(marks["start"].iloc[0]), int(marks["start"].iloc[-1])
    first_step = int(marks["text"].iloc[0].split("|")[2])
    steps, loader_seconds, loader_line = marks["text"].iloc[-1].removeprefix(_TIMED).split("|", 2)
    starts, ends = _intervals(launches[launches["issued"].between(begin, last_mark)])
    # If the program ended early, it did not wait for the GPU at the last mark, so the GPU may finish later.
    end = ends.max(initial=last_mark)
    copy_starts, copy_ends = _intervals(copies[copies["start"].between(begin, end)])
    all_starts, all_ends = np.append(starts, copy_starts), np.append(ends, copy_ends)
    if first_step or not len(starts) or np.isnan(all_ends).any():
        return None
    return Timing(
        source="timed steps",
        steps=int(steps),
        seconds=float(end - begin) / 1e9,
        busy_seconds=_covered(all_starts.clip(begin, end), all_ends.clip(begin, end)) / 1e9,
        launches=len(starts),
        loader_seconds=float(loader_seconds),
        loader_line=loader_line,
    )


def busy_nanoseconds(tables: list[pd.DataFrame], begin: float, end: float) -> float:
    """Return how long, between `begin` and `end`, any of these launches or copies ran."""
    starts, ends = np.concatenate([_intervals(table.dropna(subset="duration")) for table in tables], axis=1)
    return _covered(starts.clip(begin, end), ends.clip(begin, end))


def _intervals(table: pd.DataFrame) -> tuple[Floats, Floats]:
    starts = table["start"].to_numpy(np.float64)
    return starts, starts + table["duration"].to_numpy(np.float64)


def _covered(starts: Floats, ends: Floats) -> float:
    """Return the length of the union of the intervals."""
    order = np.argsort(starts)
    starts, reached = starts[order], np.maximum.accumulate(ends[order])
    return float((reached - np.maximum(starts, np.append(starts[0], reached[:-1]))).sum())
