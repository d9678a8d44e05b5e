"""A table as aligned text, CSV, JSON or Markdown."""

import csv
import json
from collections.abc import Iterator
from typing import IO, Any

import pandas as pd

from ncu_batch.model.words import number, printable, shorten


class Figure(str):
    """Text that stands in a column of numbers, and is set as they are."""


def plain(value: Any) -> Any:
    """A cell as JSON and CSV want it: None where unknown, and a whole number as an int."""
    if isinstance(value, float):
        return None if value != value else int(value) if value.is_integer() else value
    if value is pd.NA:
        return None
    return plain(value.item()) if hasattr(value, "item") else value


def rows(table: pd.DataFrame) -> Iterator[list[Any]]:
    for start in range(0, len(table), 50_000):
        piece = table.iloc[start : start + 50_000]
        columns = [[plain(value) for value in column.tolist()] for _, column in piece.items()]
        yield from map(list, zip(*columns, strict=True))


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    names = [str(name) for name in table.columns]
    return [dict(zip(names, row, strict=True)) for row in rows(table)]


def write_table(table: pd.DataFrame, form: str, out: IO[str]) -> None:
    """Names are whole in the exports, and shortened only in `table`."""
    if form == "csv":
        writer = csv.writer(out, lineterminator="\n")
        writer.writerow(table.columns)
        writer.writerows([_inert(cell) for cell in row] for row in rows(table))
    elif form == "json":
        out.write(json.dumps(records(table)) + "\n")
    else:
        out.writelines(line + "\n" for line in (markdown(table) if form == "markdown" else aligned(table)))


def aligned(table: pd.DataFrame) -> list[str]:
    return in_columns(*_cells(table, shorten))


def in_columns(lines: list[list[str]], numeric: list[bool]) -> list[str]:
    """Cells padded to their column's width: the `numeric` ones flush right."""
    widths = [max(len(line[column]) for line in lines) for column in range(len(numeric))]
    return [
        "  ".join(
            cell.rjust(width) if right else cell.ljust(width)
            for cell, width, right in zip(line, widths, numeric, strict=True)
        ).rstrip()
        for line in lines
    ]


def markdown(table: pd.DataFrame) -> list[str]:
    escapes = str.maketrans({letter: "\\" + letter for letter in "\\`*_[]<>|&"})
    lines, numeric = _cells(table, lambda text: text.translate(escapes))
    lines.insert(1, ["---:" if right else "---" for right in numeric])
    return [f"| {' | '.join(line)} |" for line in lines]


def _cells(table: pd.DataFrame, text: Any) -> tuple[list[list[str]], list[bool]]:
    """The header and rows as text, and which columns hold numbers."""
    body = list(rows(table))
    numeric = [not any(_is_text(row[column]) for row in body) for column in range(table.shape[1])]

    def cell(value: Any, in_numbers: bool) -> str:
        if isinstance(value, str):
            return str(text(printable(value))) if _is_text(value) else value
        return "" if value is None and not in_numbers else str(value) if isinstance(value, bool) else number(value)

    header = [printable(str(name)) for name in table.columns]
    return [header, *([cell(*pair) for pair in zip(row, numeric, strict=True)] for row in body)], numeric


def _is_text(cell: Any) -> bool:
    return isinstance(cell, str) and not isinstance(cell, Figure)


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that begins like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
