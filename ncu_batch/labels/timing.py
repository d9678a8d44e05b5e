"""The wall time and GPU time of `--timed-steps`, from the marks that `inject.pytorch.timer` describes."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ncu_batch.labels.marks import PREFIX
from ncu_batch.model.details import Timing
from ncu_batch.model.launch import Floats

_TIMED, _TRACED = f"{PREFIX}timed|", f"{PREFIX}traced|"


def timed_stretch(launches: pd.DataFrame, copies: pd.DataFrame, nvtx: pd.DataFrame) -> Timing | None:
    """Return the timed steps of the first process that has any. None if there are none, or a duration is unknown.

    The tables are as `formats.trace.Trace` has them, for the whole program. `copies` has `start` and `duration`, and
    may have `pid`.
    """
    marks = nvtx[nvtx["kind"] == "mark"]
    marks = marks[marks["text"].isin([text for text in marks["text"].unique() if text.startswith((_TIMED, _TRACED))])]
    for pid, own in marks.sort_values("start", kind="stable").groupby("pid", sort=False):
        is_timed = own["text"].astype(str).str.startswith(_TIMED)
        if is_timed.sum() > 1:
            own_copies = copies[copies["pid"] == pid] if "pid" in copies else copies
            return _timing(launches[launches["pid"] == pid], own_copies, own[is_timed], own[~is_timed])
    return None


def _timing(launches: pd.DataFrame, copies: pd.DataFrame, marks: pd.DataFrame, traced: pd.DataFrame) -> Timing | None:
    begin, last_mark = int(marks["start"].iloc[0]), int(marks["start"].iloc[-1])
    first_step = int(marks["text"].iloc[0].split("|")[2])
    steps, loader_seconds, loader_line = marks["text"].iloc[-1].removeprefix(_TIMED).split("|", 2)
    is_untraced = len(traced) and not (launches["issued"] > begin).any()
    borders = (int(traced["start"].iloc[0]), begin) if is_untraced else (begin, last_mark)
    if first_step or not (timing := _stretch(launches, copies, *borders, int(steps))):
        return None
    if is_untraced:
        scale = int(steps) / int(traced["text"].iloc[0].removeprefix(_TRACED))
        busy = (timing.busy_seconds or 0.0) * scale
        # A program that ended early did not wait for the GPU at the last mark.
        seconds = max((last_mark - begin) / 1e9, busy if scale < 1 else 0.0)
        timing = replace(
            timing, seconds=seconds, busy_seconds=min(busy, seconds), launches=round(timing.launches * scale)
        )
    return replace(timing, loader_seconds=float(loader_seconds), loader_line=loader_line)


def _stretch(launches: pd.DataFrame, copies: pd.DataFrame, begin: int, last: int, steps: int) -> Timing | None:
    """Return the timing of what one process launched between two moments. None if a duration is unknown."""
    starts, ends = _intervals(launches[launches["issued"].between(begin, last)])
    end = ends.max(initial=last)  # the GPU may finish later
    copy_starts, copy_ends = _intervals(copies[copies["start"].between(begin, end)])
    all_starts, all_ends = np.append(starts, copy_starts), np.append(ends, copy_ends)
    if not len(starts) or np.isnan(all_ends).any():
        return None
    busy = _covered(all_starts.clip(begin, end), all_ends.clip(begin, end))
    return Timing("timed steps", steps, float(end - begin) / 1e9, busy / 1e9, len(starts))


def busy_nanoseconds(tables: list[pd.DataFrame], begin: float, end: float) -> float:
    """Return how long, between `begin` and `end`, any row ran. Rows have a `start` and a `duration`."""
    return float(busy_until(tables, begin, np.array([end], np.float64))[0])


def busy_until(tables: list[pd.DataFrame], begin: float, moments: Floats) -> Floats:
    """Return `busy_nanoseconds` from `begin` to each of the moments."""
    intervals = np.concatenate([_intervals(table.dropna(subset="duration")) for table in tables], axis=1)
    starts, ends = _without_overlap(*intervals.clip(begin, moments.max()))
    at = np.searchsorted(ends[:-1], moments)  # the first interval that has not ended, or the last
    after_moment = ends[at] - moments.clip(starts[at], ends[at])
    busy: Floats = np.cumsum(ends - starts)[at] - after_moment
    return busy


def _intervals(table: pd.DataFrame) -> tuple[Floats, Floats]:
    starts = table["start"].to_numpy(np.float64)
    return starts, starts + table["duration"].to_numpy(np.float64)


def _covered(starts: Floats, ends: Floats) -> float:
    """Return the length of the union of the intervals."""
    starts, ends = _without_overlap(starts, ends)
    return float((ends - starts).sum())


def _without_overlap(starts: Floats, ends: Floats) -> tuple[Floats, Floats]:
    """Return the intervals in order, each without the part that earlier ones cover."""
    order = np.argsort(starts)
    starts, reached = starts[order], np.maximum.accumulate(ends[order])
    return np.maximum(starts, np.append(starts[0], reached[:-1])), reached
