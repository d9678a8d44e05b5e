"""Reads the tables of `nsys stats`: kernel summaries and traces. Its other reports are named and passed over."""

import os
import re
from array import array

from ncu_batch.formats.exports.cells import field_of, whole_number
from ncu_batch.formats.exports.launches import UNNAMED, FileLaunches, Launch, Launches
from ncu_batch.formats.exports.table import Header, Table, is_number, names_a_kernel
from ncu_batch.metrics.counters import NCU_DURATION
from ncu_batch.model.errors import BadInput

TRACE, SUMMARY = "nsys kernel trace", "nsys kernel summary"
# A title in the column format, where a forum may have left a single space between two titles.
TITLE = re.compile(r"(?:(?:Total|Num|Kernel|API|Queue|NVTX|Proj|Range) (?=[A-Z]))*\S+(?: \(\S+\))?")
_ANNOUNCEMENT = re.compile(r"Processing \[(?P<trace>.*)\] with \[.*?(?P<report>\w+)\.py(?P<options>.*?)\.\.\.")
_MEMORY = re.compile(r"\s*\[CUDA (?:mem|Unified Memory)", re.IGNORECASE)
_SHORTENED = "nsys shortened long names, so different kernels may be listed as one; `--format csv` keeps them whole"
_UNEVEN_TOTAL = (
    "a row called `total` is left out as a sum, though it has more launches than the other kernels together; "
    "if it is a kernel, rename it"
)
_DIFFERENT = "its reports of one trace differ in their number of launches; only the one with the most is counted"


class NsysReports:
    """The reports that `nsys stats` printed. Several may list the launches of one trace, which count once."""

    def __init__(self, forms: FileLaunches) -> None:
        self._forms, self._trace, self._report = forms, "", ""
        self._tables: list[_Kernels] = []

    def take_announcement(self, line: str) -> None:
        """Notes the trace and the report that the next table shows, if the line names them."""
        if "Processing [" in line and (match := _ANNOUNCEMENT.search(line)):
            self._trace, self._report = os.path.normpath(match["trace"]), match["report"] + match["options"]

    def table(self, header: Header, style: str) -> Table | str | None:
        """Returns the table that this header begins. For a report that has no kernels, returns what it is."""
        time = header.find("Total Time", "Duration", "Kernel Dur", "TAvg", "Total Proj Time", "Total")
        if min(time, header.find("Instances", "Num Calls", "Count", "Operations", "Start", "API Start", "Style")) < 0:
            return None
        if header.find("Range", "NVTX Range", "Style", "RangeId") >= 0:
            return "an NVTX range summary"
        named = header.has("Name") or header.has("Category", "Operation")
        is_summary = named and header.has("Total Time", "Instances") and not header.has("Source")
        is_trace = header.has("Duration", "GrdX", "Name") or header.has("Kernel Dur", "Kernel Name")
        if (is_summary or is_trace) and not re.match("mpi|open(?:mp|acc|gl)|vulkan|dx1|sys|um_|nvvideo", self._report):
            table = _Kernels(header, self._forms[f"{SUMMARY if is_summary else TRACE} {style}"])
            table.trace, table.kind = self._trace, (self._report, *header.titles)
            self._tables.append(table)
            return table
        if header.has("Operation"):
            return "a summary of memory copies"
        return "a summary of API calls" if header.has("Num Calls") else "another of nsys's reports"

    def drop_repeats(self) -> None:
        """Keeps one kind of report for each trace, and drops a table that is printed again."""
        traces: dict[str, dict[tuple[str, ...], dict[int, _Kernels]]] = {}
        named = {table.trace for table in self._tables} - {""}
        for table in self._tables:
            table.drop_own_total()
            if len(named) == 1:
                [table.trace] = named
            if traces.setdefault(table.trace, {}).setdefault(table.kind, {}).setdefault(table.digest, table) != table:
                table.drop()
        for kinds in traces.values():
            reports = [list(tables.values()) for tables in kinds.values()]
            sizes = [(sum(table.size() for table in tables), TRACE in tables[0].launches.form) for tables in reports]
            best = reports.pop(sizes.index(max(sizes)))
            if len({size for size, _ in sizes if size}) > 1:
                best[0].launches.warnings[_DIFFERENT] = None
            for table in (table for tables in reports for table in tables):
                table.drop()


class _Kernels(Table):
    def __init__(self, header: Header, launches: Launches) -> None:
        super().__init__(header)
        self.launches, self.trace, self.digest = launches, "", 0
        self.kind: tuple[str, ...] = ()
        self._rows, self._totals = array("q"), list[int]()  # all rows, and those that may be a person's total
        self._name = header.find("Kernel Name", "Name", "Operation")
        self._time = header.find("Total Time", "Duration", "Kernel Dur")
        self._times, self._category = header.find("Instances"), header.find("Category")
        self._process, self._stream, self._share = map(header.find, ("PID", "Strm", "Time"))
        self._device, self._average = header.find("DevId", "Device"), header.find("Avg", "Average", "Total Time")
        self._grid = [header.find(title) for title in ("GrdX", "GrdY", "GrdZ", "GridXYZ")]
        self._block = [header.find(title) for title in ("BlkX", "BlkY", "BlkZ", "BlockXYZ")]
        self._field = field_of(NCU_DURATION, header.units[self._time] or "ns")  # releases that name no unit print ns
        self.last_value = max(self._name, self._time, self._times)
        self.needed = 1 + max(self.last_value, self._category, *self._grid)
        self.has_empty_cells = max(self._grid) >= 0

    def take(self, cells: list[str], line: int) -> bool:
        name, time = cells[self._name], cells[self._time]
        count = 1 if self._times < 0 else whole_number(cells[self._times])
        # A kernel may be called `total`. A person's own total leaves cells empty, or is 100% of the time.
        is_total = not names_a_kernel(name) and self._times >= 0
        if is_total and not (count and cells[self._average].strip()):
            return False
        if not time.strip(" '=\"")[:1].isdigit():
            if count and is_number(cells[0]):
                raise BadInput(f"line {line}: the time is {time[:40]!r}, not a number. Correct it, or export again.")
            return False
        if not count:
            if not is_number(time):
                return False
            raise BadInput(f"line {line}: Instances is {cells[self._times][:40]!r}, not a count. Correct it.")
        self.check_width(cells, line)
        grid, block = (" ".join([cells[place] for place in places]).strip() for places in (self._grid, self._block))
        is_kernel = self._category < 0 or "KERNEL" in cells[self._category].upper()
        if is_kernel and not _MEMORY.match(name) and (grid or max(self._grid) < 0) and self._field:
            device = cells[self._device].rpartition("(")[2].strip(") ")  # as in `NVIDIA H200 (0)`
            launch = Launch(name.strip() or UNNAMED, cells[self._process], device, cells[self._stream], grid, block)
            row = self.launches.add(launch, count)
            self.launches.numbers.learn(cells[self._share])
            self.launches.put(row, self._field, time, line)
            self._rows.append(row)
            self.digest = hash((self.digest, *cells))
            if is_total and re.match(r"\s*(?:$|99|100|1\s*$)", cells[self._share]):
                self._totals.append(row)
            if name.rstrip().endswith("…"):
                self.launches.warnings[_SHORTENED] = None
        return True

    def size(self) -> int:
        return sum(self.launches.counts[row] for row in self._rows)

    def drop(self) -> None:
        for row in self._rows:
            self.launches.counts[row] = 0

    def drop_own_total(self) -> None:
        """Drops a row called `total` that has all of the time, and at least as many launches as the other rows."""
        for row in self._totals:
            if len(self._rows) > 1 and 2 * self.launches.counts[row] >= self.size():
                if 2 * self.launches.counts[row] > self.size():
                    self.launches.warnings[_UNEVEN_TOTAL] = None
                self.launches.counts[row] = 0
