"""The ranges that torch puts around operators and autograd nodes.

They read `aten::mm, seq = 7, op_id = 31, sizes = [[8, 4], [4, 2]], input_op_ids = [(12,0), (30,0)]`.
"""

import json
import re
from typing import Any

import numpy as np
import pandas as pd

from ncu_batch.labels.timeline import Nest, Timeline, pick
from ncu_batch.model.launch import Indices, Mask

_ID, _SEQUENCE, _SIZES, _INPUTS = ", op_id = ", ", seq = ", ", sizes = ", ", input_op_ids = "
_NODE = "autograd::engine::evaluate_function: "
_REGION = "Torch-Compiled Region"


def is_operator_range(nvtx: pd.DataFrame) -> Mask:
    places, texts = pd.factorize(nvtx["text"])
    named = np.array([_ID in text for text in texts.tolist()], dtype=np.bool_)[places]
    return np.asarray(named & (nvtx["kind"] == "push").to_numpy())


class Operators:
    """Each array has an entry a range, and a range is known by its place in them."""

    def __init__(self, timeline: Timeline, ranges: pd.DataFrame) -> None:
        self._timeline = timeline
        starts, ends = timeline.moments(ranges, "start"), timeline.moments(ranges, "end")
        order = np.lexsort((-ends, starts))
        self.starts, self.ends = starts[order], ends[order]
        which, texts = pd.factorize(ranges["text"])
        self._which, self._texts = which[order], texts.tolist()
        self.nest = Nest(self.starts, self.ends)
        places, heads = pd.factorize(np.array([text[: text.index(_ID)] for text in self._texts], dtype=object))
        places = places[self._which]
        parts = [head.partition(_SEQUENCE) for head in heads.tolist()]
        self.sequence = np.array([int(part[2]) if part[2].isdigit() else -1 for part in parts], dtype=np.int64)[places]
        kinds, self._names = pd.factorize(np.array([part[0] for part in parts], dtype=object))
        self._kinds = kinds[places]

        self._is_node = self.named(f"{_NODE}.*")
        self.node = self.nest.enclosing(self._is_node)
        self.region = self.nest.enclosing(self.named(f"{_REGION}.*"))
        # An autograd function has a sequence number, which a label made with `record_function` lacks.
        is_operator = self.named(r"\w+::[\w:.]+") | self._is_node | (self.sequence >= 0)
        self.operator = self.nest.enclosing(is_operator & ~self.named("(?:.*: )?CompiledFunction(?:Backward)?"))

    def named(self, pattern: str) -> Mask:
        matches = [re.fullmatch(pattern, name) is not None for name in self._names.tolist()]
        return np.asarray(np.array(matches, dtype=np.bool_)[self._kinds])

    def names(self, places: Indices) -> Any:
        shown = [name.removeprefix(_NODE).replace(f"{_REGION}:", "compiled region") for name in self._names.tolist()]
        return pick(np.array(shown, dtype=object), pick(self._kinds, places), "")

    def sizes_text(self, place: int) -> str:
        return _sizes_in(self._text(place))

    def _text(self, place: int) -> str:
        return str(self._texts[self._which[place]])

    def shapes(self, places: Indices) -> Any:
        """Such as `[8, 4] [4, 2]`. Arguments that are no tensors are left out, and the end of a long list."""
        found, unique = pd.factorize(pick(self._which, places))
        texts = np.array([_sizes_in(self._texts[each]) if each >= 0 else "" for each in unique.tolist()], dtype=object)
        merged, texts = pd.factorize(texts)
        lists = (re.findall(r"\[[^\[\]]+\]", text) for text in texts.tolist())
        return np.array([" ".join(each[:8]) + " ..." * (len(each) > 8) for each in lists], dtype=object)[merged[found]]

    def identity(self, place: int) -> int:
        return int(self._text(place).partition(_ID)[2].partition(",")[0])

    def inputs(self, place: int) -> list[tuple[int, list[int]]]:
        """For each argument, the `identity` of the operator that made it, and its size."""
        makers = re.findall(r"\((\d+),", self._text(place).partition(_INPUTS)[2])
        sizes = parse_sizes(self.sizes_text(place))
        return list(zip(map(int, makers), sizes, strict=True)) if len(makers) == len(sizes) else []

    def origins(self, callers: Indices) -> Indices:
        """For each range inside an autograd node, the forward operator that made the node; else -1.

        `callers` has each range's start in the thread that called backward. Every thread numbers its own nodes.
        """
        timeline, parent = self._timeline, self.nest.parent
        in_node = pick(self._is_node, parent, False) & (self.sequence >= 0)
        backward, forward = np.flatnonzero(in_node), np.flatnonzero(~in_node & (self.sequence >= 0))
        if not len(backward):
            return np.full(len(parent), -1)

        def events(places: Indices, moments: Indices) -> pd.DataFrame:
            lanes = timeline.lanes(moments[places])
            table = {"time": moments[places] % timeline.length, "lane": lanes, "pid": timeline.pids[lanes]}
            return pd.DataFrame(table).assign(sequence=self.sequence[places], place=places).sort_values("time")

        # Operators that make no node show the next number, so the last one to show a number is the one that took it.
        nodes, makers = events(backward, callers), events(forward, self.starts)
        found = np.full(len(parent), -1)
        for scope in ("pid", "lane"):
            matched = pd.merge_asof(nodes, makers, on="time", by=[scope, "sequence"]).dropna(subset="place_y")
            found[parent[matched["place_x"].to_numpy(np.int64)]] = matched["place_y"].to_numpy(np.int64)

        # A parameter's gradient is accumulated straight after the node that computed it.
        known = np.flatnonzero(found >= 0)
        adding = np.flatnonzero(self.named(f"{_NODE}torch::autograd::AccumulateGrad"))
        found[adding] = pick(found[known], timeline.latest(self.starts[known], self.starts[adding]))
        return np.asarray(pick(found, self.node))


def _sizes_in(text: str) -> str:
    return text.partition(_SIZES)[2].partition(_INPUTS)[0]


def parse_sizes(text: str) -> list[list[int]]:
    try:
        return list(json.loads(text))
    except ValueError:
        return []
