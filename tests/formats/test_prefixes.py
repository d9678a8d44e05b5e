"""Output in which a launcher or a logger put something before every line."""

import random

import pytest
from formats import forms

from ncu_batch.model.errors import BadInput

PREFIXES = {
    "srun --label": "{rank:2}: ",
    "mpirun --tag-output": "[1,{rank}]<stdout>:",
    "Open MPI 5": "[prterun-node-41@1,{rank}]<stdout>: ",
    "mpiexec -l": "[{rank}] ",
    "torchrun --tee": "[default{rank}]:",
    "pdsh": "{host}: ",
    "deepspeed": "10.0.0.1{rank:02}: ",
    "ray": "(RayTrainWorker pid=40{rank}) ",
    "docker compose": "{host}-1  | ",
    "kubectl": "[pod/job-{host}/main] 2025-06-11T16:02:{second:02}.{line:09}Z ",
    "mpirun --timestamp-output": "Wed Jun 11 16:02:{second:02} 2025[1,{rank}]<stdout>:",
}
OF_ONE_RANK = ["> ", "[16:02:{second:02}] ", "2025-06-11T16:02:19.{line:07}Z ", "{line:6}\t", "out.log:{line}:", "# "]
HOSTS = {0: "ash", 9: "birch", 10: "cedar"}


def mixed(texts, prefix, rng):
    waiting, lines = {rank: text.splitlines() for rank, text in texts.items()}, []
    while ranks := [rank for rank in waiting if waiting[rank]]:
        rank = rng.choice(ranks)
        before = prefix.format(rank=rank, host=HOSTS[rank], line=len(lines) + 1, second=len(lines) % 60)
        lines.append((before + waiting[rank].pop(0)).rstrip() + "\n")
    return "".join(lines)


def assert_reads(text, known):
    export = forms.read(text)
    assert (forms.count(export), forms.totals(export)) == (len(known), forms.sums(known))
    assert (export.gaps, export.warnings) == ((), ())
    assert set(export.launches["name"]) == {launch.name for launch in known}


@pytest.mark.parametrize("launcher", PREFIXES)
@pytest.mark.parametrize("form", forms.CSVS + forms.LOGS)
def test_ranks_whose_lines_are_mixed(form, launcher):
    known = {rank: forms.launches(rank, 4) for rank in HOSTS}
    texts = {rank: "==PROF== Connected to process 7\nstep 1\n" + form(each, "en") for rank, each in known.items()}
    assert_reads(mixed(texts, PREFIXES[launcher], random.Random(1)), [x for each in known.values() for x in each])


@pytest.mark.parametrize("prefix", OF_ONE_RANK)
@pytest.mark.parametrize("form", forms.CSVS + forms.LOGS)
def test_quotes_times_and_line_numbers(form, prefix):
    known = forms.launches(1, 5)
    assert_reads(mixed({0: form(known, "en")}, prefix, random.Random(1)), known)


@pytest.mark.parametrize("form", [forms.long_csv, forms.log_today])
def test_ranks_across_the_blocks_of_a_large_file(form, monkeypatch):
    monkeypatch.setattr("ncu_batch.formats.exports.source.BLOCK", 5000)
    known = {rank: forms.launches(rank, 60) for rank in HOSTS}
    text = mixed({rank: form(each) for rank, each in known.items()}, "{rank}: ", random.Random(1))
    assert_reads(text, [launch for each in known.values() for launch in each])


def test_a_rank_that_was_cut_off_loses_only_its_last_launch():
    known = forms.launches(1, 3)
    whole = forms.log_today(known)
    export = forms.read(mixed({0: whole[: whole.rindex("    gpu__time")], 9: whole}, "{rank}: ", random.Random(1)))
    assert (forms.totals(export), bool(export.gaps)) == (forms.sums(known + known[:2]), True)


def test_what_grep_left_of_several_files():
    export = forms.read("".join(f"{name}.log:    {forms.BYTES}   byte   5\n" for name in "aab"))
    assert (forms.count(export), forms.totals(export)) == (3, {forms.BYTES: 15})


def test_an_error_names_the_line_in_the_file():
    lines = mixed({0: forms.log_today(forms.launches(1, 2)), 9: "step\n" * 30}, "{rank}: ", random.Random(1)).split(
        "\n"
    )
    place = max(place for place, line in enumerate(lines) if forms.BYTES in line)
    lines[place] += "x"
    with pytest.raises(BadInput, match=f"line {place + 1}: "):
        forms.read("\n".join(lines))


def test_a_line_that_the_program_left_unfinished_is_no_prefix():
    known = forms.launches(1, 3)
    lines = forms.long_csv(known).splitlines(keepends=True)
    assert_reads("".join(["step 1", *lines[:3], "step 2", *lines[3:]]), known)
