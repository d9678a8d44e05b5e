"""Launches and their values, gathered a cell at a time into columns."""

import math
import re
import sys
from array import array
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pandas as pd

from ncu_batch.formats.exports.export import RANGE, Export
from ncu_batch.formats.exports.fields import Field
from ncu_batch.formats.exports.numbers import Convention, bare, is_missing, reads_two_ways, whole_number
from ncu_batch.model.errors import BadInput
from ncu_batch.model.launch import Floats, Indices, text_column

UNNAMED = "(unnamed)"
MOST_VALUES = 500_000_000
_UNKNOWN = array("d", [math.nan])


class Head(NamedTuple):
    """What a file says of a launch besides its values, as printed."""

    name: str
    process: str = ""
    device: str = ""
    stream: str = ""
    grid: str = ""
    block: str = ""
    capability: str = ""


class _Cell(NamedTuple):
    row: int
    field: Field
    text: str
    line: int
    times: int
    steady: bool


class Sheet:
    """The launches that a file holds in one form."""

    def __init__(self, form: str, convention: Convention) -> None:
        self.form = form
        self.convention = convention
        self.counts = array("q")
        self.warnings: dict[str, None] = {}
        self._heads: dict[Head, int] = {}
        self._head_of = array("q")
        self._columns: dict[str, array[float]] = {}
        self._rounded: set[str] = set()
        self._doubtful: list[_Cell] = []

    def __len__(self) -> int:
        return len(self.counts)

    def code(self, head: Head) -> int:
        """A small number for each different head."""
        if (code := self._heads.get(head)) is None:
            code = self._heads[Head(*map(sys.intern, head))] = len(self._heads)
        return code

    def add(self, code: int, count: int = 1) -> int:
        """A new row, which stands for `count` launches."""
        self._head_of.append(code)
        self.counts.append(count)
        return len(self.counts) - 1

    def drop_last(self) -> None:
        self._head_of.pop()
        self.counts.pop()
        self._doubtful = [cell for cell in self._doubtful if cell.row < len(self)]
        for column in self._columns.values():
            del column[len(self) :]

    def put(self, row: int, field: Field, text: str, line: int, times: int = 1, steady: bool = True) -> None:
        """A printed value. A summary's is the average of `times` launches, which are `steady` if all were equal."""
        scale = field.scale
        if scale and times == 1 and (value := self.convention.quickly(text, scale)) is not None:
            if scale > 1:
                self._rounded.add(field.counter)
            return self._store(row, field.counter, value, line)
        text = bare(text)
        if is_missing(text):
            return self._store(row, field.counter, math.nan, line)
        cell = _Cell(row, field, text, line, times, steady)
        if not reads_two_ways(text):
            if (number := self.convention.read(text)) is None:
                raise BadInput(
                    f"line {line}: {field.counter} is {text[:40]!r}, which is no count. "
                    "Correct it, or write n/a to have that launch counted as missing."
                )
        elif (number := self.convention.at_once(text, _is_whole(cell))) is None:
            self._store(row, field.counter, math.nan, line)
            return self._doubtful.append(cell)
        return self._convert(cell, number)

    def put_many(self, row: int, field: Field, texts: Sequence[str], lines: range) -> None:
        """`put` for the rows from `row` on."""
        column = self._columns.get(field.counter, array("d"))
        if field.scale == 1 and 0 < len(column) == row and (counts := self.convention.counts(texts)):
            column.extend(counts)
        else:
            for each, (text, line) in enumerate(zip(texts, lines, strict=True), row):
                self.put(each, field, text, line)

    def _convert(self, cell: _Cell, number: Decimal) -> None:
        field = cell.field
        if field.scale is None and number:
            fault = f"is in {field.unit[:20]!r}, which is no unit of ncu's" if field.unit else "has no unit"
            raise BadInput(
                f"line {cell.line}: {field.counter} {fault}, so {cell.text} could be of any size. "
                "Put the units back, or export again with `ncu --import REPORT --csv --print-units base`."
            )
        value = number * (field.scale or 1) * cell.times
        # An average has two decimals, so below 100 launches the nearest whole number is the exact total.
        blurred = cell.times >= 100 and not cell.steady
        if blurred or (field.scale or 1) > 1 or "e" in cell.text.lower() or value > 2**53:
            self._rounded.add(field.counter)
        self._store(cell.row, field.counter, float(round(value) if cell.times > 1 else value), cell.line)

    def _store(self, row: int, counter: str, value: float, line: int) -> None:
        if (column := self._columns.get(counter)) is None:
            column = self._columns[counter] = array("d")
        if row == len(column):
            column.append(value)
        elif row > len(column):
            self._check_size()
            column.extend(_UNKNOWN * (row - len(column)))
            column.append(value)
        elif math.isnan(column[row]):
            column[row] = value
        elif abs(column[row] - value) > 0.01 * value:  # several sections may print one counter, each rounding it
            raise BadInput(
                f"line {line}: one launch has two values of {counter}, {column[row]:.15g} and {value:.15g}. "
                "If the output of several runs or processes is mixed here, give each a file of its own."
            )

    def _check_size(self) -> None:
        if len(self) * len(self._columns) > MOST_VALUES:
            raise BadInput(f"it has more than {MOST_VALUES:,} values (launches times metrics), the limit. Split it.")

    def export(self) -> Export:
        for cell in self._doubtful:
            if (number := self.convention.at_last(cell.text, _is_whole(cell))) is None:
                point, comma = ("decimals", "thousands") if "." in cell.text else ("thousands", "decimals")
                raise BadInput(
                    f"line {cell.line}: {cell.field.counter} is {cell.text}, and nothing else in the file tells "
                    f"whether that mark sets off thousands or decimals. Add --decimal point (for {point}) or "
                    f"--decimal comma (for {comma})."
                )
            self._convert(cell, number)
        self._check_size()
        values = {counter: self._filled(column) for counter, column in self._columns.items()}
        heads, codes = list(self._heads), np.asarray(self._head_of, dtype=np.int64)
        capabilities = {_capability(heads[code].capability) for code in np.unique(codes).tolist()}
        return Export(
            form=self.form,
            launches=_launches(heads, codes, np.asarray(self.counts, dtype=np.int64)),
            values=values,
            rounded=frozenset(self._rounded),
            capability=capabilities.pop() if len(capabilities) == 1 else None,
            warnings=tuple(self.warnings),
        )

    def _filled(self, column: "array[float]") -> Floats:
        column.extend(_UNKNOWN * (len(self) - len(column)))
        return np.asarray(column, dtype=np.float64)


def _is_whole(cell: _Cell) -> bool:
    return cell.field.scale == 1 and cell.times == 1


def _capability(text: str) -> str | None:
    """A spreadsheet makes `9` or `9,0` of `9.0`."""
    match = re.fullmatch(r"(\d+)(?:[.,](\d)0*)?", text.strip())
    return f"{match[1]}.{match[2] or 0}" if match else None


def _launches(heads: list[Head], codes: Indices, counts: Indices) -> pd.DataFrame:
    def text(values: list[str]) -> pd.Categorical:
        return text_column(values, codes).remove_unused_categories()

    # Under range replay, ncu prints a result named `range` that has no grid.
    ranges = np.array([head.name.strip() in ("range", "cmdlist") and not head.grid for head in heads], dtype=np.bool_)
    names = text([RANGE if ranged else head.name.strip() for head, ranged in zip(heads, ranges, strict=True)])
    table = pd.DataFrame({"kernel": names, "name": names})
    if any(head.process for head in heads):
        table["process"] = text([f"pid {whole_number(head.process) or '?'}" for head in heads])
    for column in ("device", "stream"):
        numbers = [whole_number(getattr(head, column)) for head in heads]
        if None not in numbers:
            table[column] = np.array(numbers, dtype=np.int64)[codes]
    for column in ("grid", "block"):
        if any(sizes := ["x".join(re.findall(r"\d+", getattr(head, column))) for head in heads]):
            table[column] = text(sizes)
    counts = np.where(ranges[codes], 0, counts)
    return table if (counts == 1).all() else table.assign(count=counts)
