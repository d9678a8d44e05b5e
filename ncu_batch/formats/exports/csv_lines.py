"""Finds CSV tables among other lines, joins rows that a terminal wrapped, and notes the rows that are broken."""

import re

from ncu_batch.formats.exports.launches import Forms
from ncu_batch.formats.exports.ncu_csv import ncu_table
from ncu_batch.formats.exports.nsys_stats import nsys_table
from ncu_batch.formats.exports.table import Header, Table, split

# ncu's header, which may be wrapped, and may follow a line that the program left unfinished.
NCU_HEADER = re.compile(
    r'^.*?("(?:ID","Process ID|Process ID","Process Name)"(?:\n*,\n*"\n*[A-Za-z][^"]{0,300}")*)', re.M
)
_HEADER_WORD = re.compile(r"kernel|name|process|time|duration|\(ns\)", re.I)
_QUOTED_ROW = re.compile(r'(?<=[^,])"\d+","\d+","')
_LONGEST_WRAPPED = 1 << 18


class CsvLines:
    def __init__(self, forms: Forms) -> None:
        self.table: Table | None = None
        self.delimiter = ","
        self.broken: list[int] = []  # the lines of rows that could not be read
        self.other_report = ""  # what the first table without kernels was
        self._forms, self._header, self._quoted, self._needed = forms, "", False, 0
        self._unfinished, self._start = "", 0  # a row that the next line may continue, and its first line
        self._last_row: list[str] = []

    def take_row(self, line: str, number: int) -> bool:
        """Reads the line if it is a whole row of the current table."""
        if self.table is None or len(cells := split(line, self.delimiter)) < self._needed:
            return False
        # Rows begin with a number, except where columns were moved.
        is_header = not cells[0][:1].isdigit() and any(c.strip() in ("Kernel Name", "Name", "Range") for c in cells)
        if is_header or line == self._header or (self._unfinished and self._quoted and line[0] != '"'):
            return False
        cells += [""] * (self.table.width - len(cells)) + [""]
        if not self.table.take(cells, number):
            return False
        if self._unfinished:
            self._give_up()
        self._last_row = cells
        return True

    def take_other(self, line: str, number: int) -> bool:
        """Reads a line that is no whole row. Returns True if it is a header or a piece of a row."""
        if self._take_header(line):
            return True
        if self.table is None:
            return False
        # Only quotes show that pieces belong together. Without them, digits could be joined that were apart.
        between_cells = self._quoted and self.delimiter in (self._unfinished[-1:], line[0])
        if 0 < len(self._unfinished) < _LONGEST_WRAPPED and (between_cells or self._unfinished.count('"') % 2):
            joined, self._unfinished = self._unfinished + line, ""
            self._unfinished = "" if self.take_row(joined, self._start) else joined
            return True
        self._give_up()
        if not line.startswith('"') and (row := _QUOTED_ROW.search(line)):
            line = line[row.start() :]  # the program left its own line unfinished
            if self.take_row(line, number):
                return True
        if self._begins_row(line):
            self._unfinished, self._start = line, number
        return bool(self._unfinished)

    def finish(self, last_line: str, number: int, cut_off: bool) -> tuple[bool, bool]:
        """Reads a last line that has no newline. Returns whether the file was cut, and whether it merely may be."""
        if self.table is None:
            self._take_header(last_line)
            return False, False
        self._needed = self._needed if self.table.ragged else self.table.width
        cells = split(last_line, self.delimiter)
        # Where compressed data broke off, a row that looks whole may not be.
        is_row = bool(last_line.strip()) and not cut_off and self.take_row(last_line, number)
        if last_line.strip() and not is_row and (cut_off or len(cells) < self._needed):
            # So little may be left of a row that only its first character gives it away.
            alike = re.fullmatch(r'".*' if self._quoted else rf"[\d.]+(?:\{self.delimiter}.*)?", last_line)
            if cut_off or (not self.take_other(last_line, number) and self._last_row and alike):
                self._unfinished += last_line
        fragment = self._unfinished and split(
            self._unfinished + '"' * (self._unfinished.count('"') % 2), self.delimiter
        )
        cut = (self.table is not None and self.table.finish(fragment or [])) or bool(self._unfinished)
        # Without quotes, a value that has lost its last digits looks like any other.
        ends_in_value = is_row and self.table.last_value == len(cells) - 1 and not last_line.rstrip().endswith('"')
        return cut, ends_in_value and not cut

    def _begins_row(self, line: str) -> bool:
        cells = split(line, self.delimiter)
        # Under `--print-details all`, ncu prints small tables of other columns amid the rows.
        pairs = zip(cells[:2], self._last_row if self.table and self.table.ragged else (), strict=False)
        if len(cells) >= self._needed or any(mine[:1].isdigit() != last[:1].isdigit() for mine, last in pairs):
            return False
        if self._quoted:
            return line.startswith('"') and '"' + self.delimiter in line
        return line[0].isdigit() and sum(map(bool, line.split(self.delimiter))) >= max(3, self._needed // 2)

    def _give_up(self) -> None:
        if self._unfinished:
            self.broken.append(self._start)
        self._unfinished = ""

    def _take_header(self, line: str) -> bool:
        """Makes the line's table the current one, if the line is a header."""
        if self.table and line == self._header:
            self.table.current = ()  # a new page, or a new run
            self._give_up()
            return True
        if not _HEADER_WORD.search(line):
            return False
        delimiter = max(",;\t|", key=line.count)
        header = Header(split(line.rstrip(f"{delimiter} ").removesuffix(f'{delimiter}""'), delimiter))
        if len(header.titles) < 2 or not (table := ncu_table(header, self._forms) or nsys_table(header, self._forms)):
            return False
        self._give_up()
        self.delimiter, self._header, self._last_row = delimiter, line, []
        if delimiter != ",":
            self._forms.numbers.usual_point = None
        if isinstance(table, str):
            self.table, self.other_report = None, self.other_report or table
        else:
            self.table, self._quoted = table, line.startswith('"') and line.count('"') >= 2 * table.width
            # A wrapped wide row would otherwise end early, and its rest pass for another row.
            self._needed = table.width if self._quoted and not table.ragged else table.needed
        return True
