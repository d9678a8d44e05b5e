"""ncu's wide CSV (`--page raw`): a row a launch."""

from ncu_batch.formats.exports.cells import Columns
from ncu_batch.formats.exports.fields import Field, counter_of, field_of
from ncu_batch.formats.exports.ncu_launches import IDS_REPEAT, NOTICED, Launches
from ncu_batch.formats.exports.stencil import Stencil
from ncu_batch.formats.exports.table import Sheets, cell
from ncu_batch.model.errors import BadInput


class Wide(Launches):
    def __init__(self, columns: Columns, sheets: Sheets) -> None:
        super().__init__(columns, sheets, "ncu wide CSV")
        self._places = [place for place, title in enumerate(columns.titles) if counter_of(title)]
        self._others = [place for place, title in enumerate(columns.titles) if "__" in title and "." in title]
        self._fields = self._with_units(columns.units)
        self.last_value = max(self._places, default=-1)
        self.needed = max(self.needed, self.last_value + 1)
        fits = self._id == 0 and self._head_width <= min(self._places, default=0)
        self._stencil = Stencil(self.width - self._head_width) if fits else None

    def _with_units(self, units: list[str | None]) -> list[tuple[int, Field]]:
        fields = ((place, field_of(self.columns.titles[place], units[place])) for place in self._places)
        return [(place, field) for place, field in fields if field]

    def take_many(self, lines: list[str], at: int, line: int) -> int:
        if self._stencil is None or self._noticed < NOTICED:
            return 0
        first, cells = self._add_many(self._stencil, self._head_width, lines, at)
        for place, field in self._fields if cells else ():
            texts = cells[place - self._head_width :: self.width - self._head_width]
            self._sheet.put_many(first, field, texts, range(line, line + len(texts)))
        return len(self._sheet) - first

    def take(self, cells: list[str], text: str, line: int) -> bool:
        if not self._is_row(cells):
            return self._take_units(cells, line)
        if len(cells) > self.width:
            self.check_width(cells, line)
        code = self._code(cells)
        row = self._sheet.add(code)
        if self._id is not None and self._rows.setdefault(hash((cells[self._id], code)), row) != row:
            self._sheet.warnings[IDS_REPEAT] = None
        for place, field in self._fields:
            self._sheet.put(row, field, cells[place], line)
        if self._noticed < NOTICED:
            for place in self._others:
                self._notice(cell(cells, place))
        return True

    def _take_units(self, cells: list[str], line: int) -> bool:
        """The row of units follows the header, and has no ID and no number."""
        if any(cells[place].strip()[:1].isdigit() for place in self._places):
            if cell(cells, self._name).strip() and cell(cells, self._head[0]).strip():
                raise BadInput(f"line {line} has a kernel and values but no launch ID. Fill it in, or remove the row.")
            return False
        if cell(cells, self._id).strip() or cell(cells, self._name).strip():
            return False
        if any(cells[place].strip() for place in self._places):
            self._fields = self._with_units([*cells])
        return True
