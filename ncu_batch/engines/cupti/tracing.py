"""Turns the records of all processes into a trace, with each launch's code and range."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ncu_batch.engines.cupti.attempt import CuptiPlan
from ncu_batch.engines.cupti.records import ProcessRecords
from ncu_batch.formats.nvtx import ID_BITS, thin_nvtx
from ncu_batch.formats.trace import Trace
from ncu_batch.model.launch import Indices, text_column

_TEXTS = ("kernel", "name", "code", "grid", "block", "call", "thread_name")


@dataclass(frozen=True, eq=False)
class Execution:
    trace: Trace  # its launches also have `code`, `range`, `call_number` and `row`
    origin: int  # the trace's zero, on the records' clock
    ranges: pd.DataFrame
    gaps: list[tuple[ProcessRecords, int]]  # where the trace does not match the calls: the process and the time


def read_execution(processes: Sequence[ProcessRecords], plan: CuptiPlan) -> Execution:
    tables, gaps = [], []
    values: list[dict[str, float | None]] = []
    for process in processes:
        table, times = _launches(process, plan.trace)
        places = decoded_ranges(process, np.bincount(process.launches["range"], minlength=1), values)
        tables.append(table.assign(range=places[table["range"].to_numpy()]))
        gaps += [(process, time) for time in times]
    launches = pd.concat([table.astype(dict.fromkeys(_TEXTS, object)) for table in tables] if tables[1:] else tables)
    launches = launches.sort_values("issued", kind="stable", ignore_index=True)
    origin = processes[0].began
    launches = launches.astype(dict.fromkeys(_TEXTS, "category")).assign(
        issued=launches["issued"] - origin,
        start=launches["start"] - origin,
        duration=_whole_numbers(launches["duration"] if plan.is_timed else launches["duration"] * np.nan),
        row=np.arange(len(launches)),
        context=0,
        footprint=0,
    )
    end = int(np.nanmax([0, *launches["issued"].iloc[-1:], (launches["start"] + launches["duration"]).max()]))
    regions = [(p.pid, each["time"] - origin, each["opens"]) for p in processes for each in p.events["region"]]
    cards = [card for process in processes for card in process.events["card"]]
    copies = np.concatenate([process.copies for process in processes])
    copies = copies[copies["start"] > 0]
    trace = Trace(
        launches=launches,
        markers=pd.DataFrame(regions, columns=["pid", "time", "opens"]).astype({"time": np.int64, "opens": bool}),
        nvtx=_nvtx(processes, launches, origin, end),
        cuda_pids=frozenset(process.pid for process in processes),
        unflushed_pids=frozenset(),
        own_contexts=False,
        end=end,
        card={key: card[key] for card in cards[:1] for key in ("multiprocessors", "clock_mhz")},
        copies=pd.DataFrame({"start": copies["start"] - origin, "duration": copies["end"] - copies["start"]}),
    )
    return Execution(trace, origin, pd.DataFrame(values, columns=list(plan.range_counters), dtype=np.float64), gaps)


def _whole_numbers(column: "pd.Series[Any]") -> "pd.Series[Any]":
    return column if column.isna().any() else column.astype(np.int64)


def decoded_ranges(process: ProcessRecords, listed: Indices, values: list[dict[str, float | None]]) -> Indices:
    """Appends the process's ranges to `values`, and returns the place there for each range id, or -1.

    A range counts only if every launch in it is on record: `listed` has their number for each id.
    """
    places = np.full(len(listed), -1, dtype=np.int64)
    for batch in process.events["ranges"]:
        for at, number in enumerate(batch["ids"]):
            if number < len(listed) and 0 < batch["launches"][at] == listed[number]:
                places[number] = len(values)
                values.append(dict(zip(batch["counters"], batch["values"][at], strict=True)))
                if "times" in batch:
                    values[-1]["opened"], values[-1]["closed"] = batch["times"][at]
    return places


def _launches(process: ProcessRecords, has_trace: bool) -> tuple[pd.DataFrame, list[int]]:
    """Returns a row for each launched kernel and each traced node of a graph, and the times of the gaps."""
    calls, trace, events = process.launches, process.trace, process.events
    call_of = _call_of(calls, trace)
    in_graph = (call_of >= 0) & (np.append(calls["graph"], 0)[call_of] > 0)
    nodes = np.flatnonzero(in_graph)
    nodes = nodes[np.lexsort((trace["start"][nodes], trace["node"][nodes]))]
    traced = np.full(len(calls), -1, dtype=np.int64)
    traced[call_of[(call_of >= 0) & ~in_graph]] = np.flatnonzero((call_of >= 0) & ~in_graph)
    singles = np.flatnonzero(calls["kernel"] > 0)

    kernels = [*events["kernel"]]
    call = np.concatenate([singles, call_of[nodes]])
    kernel = np.concatenate(
        [calls["kernel"][singles].astype(np.int64) - 1, _node_kernels(process, call_of, nodes, kernels)]
    )
    sizes = {key: np.concatenate([calls[key][singles], trace[key][nodes]]) for key in ("grid", "block")}
    ran = np.append(trace, np.zeros(1, trace.dtype))[np.concatenate([traced[singles], nodes])]
    made, has_time = calls[call], (ran["start"] > 0) & (ran["end"] >= ran["start"])
    names = {each["id"]: each["name"] for each in events["thread"]}
    threads, thread = np.unique(made["thread"], return_inverse=True)
    table = pd.DataFrame(
        {
            "kernel": text_column([each["kernel"] for each in kernels], kernel),
            "name": text_column([each["name"] for each in kernels], kernel),
            "code": text_column(["+".join(each["codes"]) for each in kernels], kernel),
            **{key: _sizes(values) for key, values in sizes.items()},
            "call": text_column(["cuLaunchKernel", "cuGraphLaunch"], (made["graph"] > 0).astype(np.int64)),
            "thread_name": text_column([names.get(each, "") for each in threads.tolist()], thread),
            "thread": made["thread"].astype(np.int64) & ID_BITS,
            "pid": process.pid,
            "device": made["device"].astype(np.int64),
            "stream": ran["stream"].astype(np.int64),
            "duration": np.where(has_time, ran["end"] - ran["start"], np.nan),
            "start": np.where(has_time, ran["start"], made["issued"]),
            "issued": made["issued"],
            "range": made["range"].astype(np.int64),
            "call_number": call,
        }
    )
    return table, _gaps(process, call_of, has_trace)


def _call_of(calls: Any, trace: Any) -> Indices:
    """Returns the call that launched each traced kernel, or -1. One library call may launch several under one id."""
    places = pd.DataFrame({"id": calls["correlation"], "call": np.arange(len(calls))})
    ran = pd.DataFrame({"id": trace["correlation"], "start": trace["start"], "node": trace["node"]})
    ran = ran.sort_values("start", kind="stable")
    ran["turn"] = ran.groupby("id").cumcount().where(ran["node"] == 0, 0)
    found = ran.reset_index().merge(places.assign(turn=places.groupby("id").cumcount()), "left", on=["id", "turn"])
    return found.sort_values("index")["call"].fillna(-1).to_numpy(np.int64)


def _node_kernels(process: ProcessRecords, call_of: Indices, nodes: Indices, kernels: list[Any]) -> Indices:
    """Appends to `kernels`, and returns each node's place there. The trace has only a node's name, so its code is
    that of every kernel of that name in its graph."""
    graphs = process.launches["graph"][call_of[nodes]].astype(np.int64)
    pairs, place = np.unique(graphs << 32 | process.trace["name"][nodes], return_inverse=True)
    first = len(kernels)
    for pair in pairs.tolist():
        graph, named = process.events["graph"][(pair >> 32) - 1], process.events["name"][pair & 0xFFFFFFFF]
        alike = [
            kernels[each - 1]["codes"] for each in graph["kernels"] if kernels[each - 1]["kernel"] == named["kernel"]
        ]
        kernels.append(named | {"codes": sorted({code for codes in alike for code in codes}) if all(alike) else []})
    return first + place.astype(np.int64)


def _gaps(process: ProcessRecords, call_of: Indices, has_trace: bool) -> list[int]:
    """Returns the times of graphs that lack nodes in the trace, and of traced kernels that no call launched."""
    calls, graphs = process.launches, process.events["graph"]
    # Only a whole trace can say that a graph whose nodes vary has all its nodes listed.
    varying = 0 if has_trace and not process.events["dropped"] else 1 << 30
    due = np.array([0, *(varying if graph["varies"] else graph["nodes"] for graph in graphs)])[calls["graph"]]
    short = np.bincount(call_of[call_of >= 0], minlength=len(calls)) < due
    unknown = (calls["kernel"] == 0) & (calls["graph"] == 0)
    last = calls["correlation"].max(initial=0)  # the library records no call once it has been told to finish
    strays = (call_of < 0) & ((process.trace["correlation"] < last) | (not process.events["finished"]))
    return [*calls["issued"][short | unknown].tolist(), *process.trace["start"][strays].tolist()]


def _sizes(sizes: Any) -> pd.Categorical:
    wide = sizes.astype(np.int64)
    places, distinct = pd.factorize(wide[:, 0] << 32 | wide[:, 1] << 16 | wide[:, 2])
    return text_column([f"{size >> 32}x{size >> 16 & 0xFFFF}x{size & 0xFFFF}" for size in distinct.tolist()], places)


def _nvtx(processes: Sequence[ProcessRecords], launches: pd.DataFrame, origin: int, end: int) -> pd.DataFrame:
    tables, texts = zip(*(process.nvtx(origin + end + 1) for process in processes), strict=True)
    events = pd.concat(tables, ignore_index=True)
    starts = events["start"] - origin
    events = events.assign(start=starts, end=np.maximum(events["end"] - origin, starts))
    return thin_nvtx(events, [text for own in texts for text in own], launches)
