"""Reads the folder of records that the library wrote for one process. `inject/native/records.h` has the layouts.

A kill can cut any file short, so each is read up to its last whole record.
"""

import json
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.recfunctions import require_fields

from ncu_batch.model.errors import Error


def record_layout(wide: str, narrow: str = "", sizes: bool = False, *later: tuple[str, str]) -> np.dtype[np.void]:
    """Returns a C struct's layout: the named 64-bit fields, the 32-bit ones, a grid and a block, and `later`."""
    fields: list[tuple[Any, ...]] = [(name, "<i8") for name in wide.split()]
    fields += [(name, "<u4") for name in narrow.split()]
    fields += [("grid", "<u4", 3), ("block", "<u4", 3)] if sizes else []
    return np.dtype([*fields, *later], align=True)


_LAUNCH_FIELDS = ("issued", "correlation kernel graph range thread device", True)
_TRACE_FIELDS = ("start end node", "correlation name device stream", True)
_GRAPH_FIELDS = (("context", "<u4"), ("first_node", "<u4"), ("in_parts", "?"), ("whole", "u1"), ("trial", "?"))
# By file, in the order of the sizes in the library's `format` event
_LAYOUTS = {
    "nvtx": record_layout("time opened", "thread kind"),
    "nodes": record_layout("captured capture_began", "capture_thread kernel range context", True),
    "launches": record_layout(*_LAUNCH_FIELDS, *_GRAPH_FIELDS),
    "tallies": record_layout("issued count", "kernel graph range device"),
    "trace": record_layout(*_TRACE_FIELDS, ("context", "<u4")),
    "copies": record_layout("start end", "device"),
}
# A killed run keeps its records, so every version stays readable. The first had no `format` event.
_VERSION_2 = _LAYOUTS | {"copies": record_layout("start end")}
_VERSIONS = {
    1: _VERSION_2 | {"launches": record_layout(*_LAUNCH_FIELDS), "trace": record_layout(*_TRACE_FIELDS)},
    2: _VERSION_2,
    3: _LAYOUTS,
}
# The driver runs a copy inside a graph's conditional node as a kernel of its own, such as `memcpy128`.
_COPY_KERNEL = re.compile(r"mem(cpy|set)\d+\w*")
_NVTX_KINDS = ("mark", "push", "span")  # and last, the end of a range


def release_name(version: int) -> str:
    """Before CUDA 13, `cuptiGetVersion` gives a serial number and not the release."""
    return f"{version // 10000}.{version // 100 % 100}" if version >= 130000 else "12"


def kernels_of(graph: dict[str, Any]) -> list[int]:
    """Returns the ids of all kernels that a `graph` event's graph may run, also inside its conditional nodes."""
    return [*graph["kernels"], *graph.get("in_bodies", ())]


def read_processes(records: Path) -> list["ProcessRecords"]:
    """Returns the processes that used CUDA, in the order in which they began."""
    found = sorted((ProcessRecords(path) for path in records.glob("*-*")), key=lambda process: process.began)
    return [process for process in found if process.events["start"] or process.events["blind"]]


@dataclass(frozen=True, eq=False)
class ProcessRecords:
    folder: Path

    @property
    def pid(self) -> int:
        return int(self.folder.name.partition("-")[0])

    @property
    def began(self) -> int:
        return int(self.folder.name.partition("-")[2])

    def _bytes(self, name: str) -> bytes:
        with suppress(FileNotFoundError):
            return (self.folder / name).read_bytes()
        return b""

    @cached_property
    def _layouts(self) -> dict[str, np.dtype[np.void]]:
        if not self.events["format"]:
            return _VERSIONS[1]
        given = self.events["format"][0]
        layouts = _VERSIONS.get(given["version"], {})
        if given["sizes"] != [layout.itemsize for layout in layouts.values()]:
            raise Error(
                f"The records in {self.folder} are of version {given['version']}, which this ncu-batch cannot read. "
                "Use the release that wrote them. If NCU_BATCH_LIBRARY names another release's library, unset it."
            )
        return layouts

    def _array(self, name: str) -> Any:
        """Returns a file's records in today's layout. Fields that its version lacks are 0."""
        data, layout = self._bytes(name), self._layouts[name]
        stored = np.frombuffer(data, layout, len(data) // layout.itemsize)
        return stored if layout == _LAYOUTS[name] else require_fields(stored, _LAYOUTS[name])

    @cached_property
    def events(self) -> dict[str, list[dict[str, Any]]]:
        """By kind. Each has its `line` in the file."""
        events = defaultdict(list)
        with suppress(ValueError):  # nothing after a damaged line is trusted
            for number, line in enumerate(self._bytes("events").decode(errors="replace").split("\n")[:-1]):
                event = json.loads(line)
                events[event["event"]].append(event | {"line": number})
        return events

    @cached_property
    def launches(self) -> Any:
        """The calls that launched a kernel or a graph, as far as the events describe what they launched."""
        launches = self._described(self._array("launches"))
        last_nodes = launches["first_node"] + self.node_counts(launches) - 1
        return launches[np.logical_and.accumulate((launches["first_node"] == 0) | (last_nodes <= len(self.nodes)))]

    @cached_property
    def nodes(self) -> Any:
        """The kernels of graphs. A launch has `node_counts` of them, from its `first_node` on, which counts from 1."""
        nodes = self._array("nodes")
        return nodes[np.logical_and.accumulate((nodes["kernel"] > 0) & (nodes["kernel"] <= len(self.events["kernel"])))]

    def node_counts(self, launches: Any) -> Any:
        return np.array([0, *(graph["nodes"] for graph in self.events["graph"])], np.int64)[launches["graph"]]

    @cached_property
    def tallies(self) -> Any:
        """In place of `launches` for a whole job: how often a kernel or graph was launched in a range."""
        return self._described(self._array("tallies"))

    def _described(self, launches: Any) -> Any:
        described = (launches["kernel"] <= len(self.events["kernel"])) & (
            launches["graph"] <= len(self.events["graph"])
        )
        return launches[np.logical_and.accumulate(described & (launches["issued"] > 0))]

    @cached_property
    def _kernels_and_copy_kernels(self) -> tuple[Any, Any]:
        trace = self._array("trace")
        # An old libcupti goes on tracing while the library has stepped aside.
        edges = sorted(each["time"] for each in (*self.events["aside"], *self.events["back"]))
        is_aside = np.searchsorted(edges, trace["start"]) % 2 == 1
        is_kept = (trace["name"] < len(self.events["name"])) & ~is_aside
        own = {each["kernel"] for each in self.events["kernel"]}
        names = enumerate(each["kernel"] for each in self.events["name"])
        is_copy = np.isin(trace["name"], [at for at, name in names if name not in own and _COPY_KERNEL.fullmatch(name)])
        return trace[is_kept & ~is_copy], trace[is_kept & is_copy]

    @property
    def trace(self) -> Any:
        return self._kernels_and_copy_kernels[0]

    @cached_property
    def copies(self) -> Any:
        """Before version 3 they have no device, and are taken to be on that of the last launch."""
        copies = self._array("copies")
        if self._layouts["copies"] != _LAYOUTS["copies"] and len(self.launches):
            copies["device"] = self.launches["device"][-1]
        kernels = self._kernels_and_copy_kernels[1]
        by_kernels = np.zeros(len(kernels), copies.dtype)
        for field in ("start", "end", "device"):
            by_kernels[field] = kernels[field]
        return np.concatenate([copies, by_kernels])

    @property
    def region_times(self) -> list[int]:
        """When the process's window opened and closed, in turn."""
        return [event["time"] for event in self.events["region"]]

    @property
    def saved_until(self) -> float:
        """The time up to which all is on disk: infinite if the process launched nothing after it last saved."""
        saves = [each for each in self.events["saved"] if len(self.tallies) or each["launches"] <= len(self.launches)]
        last_save = saves[-1] if saves else {"line": -1, "time": 0}
        return last_save["time"] if any(e["line"] > last_save["line"] for e in self.events["working"]) else np.inf

    def nvtx(self, end: int) -> tuple[pd.DataFrame, list[bytes]]:
        """Returns the marks and ranges, and their texts. A range that was left open lasts until `end`."""
        records, texts = self._array("nvtx"), self._bytes("texts").split(b"\0")[:-1]
        is_end = records["kind"] >= len(_NVTX_KINDS)
        opened, closings = records[~is_end][: len(texts)], records[is_end]
        closings = closings[(closings["opened"] >= 0) & (closings["opened"] < len(opened))]
        ends = np.where(opened["kind"] == 0, opened["time"], end)
        ends[closings["opened"]] = closings["time"]
        kinds = pd.Categorical.from_codes(opened["kind"].astype(np.int8), pd.Index(_NVTX_KINDS))
        columns = {"pid": self.pid, "thread": opened["thread"], "start": opened["time"], "end": ends, "kind": kinds}
        return pd.DataFrame(columns), texts[: len(opened)]
