"""The shape of a launch in CSV just as ncu prints it. Most of a large file fits one, and is read in bulk."""

from collections.abc import Iterator, Sequence
from functools import lru_cache


class Stencil:
    """Each of a launch's rows has the same opening, which begins with the ID, and then `width` quoted cells."""

    def __init__(self, width: int, labels: Sequence[str] = ()) -> None:
        """With `labels`, there is a row for each, whose second cell it is."""
        self.height, self._width, self._labels = len(labels) or 1, width, list(labels)
        inner = [","] * (width - 1)
        self._gaps = [[*[*inner, f"{end}\n"] * (self.height - 1), *inner, end] for end in ("", ",")]

    def launches(self, lines: list[str], at: int) -> Iterator[tuple[str, str, list[str]]]:
        """From `at` on, while they fit: each launch's ID, the rest of its opening, and all its other cells."""
        height, width, labels = self.height, self._width, self._labels
        for start in range(at, len(lines), height):
            opening = lines[start].rsplit('"', 2 * width)[0]
            number, _, head = opening.partition('","')
            rows = [row[len(opening) :] for row in lines[start : start + height] if row.startswith(opening)]
            if len(rows) < height or number[:1] != '"' or not number[1:].isdecimal():
                return
            pieces = "\n".join(rows).split('"')
            if pieces[2::2] not in self._gaps or (labels and pieces[3 :: 2 * width] != labels):
                return
            yield number[1:], head, pieces[1::2]


@lru_cache(maxsize=16)
def long_stencil(labels: tuple[str, ...]) -> Stencil:
    """A row ends in a section, a label, a unit and a value."""
    return Stencil(4, labels)
