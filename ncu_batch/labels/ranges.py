"""The program's own NVTX ranges around each launch."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ncu_batch.labels.timeline import Timeline, pick
from ncu_batch.model.launch import Indices, Mask, text_column

_JOINT = " > "
# A `>` that stands alone in a name is doubled, so that a label splits back into exactly its names.
_ARROWS = re.compile(r"(?<![^ ])(>+)(?![^ ])")


def in_ranges(nvtx_column: "pd.Series[Any]", names: Sequence[str]) -> Mask:
    """Which launches lie in a range that has exactly one of these names."""
    wanted = set(names)
    places, labels = pd.factorize(nvtx_column)
    inside = np.array([not wanted.isdisjoint(_names(label)) for label in labels.tolist()], dtype=np.bool_)
    return np.asarray(pick(inside, places, False))


def range_names(nvtx_column: "pd.Series[Any]") -> list[str]:
    """The names of the ranges that hold a launch, in order of first launch."""
    labels = pd.factorize(nvtx_column)[1].tolist()
    return list(dict.fromkeys(name for label in labels for name in _names(label)))


def _names(label: str) -> list[str]:
    return [_ARROWS.sub(lambda arrows: arrows[0][1:], name) for name in label.split(_JOINT) if name]


def range_labels(timeline: Timeline, ranges: pd.DataFrame, moments: Indices, callers: Indices) -> pd.Categorical:
    """`callers` are the same moments in the threads that the launches were made for, as autograd makes them."""
    ranges = ranges[ranges["text"] != ""]
    labels = {"": 0}
    outer = _open_at(timeline, ranges, callers, labels)
    inner = np.zeros(len(moments), dtype=np.int64)
    handed = moments != callers
    inner[handed] = _open_at(timeline, ranges[ranges["kind"] == "push"], moments[handed], labels)
    texts = list(labels)
    places, pairs = pd.factorize(outer * len(texts) + inner)
    joined = [_JOINT.join(filter(None, (texts[each] for each in divmod(pair, len(texts))))) for pair in pairs.tolist()]
    return text_column(joined, places)


def _open_at(timeline: Timeline, ranges: pd.DataFrame, moments: Indices, labels: dict[str, int]) -> Indices:
    """Each moment's label, as its number in `labels`, which grows.

    Spans, and pushed ranges of different NVTX domains, may overlap without nesting, so this is a sweep.
    """
    starts, ends = timeline.moments(ranges, "start"), timeline.moments(ranges, "end")
    places, unique = pd.factorize(ranges["text"])
    names = [_ARROWS.sub(r">\1", name) for name in unique.tolist()]
    pushed, pids = (ranges["kind"] == "push").to_numpy(), ranges["pid"].to_numpy()
    spans = np.flatnonzero(~pushed)
    parts = [(starts[pushed], ends[pushed], places[pushed])]
    for lane in np.unique(timeline.lanes(moments)).tolist() if len(spans) else ():
        shared = spans[pids[spans] == timeline.pids[lane]]
        parts.append((timeline.moved(starts[shared], lane), timeline.moved(ends[shared], lane), places[shared]))
    starts, ends, places = map(np.concatenate, zip(*parts, strict=True))

    order = np.lexsort((-ends, starts))
    ordered = np.sort(moments)
    order = order[np.searchsorted(ordered, starts[order]) < np.searchsorted(ordered, ends[order])]
    edges = np.concatenate([starts[order], ends[order]])
    sequence = np.argsort(edges, kind="stable")
    named = [names[place] for place in places[order].tolist()]
    opened: dict[int, str] = {}
    states = []
    for edge in sequence.tolist():
        if edge < len(named):
            opened[edge] = named[edge]
        else:
            del opened[edge - len(named)]
        states.append(labels.setdefault(_JOINT.join(opened.values()), len(labels)))
    return np.asarray(pick(np.array(states, dtype=np.int64), timeline.latest(edges[sequence], moments), 0))
