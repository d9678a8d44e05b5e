"""Seeded properties: known launches, in every form and state, read back as they were."""

import bz2
import csv
import gzip
import lzma
import random

import pytest
from formats import forms
from formats.forms import CSVS, LOCALES, LOGS, count, launches, read, read_or_none, sums, totals

SEEDS = range(12)


def assert_reads_back(data, known):
    export = read(data)
    assert (count(export), totals(export), export.gaps) == (len(known), sums(known), ())
    # Wrapping between words loses a space.
    assert {name.replace(" ", "") for name in export.launches["name"]} == {each.name.replace(" ", "") for each in known}
    assert not export.rounded


@pytest.mark.parametrize("locale", LOCALES)
@pytest.mark.parametrize("form", CSVS + LOGS)
def test_every_form_in_every_locale(form, locale):
    for seed in SEEDS:
        known = launches(seed)
        assert_reads_back(form(known, locale), known)
        assert set(read(form(known, locale)).launches["process"]) == {f"pid {each.pid}" for each in known}


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("form", CSVS)
def test_saved_by_a_spreadsheet(form, delimiter):
    for seed in SEEDS:
        known, locale = launches(seed), random.Random(seed).choice(list(LOCALES))
        text = form(known, locale, delimiter=delimiter, quoting=csv.QUOTE_MINIMAL)
        assert_reads_back(text, known)
        assert_reads_back(forms.noisy(text, random.Random(seed)), known)


@pytest.mark.parametrize("spoil", [forms.noisy, forms.coloured, forms.collapsed, forms.wrapped_by_a_terminal])
@pytest.mark.parametrize("form", CSVS + LOGS)
def test_spoilt_text(form, spoil):
    for seed in SEEDS:
        known = launches(seed)
        assert_reads_back(spoil(form(known, "en"), random.Random(seed)), known)


@pytest.mark.parametrize("form", LOGS)
def test_logs_wrapped_between_words(form):
    for seed in SEEDS:
        known = launches(seed)
        assert_reads_back(forms.wrapped_by_a_mailer(form(known, "en"), random.Random(seed)), known)


@pytest.mark.parametrize("form", CSVS + LOGS)
def test_encodings_line_ends_and_compression(form):
    known = launches(1)
    for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"):
        for newline, pack in (("\r\n", bytes), ("\r", gzip.compress), ("\r\r\n", lzma.compress), ("\n", bz2.compress)):
            assert_reads_back(pack(form(known, "fr").replace("\n", newline).encode(encoding)), known)


@pytest.mark.parametrize("form", CSVS)
def test_a_header_repeated_anywhere_changes_nothing(form):
    known = launches(2, 4)
    header, *rows = form(known).splitlines(keepends=True)
    assert_reads_back("".join(header + row for row in rows), known)


@pytest.mark.parametrize("form", CSVS + LOGS)
def test_two_runs_in_one_file_add_up_though_their_ids_and_pids_are_equal(form):
    for size in (1, 5):
        known = launches(3, size)
        assert_reads_back(form(known) * 2, known * 2)


def test_rows_sorted_by_metric():
    known = launches(4, 6)
    header, *rows = forms.long_csv(known).splitlines(keepends=True)
    assert_reads_back(header + "".join(sorted(rows, key=lambda row: row.split('","')[-3])), known)


@pytest.mark.parametrize("form", [forms.long_csv, forms.wide_csv, forms.log_2020, forms.log_today, forms.log_raw])
def test_a_cut_anywhere_leaves_whole_launches_and_shows_unless_it_falls_between_two(form):
    known = launches(5, 3)
    text = form(known, "en")
    ends = [len(form(known[:size], "en").rstrip()) for size in (1, 2, 3)]
    for length in range(ends[0], len(text)):
        export = read(text[:length])
        assert totals(export) == sums(known[: count(export)]), text[:length]
        assert count(export) >= sum(end <= length for end in ends), text[:length]
        unread = text[ends[count(export) - 1] : length].strip()
        # Half a process line could be anybody's, and the raw page has no closing rule to miss.
        if len(unread) > len("[701] python3@127.0.0.1"):
            assert export.gaps, text[:length]


@pytest.mark.parametrize("pack", [gzip.compress, lzma.compress])
def test_a_compressed_file_that_was_cut_gives_its_whole_launches(pack):
    known = launches(6, 400)
    for form in (forms.long_csv, forms.log_today):
        data = pack(form(known).encode())
        export = read(data[: len(data) // 2])
        assert 0 < count(export) < 400
        assert export.gaps
        assert totals(export) == sums(known[: count(export)])


@pytest.mark.parametrize("form", [forms.long_csv, forms.wide_csv, forms.log_2020, forms.log_today])
def test_a_cut_in_the_first_launch_never_gives_a_wrong_value(form):
    known = launches(7, 1)
    text = form(known)
    for length in range(len(text)):
        if export := read_or_none(text[:length]):
            assert totals(export).items() <= sums(known).items(), text[:length]
