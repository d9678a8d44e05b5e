"""What ncu's long and wide CSVs share: the cells that say which launch a row belongs to."""

from collections.abc import Callable
from operator import itemgetter

from ncu_batch.formats.exports.cells import Columns
from ncu_batch.formats.exports.numbers import whole_number
from ncu_batch.formats.exports.sheet import UNNAMED, Head
from ncu_batch.formats.exports.stencil import Stencil
from ncu_batch.formats.exports.table import Sheets, Table, cell, names_a_kernel

NAMES = ("Kernel Name", "Demangled Name", "Function Name", "Kernel")
_HEAD = ("Process ID", "Device", "Stream", "Grid Size", "Block Size", "CC")
_CAPABILITY = ("device__attribute_compute_capability_major", "device__attribute_compute_capability_minor")
NOTICED = 2000  # values outside the totals that are searched for the file's decimal mark
IDS_REPEAT = "launch IDs repeat within one process, as when runs are joined or rows copied; every one is counted"


def getter(*places: int | None) -> Callable[[list[str]], object]:
    present = [place for place in places if place is not None]
    return itemgetter(*present) if present else lambda _: ()


class Launches(Table):
    def __init__(self, columns: Columns, sheets: Sheets, form: str) -> None:
        super().__init__(columns)
        self._sheet = sheets(form)
        self._id, self._name = columns.find("ID"), columns.find(*NAMES)
        self._program, self._host = columns.find("Process Name"), columns.find("Host Name")
        self._head = [columns.find(title) for title in _HEAD]
        self._rows: dict[int, int] = {}  # by a hash of the launch, since names are long and launches many
        self._capability = [columns.find(title) for title in _CAPABILITY]
        self._head_cells = getter(self._name, *self._head, *self._capability)
        self._codes: dict[int, int] = {}
        self._openings: dict[int, tuple[int, int]] = {}  # by a hash of a head's text: its code and its kin
        self._noticed = 0
        self.needed = 1 + max(place or 0 for place in (self._id, self._name, *self._head, *self._capability))
        self._head_width = max(self.needed, 1 + (self._host or 0), 1 + (self._program or 0))

    def _is_row(self, cells: list[str]) -> bool:
        """Titles, a spreadsheet's own totals and the program's output have no kernel, or no ID."""
        if self._id is None:
            return names_a_kernel(cell(cells, self._name))
        named = self._name is None or cells[self._name].strip() or cell(cells, self._program).strip()
        return bool(named) and (cells[self._id].isdecimal() or whole_number(cells[self._id]) is not None)

    def _code(self, cells: list[str]) -> int:
        key = hash(self._head_cells(cells))
        if (code := self._codes.get(key)) is None:
            head = Head(cell(cells, self._name) or UNNAMED, *[cell(cells, place) for place in self._head])
            if not head.capability:
                head = head._replace(capability=".".join(cell(cells, place) for place in self._capability))
            code = self._codes[key] = self._sheet.code(head)
        return code

    def _notice(self, text: str) -> None:
        self._noticed += 1
        self._sheet.convention.notice(text)

    def _kin(self, cells: list[str]) -> int:
        """Rows with one ID are one launch if this is equal too."""
        return self._code(cells)

    def _add_many(self, stencil: Stencil, head_width: int, lines: list[str], at: int) -> tuple[int, list[str]]:
        """Add the new launches that fit the stencil. Returns the first one's row, and the cells after their heads.

        The last is left to be read row by row, since it may have further rows.
        """
        codes: dict[int, int] = {}
        cells: list[str] = []
        others: list[str] = []
        for number, head, others in stencil.launches(lines, at):
            if (known := self._openings.get(hash(head))) is None:
                opening = [number, *head.removesuffix('",').split('","')]
                all_quoted = head.endswith('",') and head.count('"') == 2 * head_width - 3
                if not (all_quoted and len(opening) == head_width and self._is_row(opening)):
                    break
                known = self._openings[hash(head)] = self._code(opening), self._kin(opening)
            if (key := hash((number, known[1]))) in self._rows or key in codes:
                break
            codes[key] = known[0]
            cells += others
        first = len(self._sheet)
        for key, code in list(codes.items())[:-1]:
            self._rows[key] = self._sheet.add(code)
        return first, cells[: -len(others)]
