"""Reads ncu's CSV: the long form with a row a metric (also for summaries), and the wide form with a row a launch."""

import sys
from operator import itemgetter

from ncu_batch.formats.exports.cells import field_of, whole_number
from ncu_batch.formats.exports.launches import LEARNING_ROWS, FileLaunches, Launches
from ncu_batch.formats.exports.table import Header, Table, names_a_kernel
from ncu_batch.metrics.counters import is_additive
from ncu_batch.model.errors import BadInput

_NAMES = ("Kernel Name", "Original Demangled Name", "Demangled Name", "Function Name", "Kernel")
_LAUNCH = ("Process ID", "Device", "Stream", "Grid Size", "Block Size", "CC")
_IDS_REPEAT = "launch IDs repeat within one process, as when runs are joined or rows copied; every one is counted"


def ncu_table(header: Header, forms: FileLaunches) -> Table | None:
    """Returns the table that this header begins, if it is one of ncu's."""
    named = header.find(*_NAMES) >= 0
    if header.has("Metric Name") and (named or header.has("ID")):
        if header.has("Metric Value") or header.has("Invocations", "Average"):
            return _Long(header, forms["ncu long CSV" if header.has("Metric Value") else "ncu summary CSV"])
    elif header.has("ID", "Process ID") or (named and (header.has("ID", "Duration") or "__" in "".join(header.titles))):
        return _Wide(header, forms["ncu wide CSV"])
    return None


class _NcuTable(Table):
    """Reads the cells that say which launch a row belongs to."""

    def __init__(self, header: Header, launches: Launches) -> None:
        super().__init__(header)
        self._launches, self._name = launches, header.find(*_NAMES)
        self._id, self._pid, self._program, self._host = map(
            header.find, ("ID", "Process ID", "Process Name", "Host Name")
        )
        capability = [header.find(f"device__attribute_compute_capability_{part}") for part in ("major", "minor")]
        self._places = [self._name, *map(header.find, _LAUNCH), *capability]
        self._launch_cells = itemgetter(*self._places)

    def _is_row(self, cells: list[str]) -> bool:
        """Titles, a spreadsheet's own totals and the program's output have no kernel, or no ID."""
        if self._id < 0:
            name = cells[self._name]
            return names_a_kernel(name) or bool(name.strip() and cells[self._pid].strip().isdecimal())
        named = self._name < 0 or cells[self._name].strip() or cells[self._program].strip()
        return bool(named) and (cells[self._id].isdecimal() or whole_number(cells[self._id]) is not None)


class _Wide(_NcuTable):
    def __init__(self, header: Header, launches: Launches) -> None:
        super().__init__(header, launches)
        self._titles, self._seen = header.titles, set[int]()
        self._set_units(header.units)
        self.last_value = max(self._fields, default=-1)
        self.needed = 1 + max(self._id, self.last_value, *self._places)

    def _set_units(self, units: list[str | None]) -> None:
        self._fields = {at: field for at, title in enumerate(self._titles) if (field := field_of(title, units[at]))}

    def take(self, cells: list[str], line: int) -> bool:
        if not self._is_row(cells):
            return self._take_units(cells, line)
        self.check_width(cells, line)
        row, key = self._launches.add(launch := self._launch_cells(cells)), hash((cells[self._id], launch))
        if self._id >= 0 and key in self._seen:
            self._launches.warnings[_IDS_REPEAT] = None
        self._seen.add(key)
        for place, field in self._fields.items():
            self._launches.put(row, field, cells[place], line)
        for title, cell in zip(self._titles, cells, strict=False) if row < LEARNING_ROWS else ():
            if "__" in title and "." in title:
                self._launches.numbers.learn(cell)
        return True

    def _take_units(self, cells: list[str], line: int) -> bool:
        """Reads the row of units, which follows the header and has no ID and no number."""
        values = [cells[place].strip() for place in self._fields]
        numeric = any(value[:1].isdigit() for value in values)
        if numeric and cells[self._name].strip() and cells[self._pid].strip():
            raise BadInput(f"line {line} has a kernel and values but no launch ID. Fill it in, or remove the row.")
        if numeric or cells[self._id].strip() or cells[self._name].strip():
            return False
        if any(values):
            self._set_units([*cells])
        return True


class _Long(_NcuTable):
    ragged = True

    def __init__(self, header: Header, launches: Launches) -> None:
        super().__init__(header, launches)
        self._section, self._label, self._unit = map(header.find, ("Section Name", "Metric Name", "Metric Unit"))
        self._rule, self._least, self._most = map(header.find, ("Rule Name", "Minimum", "Maximum"))
        self._times = -1 if header.has("Metric Value") else header.find("Invocations")
        self.last_value = header.find("Metric Value", "Average")
        # IDs start over in every run, and ranks on several hosts may share a pid.
        identity = (self._id, self._name, self._pid, self._host) if self._id >= 0 else (self._times, *self._places)
        self._identity = itemgetter(*identity)
        self.needed = 1 + max(self._label, self._unit, self.last_value, self._times, *identity, *self._places)
        self._rows: dict[int, tuple[int, str]] = {}  # by a hash of its identity: a launch's row and first metric
        in_order = (self._label, self._unit, self.last_value) == tuple(range(self.needed - 3, self.needed))
        self._as_printed = in_order and self._id >= 0 and self._times < 0 and self.width == self.needed
        self._row = self._newest = -1
        self._labels, self._earlier_labels = list[str](), list[str]()

    def take(self, cells: list[str], line: int) -> bool:
        label, value = cells[self._label], cells[self.last_value]
        field = field_of(label, cells[self._unit] if self._unit >= 0 else None)
        # Without IDs, only the return of its first metric tells a launch from the one before.
        if (identity := self._identity(cells)) != self.current or (self._id < 0 and self._labels[0] == label):
            if not self._is_row(cells):
                if field and is_additive(field.counter):
                    raise BadInput(
                        f"line {line} has a value of {field.counter} but no launch ID or kernel name. "
                        "Fill them in on every row, or remove the row if it is a total of your own."
                    )
                return False
            self.current = ()
            if label:
                self._enter(cells, identity, line)
        if not label:
            return True  # a rule's advice
        self._labels.append(label)
        if cells[self.needed] or len(cells) > self.width + 1:
            self.check_width(cells, line, shifted=cells[self._rule][:1].isdigit())
        if field and self._times < 0:
            self._launches.put(self._row, field, value, line)
        elif field and is_additive(field.counter):  # average rates and cycles give no total
            steady = cells[self._least] == cells[self._most] == value
            self._launches.put(self._row, field, value, line, self._launches.counts[self._row], steady)
        elif self._row < LEARNING_ROWS:
            self._launches.numbers.learn(value)
        return True

    def take_next_metric(self, text: str, last_text: str, line: int) -> bool:
        # A launch's rows differ only in their last three cells, and the rest is most of the file.
        parts = text.rsplit('"', 6)
        if parts[2::2] != [",", ",", ""] or not (self._as_printed and self.current and last_text.startswith(parts[0])):
            return False
        if last_text.count('"', len(parts[0])) != 6 or not (field := field_of(parts[1], parts[3])):
            return False
        self._labels.append(parts[1])
        self._launches.put(self._row, field, parts[5], line)
        return True

    def _enter(self, cells: list[str], identity: tuple[str, ...], line: int) -> None:
        """Begins a launch, or returns to one: a spreadsheet may have sorted the rows by metric."""
        if not (count := 1 if self._times < 0 else whole_number(cells[self._times])):
            raise BadInput(
                f"line {line}: Invocations is {cells[self._times][:40]!r}, not a count. ncu itself shuffles the "
                "columns of some summaries; export again with just `ncu --import REPORT --csv --page raw`."
            )
        self.current, key, metric = identity, hash(identity), sys.intern(cells[self._section] + cells[self._label])
        row, first_metric = self._rows.get(key, (-1, metric))
        if first_metric == metric:
            if row >= 0 and self._id >= 0:
                self._launches.warnings[_IDS_REPEAT] = None
            row = self._newest = self._launches.add(self._launch_cells(cells), count)
            self._rows[key] = row, metric
        if row != self._row:
            self._row, self._earlier_labels, self._labels = row, self._labels, []

    def finish(self, fragment: list[str]) -> bool:
        if not self._labels or self._row != self._newest:
            return False
        # With no launch to compare it with, only the broken row's ID can tell.
        cut = bool(fragment) and (self._id < 0 or fragment[:-1][self._id : self._id + 1] == [self.current[0]])
        return self._launches.drop_if_partial(self._row, self._labels, self._earlier_labels, cut)
