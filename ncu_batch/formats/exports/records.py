"""CSV tables among other lines: finds their headers, and mends or reports their broken rows."""

import re

from ncu_batch.formats.exports.cells import DELIMITERS, Columns, split
from ncu_batch.formats.exports.ncu_csv import ncu_table
from ncu_batch.formats.exports.nsys_csv import NoKernels, nsys_table
from ncu_batch.formats.exports.numbers import Convention
from ncu_batch.formats.exports.table import Sheets, Table

_HEADER_WORD = re.compile(r"kernel|name|process|time|duration|\(ns\)", re.I)
_NCU_HEADER = re.compile(r'"ID","Process ID"|"Process ID","Process Name"|"Domain","Range')
_QUOTED_ROW = re.compile(r'"\d+","\d+","')
_MOST_PIECES = 5000


class Records:
    def __init__(self, sheets: Sheets, convention: Convention) -> None:
        self.table: Table | None = None
        self.delimiter = ","
        self.broken: list[int] = []  # the lines of rows that could not be read
        self.look_alike: str | None = None
        self._sheets, self._convention = sheets, convention
        self._quoted = False
        self._needed = 0
        self._header = ""
        self._pieces: list[str] = []  # of a row or header that a terminal wrapped, or that has a line break in a cell
        self._in_header = False
        self._start = self._quotes = self._delimiters = 0
        self._last_row: list[str] = []

    def take_many(self, lines: list[str], at: int, number: int) -> int:
        """How many lines from `at` were taken at once, as whole launches of the current table."""
        if self.table is None or self._pieces or self.delimiter != ",":
            return 0
        return self.table.take_many(lines, at, number)

    def take_row(self, line: str, number: int) -> bool:
        """Whether the line is a whole row of the current table."""
        if self.table is None:
            return False
        if not self._pieces and self.table.take_sequel(line, number):
            return True
        if self._in_header or isinstance(self.table, NoKernels):
            return False
        cells = split(line, self.delimiter)
        if cells is None or len(cells) < self._needed or (self._pieces and self._quoted and line[0] != '"'):
            return False
        if line == self._header or self._is_header(cells) or not self.table.take(cells, line, number):
            return False
        if self._pieces:
            self._give_up()
        self._last_row = cells
        return True

    def take_other(self, line: str, number: int) -> bool:
        """Whether a line that is no whole row is a header, or a piece of a row."""
        if self._in_header:
            if self._joins(line, ",") and not _QUOTED_ROW.match(line):
                return self._hold(line, number)
            self._end_header()
            if self.take_row(line, number):
                return True
        if match := _NCU_HEADER.search(line):
            self._give_up()
            self._in_header = True
            return self._hold(line[match.start() :], number)
        if self._begin(line):
            return True
        if self.table is None or isinstance(self.table, NoKernels):
            return False
        if self._pieces:
            return self._go_on(line, number)
        # The program's output may have left its line unfinished.
        if (match := _QUOTED_ROW.search(line)) and match.start() and line[match.start() - 1] != ",":
            return self.take_row(line[match.start() :], number) or self._hold(line[match.start() :], number)
        if self._begins_row(line):
            return self._hold(line, number)
        return False

    def finish(self, last_line: str, number: int, broken: bool) -> tuple[bool, bool]:
        """Given a last line without a newline, or none: whether the file was cut, and whether it merely may be."""
        if broken and last_line and self.table is not None and not self._in_header:
            self._hold(last_line, number)  # where the stream broke off, a row that looks whole may not be
            last_line = ""
        last_is_row = self._take_last(last_line, number) if last_line.strip() else False
        cut = self._in_header and self.table is not None
        if self._in_header:
            self._end_header()
        if self.table is None:
            return False, False
        text = "".join(self._pieces)
        fragment = (split(text, self.delimiter) or split(text + '"', self.delimiter) or []) if text else None
        cut |= self.table.finish(fragment) or fragment is not None
        # Without quotes, a value that has lost its last digits looks like any other.
        at_risk = last_is_row and self.table.last_value == len(split(last_line, self.delimiter) or []) - 1
        return cut, at_risk and not cut and not last_line.rstrip().endswith('"')

    def _take_last(self, line: str, number: int) -> bool:
        if self.table is not None and not self.table.ragged:
            self._needed = self.table.width
        if self.take_row(line, number):
            return True
        if self._last_row and len(split(line, self.delimiter) or []) >= self._needed:
            return False
        # So little may be left of a row that only its first character gives it away.
        alike = line[0] == '"' if self._quoted else re.fullmatch(rf"[\d.]+(?:\{self.delimiter}.*)?", line)
        if not self.take_other(line, number) and self._last_row and alike:
            self._hold(line, number)
        return False

    def _is_header(self, cells: list[str]) -> bool:
        """Rows begin with a number, but for a few layouts that have to be looked at closely."""
        return not cells[0][:1].isdigit() and any(cell.strip() in ("Kernel Name", "Name", "Range") for cell in cells)

    def _begins_row(self, line: str) -> bool:
        whole = split(line, self.delimiter) or []
        if len(whole) >= self._needed:
            return False  # the table has passed it over
        # Under `--print-details all`, ncu prints small tables of other columns amid the rows.
        if self.table is not None and self.table.ragged and self._last_row:
            pairs = zip(whole[:2], self._last_row, strict=False)
            if any(mine[:1].isdigit() != theirs[:1].isdigit() for mine, theirs in pairs):
                return False
        if self._quoted:
            return line.startswith('"') and '"' + self.delimiter in line
        cells = line.split(self.delimiter)
        return cells[0][:1].isdigit() and sum(map(bool, cells)) >= max(3, self._needed // 2)

    def _hold(self, line: str, number: int) -> bool:
        if not self._pieces:
            self._start, self._quotes, self._delimiters = number, 0, 0
        self._pieces.append(line)
        self._quotes += line.count('"')
        self._delimiters += line.count(self.delimiter)
        return True

    def _joins(self, line: str, delimiter: str) -> bool:
        """Only quotes show that pieces belong together; without them, digits could be joined that were apart."""
        between_cells = self._pieces[-1].endswith(delimiter) or line.startswith(delimiter)
        quoted = self._quoted or self._in_header
        return len(self._pieces) < _MOST_PIECES and (self._quotes % 2 == 1 or (quoted and between_cells))

    def _go_on(self, line: str, number: int) -> bool:
        if not self._joins(line, self.delimiter):
            self._give_up()
            return self.take_other(line, number)
        self._hold(line, number)
        if self._quotes % 2 == 0 and self._delimiters >= self._needed - 1:
            pieces, self._pieces = self._pieces, []
            if not self.take_row("".join(pieces), self._start):
                self._pieces = pieces
        return True

    def _give_up(self) -> None:
        if self._pieces and not self._in_header:
            self.broken.append(self._start)
        self._pieces = []

    def _end_header(self) -> None:
        header = "".join(self._pieces)
        self._pieces, self._in_header = [], False
        if not self._begin(header) and self.table is not None:
            self.broken.append(self._start)

    def _begin(self, line: str) -> bool:
        """Whether the line is a header; if so, its table is now the current one."""
        if self.table is not None and line == self._header:
            self._give_up()
            self.table.header_again()
            return True
        if not _HEADER_WORD.search(line):
            return False
        delimiter = max(DELIMITERS, key=line.count)
        cells = split(line, delimiter) or []
        while cells and not cells[-1].strip():
            cells.pop()
        columns = Columns(cells)
        table = ncu_table(columns, self._sheets) or nsys_table(columns, self._sheets) if len(cells) > 1 else None
        if table is None:
            return False
        self._give_up()
        self.table, self.delimiter, self._header = table, delimiter, line
        self._quoted = line.startswith('"') and line.count('"') >= 2 * len(cells)
        # A wrapped wide row would otherwise end early, and its rest pass for another row.
        self._needed = table.width if self._quoted and not table.ragged else table.needed
        if delimiter != ",":
            self._convention.usual = None
        if isinstance(table, NoKernels):
            self.look_alike = self.look_alike or table.what
        return True
