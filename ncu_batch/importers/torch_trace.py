"""Imports a trace of PyTorch's profiler, as `export_chrome_trace` and its TensorBoard handler write it."""

import re

import msgspec

from ncu_batch.formats.exports.cells import Field
from ncu_batch.formats.exports.launches import Export, FileLaunches, Launch
from ncu_batch.formats.exports.source import Options, Source, whole_text
from ncu_batch.metrics.counters import NCU_DURATION
from ncu_batch.model.errors import BadInput

_MICROSECONDS = Field(NCU_DURATION, "us", 1000)


class _Event(msgspec.Struct):
    cat: str | None = None
    ph: str | None = None
    name: str | None = None
    ts: float | str | None = None
    dur: float | str | None = None
    args: msgspec.Raw = msgspec.Raw(b"{}")  # differs from one category to the next


class _KernelArguments(msgspec.Struct):
    device: int | str = ""
    stream: int | str = ""
    correlation: int = 0
    grid: list[int] = []
    block: list[int] = []


class _Trace(msgspec.Struct, rename="camel"):
    trace_events: list[_Event]


def matches(source: Source) -> bool:
    marks = r'"(?:traceEvents|schemaVersion|deviceProperties|ph)"\s*:'
    return bool(re.match(r'\s*(?:\[\s*)?\{\s*"', source.head_text) and re.search(marks, source.head_text))


def read(source: Source, options: Options) -> Export:
    options.refuse_counters("a trace of PyTorch's profiler")
    try:
        trace = msgspec.json.decode(whole_text(source), type=_Trace | list[_Event])
        events = trace.trace_events if isinstance(trace, _Trace) else trace
        # Operators, API calls, copies and annotations have other categories. Old releases write `Kernel`.
        kernels = [
            (event, msgspec.json.decode(event.args, type=_KernelArguments, strict=False))
            for event in events
            if (event.cat or "").lower() == "kernel" and event.ph in ("X", None)
        ]
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadInput(f"this trace is cut off or damaged ({error}). Export it again.") from None
    if not kernels:
        raise BadInput("this trace holds no kernel launch. Profile with ProfilerActivity.CUDA among the activities.")
    launches = FileLaunches("point")["PyTorch trace"]
    # The order of the API calls is the order of launch, as in every other listing.
    for event, given in sorted(kernels, key=lambda kernel: kernel[1].correlation):
        if not event.name:
            raise BadInput(f"the kernel at time {event.ts} has no name. Export the trace again.")
        sizes = str(given.grid or ""), str(given.block or "")
        row = launches.add(Launch(event.name, "", str(given.device), str(given.stream), *sizes))
        launches.put(row, _MICROSECONDS, "" if event.dur is None else str(event.dur), 1)
    return launches.export()
