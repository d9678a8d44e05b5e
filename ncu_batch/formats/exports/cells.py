"""A line of CSV as cells, and a header's cells as column names."""

import csv
import re

DELIMITERS = ",;\t|"


def split(line: str, delimiter: str) -> list[str] | None:
    """The cells; None if a quote is left open."""
    quotes = line.count('"')
    if not quotes:
        return line.split(delimiter)
    # ncu quotes every cell, and may end a row with a delimiter. This is several times faster than `csv`.
    end = -2 if line[-1] == delimiter else -1
    if line[0] == '"' == line[end : end + 1 or None]:
        cells = line[1:end].split(f'"{delimiter}"')
        if quotes == 2 * len(cells):
            return cells
    if quotes % 2:
        return None
    try:
        return next(csv.reader([line.rstrip(" ")], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return None


class Columns:
    """Finds columns by name, whatever their order, case and spacing. `Name (unit)` and `Name [unit]` give a unit."""

    def __init__(self, cells: list[str]) -> None:
        self.titles: list[str] = []
        self.units: list[str | None] = []
        self._places: dict[str, int] = {}
        for place, cell in enumerate(cells):
            cell = cell.strip().lstrip("#").strip(" '\"")
            match = re.fullmatch(r"([^(\[]*)[(\[]([^()\[\]]*)[)\]]", cell)
            self.titles.append(match[1].strip() if match else cell)
            self.units.append(match[2] if match else None)
            self._places.setdefault(_key(self.titles[-1]), place)

    def __len__(self) -> int:
        return len(self.titles)

    def find(self, *names: str) -> int | None:
        """The place of the first of these names that is there."""
        return next((self._places[key] for key in map(_key, names) if key in self._places), None)

    def has(self, *names: str) -> bool:
        return all(self.find(name) is not None for name in names)


def _key(name: str) -> str:
    return re.sub(r"[\s_.*-]", "", name).lower()
