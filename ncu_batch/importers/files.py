"""One file, handed to the reader that its first bytes call for."""

import io
import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd

from ncu_batch.formats.exports.export import RANGE, Export
from ncu_batch.formats.exports.text import CUT_OFF, read_text
from ncu_batch.formats.exports.unpack import Source, unpacked
from ncu_batch.formats.report import read_report
from ncu_batch.formats.report_format import MAGIC
from ncu_batch.formats.trace import read_trace
from ncu_batch.metrics.counters import NCU_DURATION, is_additive
from ncu_batch.model.errors import BadInput

STDIN = "-"
_SQLITE, _NSYS_REPORT = b"SQLite format 3\0", b"NVIDIA Tegra Profiler Report"
_COLUMNS = ["kernel", "name", "process", "device", "stream", "grid", "block", "duration"]
_UNREADABLE = {
    b"PK\x03\x04": "it is a zip archive or a workbook. Unpack it, or save the sheet as CSV.",
    b"\xd0\xcf\x11\xe0": "it is a workbook. Save the sheet as CSV.",
    b"\x28\xb5\x2f\xfd": "it is compressed with zstd. Pipe it in: zstd -dc FILE | ncu-batch sum -",
    b"\x1f\x8b": "it is compressed twice. Unpack it once.",
    b"\xfd7zXZ": "it is compressed twice. Unpack it once.",
    b"version https://git-lfs": "it is a Git LFS pointer. Fetch the file itself with `git lfs pull`.",
}


def title_of(path: str) -> str:
    return "stdin" if path == STDIN else path


def read_file(path: str, *, counters: bool, decimal: str | None, nsys: str | None = None) -> Export:
    """A file's launches, at least one. With `counters`, their values too, and a file without any is refused."""
    try:
        with ExitStack() as stack:
            source = unpacked(_open(path, stack))
            if source.head.startswith((_SQLITE, _NSYS_REPORT)):
                if counters:
                    raise _only_times(path)
                return _trace(source, path, nsys, Path(stack.enter_context(tempfile.TemporaryDirectory())))
            for magic, fault in _UNREADABLE.items():
                if source.head.startswith(magic):
                    raise BadInput(fault)
            if source.head[257:262] == b"ustar":
                raise BadInput("it is a tar archive. Unpack it, and give the files in it.")
            export = _report(source, counters) if source.head.startswith(MAGIC) else read_text(source, decimal)
            if counters and export.from_nsys:
                raise _only_times(path)
            return export
    except BadInput as error:
        message = str(error)
        raise BadInput(message if message.startswith(f"{path} ") else f"{title_of(path)}: {message}") from None


def _open(path: str, stack: ExitStack) -> object:
    if path == STDIN:
        if sys.stdin is None or sys.stdin.isatty():
            raise BadInput("nothing is piped in. Name a file, or use: ncu --csv PROGRAM | ncu-batch sum -")
        return sys.stdin.buffer
    if Path(path).is_dir():
        raise BadInput(f"it is a folder. Name the files in it; for a run of ncu-batch, use: ncu-batch report {path}")
    try:
        return stack.enter_context(open(path, "rb"))
    except OSError as error:
        raise BadInput(f"{error.strerror}. Check the path and its permissions.") from None


def _only_times(path: str) -> BadInput:
    return BadInput(f"this is nsys output, which has times but no counters. List it with: ncu-batch kernels {path}")


def _with_process(launches: pd.DataFrame) -> pd.DataFrame:
    process = launches["pid"].astype("category").cat.rename_categories(lambda pid: f"pid {pid}")
    return launches.assign(process=process)[_COLUMNS].reset_index(drop=True)


def _report(source: Source, counters: bool) -> Export:
    report = read_report(io.BufferedReader(source), is_additive if counters else NCU_DURATION.__eq__)
    cut = report.cut_off or source.broken
    launches, ranges = _with_process(report.launches), len(report.ranges)
    if ranges:
        durations = report.ranges.get(NCU_DURATION, np.nan)
        rows = pd.DataFrame({"kernel": RANGE, "name": RANGE, "duration": durations, "count": 0}, report.ranges.index)
        launches = pd.concat([launches.assign(count=1), rows], ignore_index=True) if len(launches) else rows
    if not len(launches):
        raise BadInput(
            "the report is cut off before its first launch. Copy it again, or profile again."
            if cut
            else "the report holds no launch: no kernels were profiled. Check ncu's filters (-k, -s, --nvtx-include)."
        )
    values = {
        counter: np.concatenate([table[counter].to_numpy(np.float64) for table in (report.launches, report.ranges)])
        for counter in report.metrics
    }
    return Export("ncu report", launches, values, capability=report.capability, mangled=True, gaps=(CUT_OFF,) * cut)


def _trace(source: Source, path: str, nsys: str | None, scratch: Path) -> Export:
    is_report = source.head.startswith(_NSYS_REPORT)
    file = Path(path)
    # SQLite and nsys both need a real file, and nsys goes by its ending.
    if path == STDIN or source.packed or not file.is_file() or (is_report and file.suffix != ".nsys-rep"):
        file = scratch / ("copy.nsys-rep" if is_report else "copy.sqlite")
        with file.open("wb") as copy:
            shutil.copyfileobj(source, copy)
    if is_report:
        from ncu_batch.engines.ncu.find import find_nsys
        from ncu_batch.engines.ncu.nsys import export

        export(find_nsys(nsys), file, scratch / "export.sqlite")
        file = scratch / "export.sqlite"
    trace = read_trace(file)
    if not len(trace.launches):
        raise BadInput("the trace holds no kernel launch. Check that the program uses the GPU, and trace with -t cuda.")
    # nsys says the same of every process that was traced in a profiler region, though its stop does flush.
    unflushed = bool(trace.unflushed_pids - set(trace.markers["pid"]))
    gaps = ("a process ended before nsys had all its launches",) * unflushed
    gaps += ("nsys failed half-way through its raw events",) * trace.damaged
    return Export("nsys trace", _with_process(trace.launches), mangled=True, gaps=gaps)
