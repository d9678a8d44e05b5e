"""The CSV of `nsys stats`: kernel summaries and traces, and the reports that only look like them."""

import re

from ncu_batch.formats.exports.cells import Columns
from ncu_batch.formats.exports.fields import field_of
from ncu_batch.formats.exports.numbers import whole_number
from ncu_batch.formats.exports.sheet import Head
from ncu_batch.formats.exports.table import Sheets, Table, cell, names_a_kernel
from ncu_batch.metrics.counters import NCU_DURATION
from ncu_batch.model.errors import BadInput

TRACE, SUMMARY = "nsys kernel trace CSV", "nsys kernel summary CSV"
_MEMORY = re.compile(r"\s*\[CUDA (?:mem|Unified Memory)", re.IGNORECASE)


class NoKernels(Table):
    """One of nsys's other reports. Its header ends the table before it."""

    def __init__(self, columns: Columns, what: str) -> None:
        super().__init__(columns)
        self.what = what
        self.needed = 1


def nsys_table(columns: Columns, sheets: Sheets) -> Table | None:
    """The table that this header begins, if it is one of nsys's."""
    timed = columns.find("Total Time", "Duration", "Kernel Dur", "TAvg", "Total Proj Time", "Total") is not None
    if (
        not timed
        or columns.find("Instances", "Num Calls", "Count", "Operations", "Start", "API Start", "Style") is None
    ):
        return None
    if columns.find("Range", "NVTX Range", "Style", "RangeId") is not None:
        return NoKernels(columns, "an NVTX range summary")
    if columns.has("Total Time", "Instances") and (columns.has("Name") or columns.has("Category", "Operation")):
        return _Kernels(columns, sheets, SUMMARY)
    if columns.has("Duration", "GrdX", "Name") or columns.has("Kernel Dur", "Kernel Name"):
        return _Kernels(columns, sheets, TRACE)
    if columns.has("Operation"):
        return NoKernels(columns, "a summary of memory copies")
    return NoKernels(columns, "a summary of API calls" if columns.has("Num Calls") else "another of nsys's reports")


class _Kernels(Table):
    def __init__(self, columns: Columns, sheets: Sheets, form: str) -> None:
        super().__init__(columns)
        self._sheet = sheets(form)
        self._name = columns.find("Kernel Name", "Name", "Operation") or 0
        self._time = columns.find("Total Time", "Duration", "Kernel Dur") or 0
        self._times, self._category = columns.find("Instances"), columns.find("Category")
        self._process, self._device = columns.find("PID"), columns.find("DevId", "Device")
        self._stream, self._share = columns.find("Strm"), columns.find("Time")
        self._grid, self._block = (
            [place for title in titles if (place := columns.find(title)) is not None]
            for titles in (("GrdX", "GrdY", "GrdZ", "GridXYZ"), ("BlkX", "BlkY", "BlkZ", "BlockXYZ"))
        )
        # Releases that name no unit print ns.
        self._field = field_of(NCU_DURATION, columns.units[self._time] or "ns")
        self.last_value = max(self._name, self._time, self._times or 0)
        self.needed = 1 + max(self.last_value, self._category or 0, *self._grid)

    def take(self, cells: list[str], text: str, line: int) -> bool:
        name, time = cells[self._name], cells[self._time]
        count = 1 if self._times is None else whole_number(cells[self._times])
        if not (names_a_kernel(name) and time.strip(" '=\"")[:1].isdigit()):
            if names_a_kernel(name) and cells[0][:1].isdigit():
                raise BadInput(f"line {line}: the time is {time[:40]!r}, not a number. Correct it, or export again.")
            return False
        if not count:
            raise BadInput(f"line {line}: Instances is {cell(cells, self._times)[:40]!r}, not a count. Correct it.")
        self.check_width(cells, line)
        grid, block = (" ".join([cell(cells, place) for place in places]) for places in (self._grid, self._block))
        other = self._category is not None and "KERNEL" not in cells[self._category].upper()
        if other or _MEMORY.match(name) or (self._grid and not grid.strip()):
            return True
        device = cell(cells, self._device).rpartition("(")[2].rstrip(")")  # as in `NVIDIA H200 (0)`
        head = Head(name, cell(cells, self._process), device, cell(cells, self._stream), grid, block)
        if self._share is not None:
            self._sheet.convention.notice(cell(cells, self._share))
        assert self._field is not None
        self._sheet.put(self._sheet.add(self._sheet.code(head), count), self._field, time, line)
        return True
