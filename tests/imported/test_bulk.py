"""Launches that are read many at a time give just what they give row by row."""

import random

import pytest

from imported import forms
from imported.test_fuzz import WORDS
from ncu_batch.formats.exports.records import Records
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
def test_bulk_and_row_by_row_agree(form, monkeypatch):
    for module in ("ncu_long", "ncu_wide"):
        monkeypatch.setattr(f"ncu_batch.formats.exports.{module}.NOTICED", 5)
    in_bulk, take_many = [], Records.take_many

    def counted(*arguments):
        in_bulk.append(take_many(*arguments))
        return in_bulk[-1]

    for seed in range(400):
        rng = random.Random(seed)
        text = edited(form(forms.launches(seed, 30), rng.choice(["C", "en", "en", "de"])), rng)
        decimal = rng.choice([None, None, None, "point", "comma"])
        monkeypatch.setattr(Records, "take_many", lambda *_: 0)
        expected = outcome(text, decimal)
        monkeypatch.setattr(Records, "take_many", counted)
        assert outcome(text, decimal) == expected, seed
    assert sum(in_bulk) > 400 * len(text.splitlines()) / 3


def test_a_bad_value_among_many_is_named_by_its_line():
    lines = forms.long_csv(forms.launches(1, 3000)).splitlines(keepends=True)
    lines[-400] = lines[-400].rsplit('"', 2)[0] + '"lots"\n'
    with pytest.raises(BadInput, match=f"line {len(lines) - 399}: dram__bytes.sum is 'lots'"):
        forms.read("".join(lines))
