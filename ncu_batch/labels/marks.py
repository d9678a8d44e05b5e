"""The marks that `inject.pytorch.labels` leaves in a trace, where they are described."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from ncu_batch.labels.timeline import Timeline, pick
from ncu_batch.model.launch import Indices, Mask

PREFIX = "ncu-batch|"
EXIT = "ncu-batch: exit"
_ONE_OPERATOR = 50  # more launch calls than this do not come from the last operator seen


class Marks:
    def __init__(self, timeline: Timeline, nvtx: pd.DataFrame) -> None:
        self._timeline = timeline
        marks = nvtx[nvtx["kind"] == "mark"]
        moments = timeline.moments(marks, "start")
        order = np.argsort(moments, kind="stable")
        places, texts = pd.factorize(marks["text"].to_numpy(object)[order])
        fields = [[*text.split("|", 2)[1:], ""] if text.startswith(PREFIX) else ["", ""] for text in texts.tolist()]
        kinds, names = pd.factorize(np.array([each[0] for each in fields], dtype=object))
        self._moments, self._kinds, self._names = moments[order], kinds[places], names.tolist()
        self._texts = np.array([each[1] for each in fields], dtype=object)[places]

    def has_labels(self) -> bool:
        """False for a program that ran without labels, though it may have marked its steps."""
        return bool(set(self._names) - {"", "step", "timed"})

    def of(self, *kinds: str) -> tuple[Indices, Any]:
        """The moments, sorted, and the texts of the marks of these kinds."""
        chosen = np.isin(self._kinds, [place for place, name in enumerate(self._names) if name in kinds])
        return self._moments[chosen], self._texts[chosen]

    def modules(self) -> dict[str, dict[str, Any]]:
        modules: dict[str, dict[str, Any]] = {}
        for text in self.of("module")[1].tolist():
            name, _, path = text.partition("|")
            modules[path] = {"class": name}
        for text in self.of("peak")[1].tolist():
            size, _, path = text.partition("|")
            if path in modules and size.isdigit():
                modules[path]["peak_bytes"] = max(int(size), modules[path].get("peak_bytes", 0))
        return modules

    def lines(self, moments: Indices) -> Any:
        events, texts = self.of("line")
        return pick(texts, self._timeline.next(events, moments), "")

    def steps(self, moments: Indices) -> Any:
        """Steps belong to a process, whichever of its threads launches."""
        timeline = self._timeline
        first_lanes = np.searchsorted(timeline.pids, timeline.pids)
        events, texts = self.of("step")
        events = timeline.moved(events, first_lanes[timeline.lanes(events)])
        order = np.argsort(events, kind="stable")
        events, texts, lanes = events[order], texts[order], timeline.lanes(events[order])
        for place in np.flatnonzero(texts == "reset"):
            texts[np.searchsorted(lanes, lanes[place]) : place + 1] = ""
        for place in np.flatnonzero(texts == "unfinished"):
            texts[max(place - 1, np.searchsorted(lanes, lanes[place])) : place + 1] = ""
        return pick(texts, timeline.latest(events, timeline.moved(moments, first_lanes[timeline.lanes(moments)])), "")

    def own_ranges(self) -> pd.DataFrame:
        """The ranges that the program pushed through torch, as rows of a trace's `nvtx`."""
        timeline = self._timeline
        starts, names = self.of("push")
        ends = timeline.moved(np.full(len(starts), timeline.length - 1), timeline.lanes(starts))
        moments = self.of("push", "pop")[0]
        opened: defaultdict[int, list[int]] = defaultdict(list)
        place, pushes = 0, [*starts.tolist(), -1]
        for moment in moments.tolist():
            stack = opened[moment // timeline.length]
            if moment == pushes[place]:
                stack.append(place)
                place += 1
            elif stack:
                ends[stack.pop()] = moment
        threads = timeline.threads[timeline.lanes(starts)]
        start, end = (each % timeline.length + timeline.origin for each in (starts, ends))
        return pd.DataFrame(
            {"pid": threads >> 32, "thread": threads & 0xFFFFFFFF, "start": start, "end": end, "text": names}
        ).assign(kind="push")


def after_the_last_label(launches: pd.DataFrame, nvtx: pd.DataFrame) -> Mask:
    """The launches of a labelled process that ended so suddenly that nsys lost the end of its NVTX events."""
    marks = nvtx[nvtx["kind"] == "mark"]
    lost = np.zeros(len(launches), dtype=np.bool_)
    for pid, texts in marks.groupby("pid")["text"]:
        seen = texts.unique().tolist()
        if EXIT not in seen and any(text.startswith(PREFIX) for text in seen):
            late = (launches["pid"] == pid) & (launches["issued"] > nvtx.loc[nvtx["pid"] == pid, "start"].max())
            if launches.loc[late, "issued"].nunique() > _ONE_OPERATOR:
                lost |= late.to_numpy()
    return lost
