"""ncu's long CSV: a row a metric, also for summaries."""

from array import array

from ncu_batch.formats.exports.cells import Columns
from ncu_batch.formats.exports.fields import counter_of, field_of
from ncu_batch.formats.exports.ncu_launches import IDS_REPEAT, NOTICED, Launches, getter
from ncu_batch.formats.exports.numbers import whole_number
from ncu_batch.formats.exports.stencil import long_stencil
from ncu_batch.formats.exports.table import Sheets, cell, shifted
from ncu_batch.model.errors import BadInput


class Long(Launches):
    ragged = True

    def __init__(self, columns: Columns, sheets: Sheets) -> None:
        summary = not columns.has("Metric Value")
        super().__init__(columns, sheets, "ncu summary CSV" if summary else "ncu long CSV")
        self._label, self._unit = columns.find("Metric Name") or 0, columns.find("Metric Unit")
        self._section, self._rule = columns.find("Section Name"), columns.find("Rule Name")
        self._times = columns.find("Invocations") if summary else None
        self._least, self._most = columns.find("Minimum"), columns.find("Maximum")
        self.last_value = columns.find("Metric Value", "Average") or 0
        identity = [self._id, self._name, self._times, self._host, *self._head]
        self._identity = getter(*identity)
        self._key = getter(self._name, self._head[0], self._host)
        self.needed = max(self.needed, *(1 + (at or 0) for at in (*identity, self._label, self._unit, self.last_value)))
        self._current: object = None
        self._current_id = ""
        last_four = [self._section, self._label, self._unit, self.last_value]
        self._as_printed = self._id is not None and last_four == list(range(self.needed - 4, self.needed))
        self._fits = self._as_printed and self._id == 0 and not summary and self._head_width <= self.needed - 4
        self._opening = "\n"  # the text with which the current launch's rows begin; no row begins with a newline
        self._row = self._count = 0
        self._first_row = len(self._sheet)
        self._openers = array("q")  # a hash of each launch's first metric
        self._labels: list[str] = []
        self._earlier_labels: list[str] = []

    def header_again(self) -> None:
        self._current, self._opening = None, "\n"

    def _kin(self, cells: list[str]) -> int:
        return hash(self._key(cells))

    def take_many(self, lines: list[str], at: int, line: int) -> int:
        labels = self._labels
        if not (len(labels) == len(self._earlier_labels) and self._fits and labels and labels == self._earlier_labels):
            return 0
        if self._noticed < NOTICED and not all(map(counter_of, labels)):
            return 0
        first, cells = self._add_many(long_stencil(tuple(labels)), self.needed - 4, lines, at)
        if not cells:
            return 0
        step, end = 4 * len(labels), line + len(cells) // 4
        self._openers.extend(hash((section, labels[0])) for section in cells[::step])
        for place, label in enumerate(labels):
            units, texts = cells[4 * place + 2 :: step], cells[4 * place + 3 :: step]
            numbers = range(line + place, end, len(labels))
            fields = {unit: field for unit in set(units) if (field := field_of(label, unit))}
            if len(fields) == 1:
                self._sheet.put_many(first, fields[units[0]], texts, numbers)
            elif fields:
                for row, (unit, text, number) in enumerate(zip(units, texts, numbers, strict=True), first):
                    self._sheet.put(row, fields[unit], text, number)
        self._current, self._opening = None, "\n"
        return end - line

    def take_sequel(self, text: str, line: int) -> bool:
        # A launch's rows differ only in their last four cells, and the rest is most of the file.
        if not text.startswith(self._opening):
            return False
        parts = text[len(self._opening) :].split('"')
        if len(parts) != 9 or not parts[3] or len(parts[8]) > 1:
            return False
        self._labels.append(parts[3])
        if field := field_of(parts[3], parts[5]):
            self._sheet.put(self._row, field, parts[7], line)
        elif self._noticed < NOTICED:
            self._notice(parts[7])
        return True

    def take(self, cells: list[str], text: str, line: int) -> bool:
        label = cells[self._label]
        identity = self._identity(cells)
        # Without IDs, only the return of its first metric tells a launch from the one before.
        if identity != self._current or (self._id is None and self._labels[:1] == [label]):
            if not self._is_row(cells):
                if counter_of(label):
                    raise BadInput(
                        f"line {line} has a value of {counter_of(label)} but no launch ID or kernel name. "
                        "Fill them in on every row, or remove the row if it is a total of your own."
                    )
                return False
            if not label:
                return True
            self._enter(cells, line)
            self._current, self._opening = identity, "\n"
            if self._as_printed and len(cells) == self.needed:
                opening, *parts = text.rsplit('"', 8)
                self._opening = opening if opening and parts[::2] == cells[-4:] else "\n"
        if not label:
            return True  # a rule's advice
        self._labels.append(label)
        value = cells[self.last_value]
        field = field_of(label, None if self._unit is None else cells[self._unit])
        if len(cells) > self.needed:
            self.check_width(cells, line)
            if cell(cells, self._rule)[:1].isdigit():
                raise shifted(line)
        if field is None:
            if self._noticed < NOTICED:
                self._notice(value)
        elif self._times is None:
            self._sheet.put(self._row, field, value, line)
        else:
            steady = cell(cells, self._least) == cell(cells, self._most) == value
            self._sheet.put(self._row, field, value, line, self._count, steady)
        return True

    def _enter(self, cells: list[str], line: int) -> None:
        """Begin a launch, or return to one: a spreadsheet may have sorted the rows by metric."""
        count = 1 if self._times is None else whole_number(cells[self._times])
        if not count:
            raise BadInput(
                f"line {line}: Invocations is {cell(cells, self._times)[:40]!r}, not a count. ncu itself shuffles the "
                "columns of some summaries; export again with just `ncu --import REPORT --csv --page raw`."
            )
        code, self._current_id = self._code(cells), cell(cells, self._id)
        # IDs start over in every run, and ranks on several hosts may share a pid.
        key = hash((code, count) if self._id is None else (self._current_id, self._kin(cells)))
        opener = hash((cell(cells, self._section), cells[self._label]))
        row = self._rows.get(key)
        if row is None or self._openers[row - self._first_row] == opener:
            if row is not None and self._id is not None:
                self._sheet.warnings[IDS_REPEAT] = None
            row = self._rows[key] = self._sheet.add(code, count)
            self._openers.append(opener)
        if row != self._row or not self._labels:
            self._earlier_labels, self._labels = self._labels, []
        self._row, self._count = row, count

    def finish(self, fragment: list[str] | None) -> bool:
        labels, earlier = self._labels, self._earlier_labels
        if not labels or self._row != len(self._sheet) - 1:
            return False
        if earlier:
            partial = len(labels) < len(earlier) and labels == earlier[: len(labels)]
        else:
            # With no launch to compare it with, only the broken row's ID can tell.
            partial = fragment is not None and cell(fragment[:-1], self._id) == self._current_id
        if partial:
            self._sheet.drop_last()
        return partial
