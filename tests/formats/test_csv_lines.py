"""The short cuts for ncu's quoted rows give just what Python's `csv` module gives, row by row."""

import csv
import random

import pytest
from formats import forms
from importers.test_fuzz import WORDS

from ncu_batch.formats.exports import csv_lines, ncu_csv
from ncu_batch.formats.exports.table import split
from ncu_batch.model.errors import BadInput


def outcome(text, decimal):
    try:
        export = forms.read(text, decimal)
    except BadInput as error:
        return str(error).partition(":")[0].rstrip("0123456789")  # of two faults, either may be met first
    values = {counter: str(column.tolist()) for counter, column in export.values.items()}
    return export.launches.to_csv(), values, export.gaps, export.warnings, export.rounded


def edited(text, rng):
    lines = text.splitlines(keepends=True)
    for _ in range(rng.randrange(4)):
        at, other = rng.randrange(2, len(lines)), rng.randrange(2, len(lines))
        line, place = lines[at], rng.randrange(len(lines[at]))
        lines[at : at + 1] = rng.choice(
            [
                [],
                [line, line],
                [*lines[other : other + 8], line],
                [line[:place] + rng.choice(WORDS) + line[place + rng.randrange(2) :]],
                [line.replace('"byte"', '"Kbyte"').replace('"ns"', '"us"')],
                [line.rsplit('"', 2)[0] + rng.choice(['"n/a"\n', '"8,000"\n', '"1.50"\n', '"7",\n', '"1","2"\n'])],
                [line, line.replace("dram__bytes", "lts__t_bytes")],
            ]
        )
    return "".join(lines)


@pytest.mark.parametrize("form", [forms.long_csv, forms.wide_csv])
def test_the_short_cuts_and_the_csv_module_agree(form, monkeypatch):
    checked = []

    def by_csv_module(line, delimiter):
        checked.append(line)
        if line.count('"') % 2 or '"' not in line:
            return split(line, delimiter)
        line = line.removesuffix(delimiter) if line.endswith(f'"{delimiter}') else line.rstrip(" ")
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))

    for seed in range(150):
        rng = random.Random(seed)
        text = edited(form(forms.launches(seed, 30), rng.choice(["C", "en", "en", "de"])), rng)
        decimal = rng.choice([None, None, None, "point", "comma"])
        monkeypatch.setattr(csv_lines, "split", by_csv_module)
        monkeypatch.setattr(ncu_csv._Long, "take_next_metric", lambda *_: False)
        expected = outcome(text, decimal)
        monkeypatch.undo()
        assert outcome(text, decimal) == expected, seed
    assert len(checked) > 150 * len(text.splitlines()) / 3


def test_a_bad_value_among_many_is_named_by_its_line():
    lines = forms.long_csv(forms.launches(1, 3000)).splitlines(keepends=True)
    lines[-400] = lines[-400].rsplit('"', 2)[0] + '"lots"\n'
    with pytest.raises(BadInput, match=f"line {len(lines) - 399}: dram__bytes.sum is 'lots'"):
        forms.read("".join(lines))
