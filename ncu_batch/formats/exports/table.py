"""The base class of the tables that profilers print: a header, and rows of cells."""

import csv
import re
import unicodedata

from ncu_batch.model.errors import BadInput

is_number = re.compile(r"\s*\d[\d.,'’\s]*%?").fullmatch


def split(line: str, delimiter: str) -> list[str]:
    """Splits a line of CSV into cells. Returns none if a quote is left open."""
    quotes = line.count('"')
    if not quotes:
        return line.split(delimiter)
    # ncu quotes every cell, and may end a row with a delimiter. This is several times faster than `csv`.
    inner = line.removesuffix(delimiter)
    if inner[0] == '"' == inner[-1] and quotes == 2 * len(cells := inner[1:-1].split(f'"{delimiter}"')):
        return cells
    try:
        return [] if quotes % 2 else next(csv.reader([line.rstrip(" ")], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return []


class Header:
    """Finds columns by name, whatever their order, case and spacing. `Name (unit)` and `Name [unit]` give a unit."""

    def __init__(self, cells: list[str]) -> None:
        cells = [unicodedata.normalize("NFKC", cell).strip().lstrip("#").strip(" '\"") for cell in cells]
        matches = [re.fullmatch(r"([^(\[]*)[(\[]([^()\[\]]*)[)\]]", cell) for cell in cells]
        self.titles = [match[1].strip() if match else cell for match, cell in zip(matches, cells, strict=True)]
        self.units = [match[2] if match else None for match in matches]
        self._keys = [_key(title) for title in self.titles]

    def find(self, *names: str) -> int:
        """Returns the place of the first of these names that is there, or -1: every row gets an empty last cell."""
        return next((self._keys.index(key) for key in map(_key, names) if key in self._keys), -1)

    def has(self, *names: str) -> bool:
        return all(self.find(name) >= 0 for name in names)


class Table:
    """The rows under one header."""

    needed = 0  # a row with fewer cells is broken
    last_value = -1  # the last column that enters a total
    current: tuple[str, ...] = ()  # identifies the launch that the next row may continue
    has_empty_cells = True  # if not, a row of the column format can be split at its spaces
    ragged = False  # whether whole rows can be shorter than the header

    def __init__(self, header: Header) -> None:
        self.width = len(header.titles)

    def take(self, cells: list[str], line: int) -> bool:
        """Reads a row, which is padded with empty cells. Returns False if it is not one of this table's."""
        raise NotImplementedError

    def take_next_metric(self, text: str, last_text: str, line: int) -> bool:
        """Reads a row without splitting all of it, if it repeats most of the row before. This is only for speed."""
        return False

    def finish(self, fragment: list[str]) -> bool:
        """Drops a last launch that is not whole, and says so. `fragment` is the row in which the file broke off."""
        return False

    def check_width(self, cells: list[str], line: int, shifted: bool = False) -> None:
        if shifted or "".join(cells[self.width :]).strip():
            raise BadInput(
                f"line {line} has more cells than its header, so its values are in the wrong columns. "
                "Put quotes around names and numbers that hold a comma, or export the file again."
            )


def names_a_kernel(name: str) -> bool:
    """False for the rules and totals that people add to a sheet."""
    return name.strip(" -:=").lower() not in ("", "total", "totals", "grand total")


def _key(name: str) -> str:
    return re.sub(r"[\s_.*-]", "", name).lower()
