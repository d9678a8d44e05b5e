"""What every kind of CSV table has in common."""

from collections.abc import Callable

from ncu_batch.formats.exports.cells import Columns
from ncu_batch.formats.exports.sheet import Sheet
from ncu_batch.model.errors import BadInput

Sheets = Callable[[str], Sheet]  # the sheet for a form


class Table:
    """The rows under one header. As it stands, it takes rows that hold no launches and passes over them."""

    ragged = False  # whether whole rows can be shorter than the header

    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self.width = len(columns)
        self.needed = self.width  # a row with fewer cells is broken
        self.last_value = -1  # the last column that enters a total

    def take(self, cells: list[str], text: str, line: int) -> bool:
        """Whether these cells, `needed` or more and split from `text`, are one of the table's rows."""
        return True

    def take_sequel(self, text: str, line: int) -> bool:
        """A short cut: whether this text is a row that could be taken without splitting all of it."""
        return False

    def take_many(self, lines: list[str], at: int, line: int) -> int:
        """A short cut: how many lines from `at`, which is line number `line`, were whole launches taken at once."""
        return 0

    def header_again(self) -> None:
        """The same header has come again: a new page, or a new run."""

    def finish(self, fragment: list[str] | None) -> bool:
        """Drop a last launch that is not whole, and say so. `fragment` is the row in which the file broke off."""
        return False

    def check_width(self, cells: list[str], line: int) -> None:
        if any(cell.strip() for cell in cells[self.width :]):
            raise shifted(line)


def shifted(line: int) -> BadInput:
    return BadInput(
        f"line {line} has more cells than its header, so its values are in the wrong columns. "
        "Put quotes around names and numbers that hold a comma, or export the file again."
    )


def names_a_kernel(name: str) -> bool:
    """False for the rules and totals that people add to a sheet."""
    return name.strip(" -:=").lower() not in ("", "total", "totals", "grand total")


def cell(cells: list[str], place: int | None) -> str:
    return cells[place] if place is not None and place < len(cells) else ""
