"""Reads the tables of `nsys stats`: kernel summaries and traces. Its other reports are named and passed over."""

import re

from ncu_batch.formats.exports.fields import field_of
from ncu_batch.formats.exports.launches import Forms, Launch, Launches
from ncu_batch.formats.exports.numbers import whole_number
from ncu_batch.formats.exports.table import Header, Table, names_a_kernel
from ncu_batch.metrics.counters import NCU_DURATION
from ncu_batch.model.errors import BadInput

TRACE, SUMMARY = "nsys kernel trace CSV", "nsys kernel summary CSV"
_MEMORY = re.compile(r"\s*\[CUDA (?:mem|Unified Memory)", re.IGNORECASE)


def nsys_table(header: Header, forms: Forms) -> Table | str | None:
    """Returns the table that this header begins. For a report of nsys's that has no kernels, returns what it is."""
    time = header.find("Total Time", "Duration", "Kernel Dur", "TAvg", "Total Proj Time", "Total")
    if min(time, header.find("Instances", "Num Calls", "Count", "Operations", "Start", "API Start", "Style")) < 0:
        return None
    if header.find("Range", "NVTX Range", "Style", "RangeId") >= 0:
        return "an NVTX range summary"
    if header.has("Total Time", "Instances") and (header.has("Name") or header.has("Category", "Operation")):
        return _Kernels(header, forms[SUMMARY])
    if header.has("Duration", "GrdX", "Name") or header.has("Kernel Dur", "Kernel Name"):
        return _Kernels(header, forms[TRACE])
    if header.has("Operation"):
        return "a summary of memory copies"
    return "a summary of API calls" if header.has("Num Calls") else "another of nsys's reports"


class _Kernels(Table):
    def __init__(self, header: Header, launches: Launches) -> None:
        super().__init__(header)
        self._launches, self._device = launches, header.find("DevId", "Device")
        self._name = header.find("Kernel Name", "Name", "Operation")
        self._time = header.find("Total Time", "Duration", "Kernel Dur")
        self._times, self._category = header.find("Instances"), header.find("Category")
        self._process, self._stream, self._share = map(header.find, ("PID", "Strm", "Time"))
        self._grid = [header.find(title) for title in ("GrdX", "GrdY", "GrdZ", "GridXYZ")]
        self._block = [header.find(title) for title in ("BlkX", "BlkY", "BlkZ", "BlockXYZ")]
        self._field = field_of(NCU_DURATION, header.units[self._time] or "ns")  # releases that name no unit print ns
        self.last_value = max(self._name, self._time, self._times)
        self.needed = 1 + max(self.last_value, self._category, *self._grid)

    def take(self, cells: list[str], line: int) -> bool:
        name, time = cells[self._name], cells[self._time]
        if not (names_a_kernel(name) and time.strip(" '=\"")[:1].isdigit()):
            if names_a_kernel(name) and cells[0][:1].isdigit():
                raise BadInput(f"line {line}: the time is {time[:40]!r}, not a number. Correct it, or export again.")
            return False
        if not (count := 1 if self._times < 0 else whole_number(cells[self._times])):
            raise BadInput(f"line {line}: Instances is {cells[self._times][:40]!r}, not a count. Correct it.")
        self.check_width(cells, line)
        grid, block = (" ".join([cells[place] for place in places]).strip() for places in (self._grid, self._block))
        is_kernel = self._category < 0 or "KERNEL" in cells[self._category].upper()
        if is_kernel and not _MEMORY.match(name) and (grid or max(self._grid) < 0) and self._field:
            device = cells[self._device].rpartition("(")[2].rstrip(")")  # as in `NVIDIA H200 (0)`
            launch = Launch(name, cells[self._process], device, cells[self._stream], grid, block)
            self._launches.numbers.learn(cells[self._share])
            self._launches.put(self._launches.add(launch, count), self._field, time, line)
        return True
