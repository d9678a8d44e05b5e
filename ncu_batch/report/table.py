"""Writes a table as aligned text, CSV, JSON or Markdown."""

import csv
import json
from collections.abc import Callable, Iterator
from typing import IO, Any

import pandas as pd

from ncu_batch.model.words import number, printable, shorten


class Figure(str):
    """Text in a column of numbers. It is aligned to the right, as they are."""


def plain(value: Any) -> Any:
    """Returns a cell for JSON or CSV: None where unknown, and a whole number as an int."""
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
    """Writes a table in one of the formats. Only `table` shortens names."""
    if form == "csv":
        writer = csv.writer(out, lineterminator="\n")
        writer.writerow(table.columns)
        writer.writerows([_not_a_formula(cell) for cell in row] for row in rows(table))
    elif form == "json":
        out.write(json.dumps(records(table)) + "\n")
    else:
        out.writelines(line + "\n" for line in (markdown(table) if form == "markdown" else aligned(table)))


def aligned(table: pd.DataFrame) -> list[str]:
    return in_columns(*_cells(table, shorten))


def in_columns(lines: list[list[str]], numeric: list[bool]) -> list[str]:
    """Pads cells to their column's width. `numeric` columns are aligned to the right."""
    widths = [max(len(line[column]) for line in lines) for column in range(len(numeric))]
    layout = "  ".join(f"{{:{'>' if right else '<'}{width}}}" for right, width in zip(numeric, widths, strict=True))
    return [layout.format(*line).rstrip() for line in lines]


def markdown(table: pd.DataFrame) -> list[str]:
    escapes = str.maketrans({letter: "\\" + letter for letter in "\\`*_[]<>|&"})
    lines, numeric = _cells(table, lambda text: text.translate(escapes))
    lines.insert(1, ["---:" if right else "---" for right in numeric])
    return [f"| {' | '.join(line)} |" for line in lines]


def _cells(table: pd.DataFrame, text: Callable[[str], str]) -> tuple[list[list[str]], list[bool]]:
    """The header and rows as text, and which columns hold numbers."""
    body = list(rows(table))
    numeric = [not any(_is_text(row[column]) for row in body) for column in range(table.shape[1])]

    def cell(value: Any, in_numbers: bool) -> str:
        if isinstance(value, str | bool):
            return text(printable(value)) if _is_text(value) else str(value)
        return "" if value is None and not in_numbers else number(value)

    header = [printable(str(name)) for name in table.columns]
    return [header, *([cell(*pair) for pair in zip(row, numeric, strict=True)] for row in body)], numeric


def _is_text(cell: Any) -> bool:
    return isinstance(cell, str) and not isinstance(cell, Figure)


def _not_a_formula(cell: Any) -> Any:
    """Puts a quote before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
