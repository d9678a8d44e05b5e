"""`ncu-batch sum`, as a user meets it."""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import pytest
from formats import forms
from formats.forms import BYTES, HMMA, TIME, Launch

from ncu_batch.cli import main

RECORDINGS = Path(__file__).resolve().parents[1] / "recordings"
KNOWN = [
    Launch(name, 7, {BYTES: 2000, TIME: 10, HMMA: hmma}) for name, hmma in (("gemm", 100), ("relu", 0), ("gemm", 23))
]


@pytest.fixture
def total(tmp_path, capsys):
    """Runs `sum` on these texts or paths, and gives its exit status and its JSON, its text or its error."""

    def run(*files, flags=("--json",)):
        paths = [file if isinstance(file, Path) else tmp_path / f"file{place}" for place, file in enumerate(files)]
        for path, file in zip(paths, files, strict=True):
            if path is not file:
                path.write_bytes(file.encode() if isinstance(file, str) else file)
        status = main(["sum", *map(str, paths), *flags])
        out, err = capsys.readouterr()
        return status, err if not out else json.loads(out) if "--json" in flags else out

    return run


def long_csv(*cells, delimiter=","):
    rows = [("ID", "Kernel Name", "Metric Name", "Metric Unit", "Metric Value")]
    rows += [(place, "k", *cell) for place, cell in enumerate(cells)]
    return "".join(delimiter.join(f'"{cell}"' for cell in row) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("name", "metric", "value", "launches"),
    [
        ("ladder.ncu-rep", HMMA, 32_800, 12),
        ("ladder_kid.ncu-rep", HMMA, 6_600, 3),
        ("ladder_killed.ncu-rep", HMMA, 9_200, 6),
        ("handshake_killed.ncu-rep", HMMA, 2_000, 4),
        ("gpt_train_screen.ncu-rep.xz", HMMA, 88_598_596, 784),
        ("gpt_train_bf16.ncu-rep.xz", "tensor_flops", 3_250_820_481_024, 784),
        ("gemms.ncu-rep", "tensor_flops", 88_046_829_568, 9),
        ("gemms.ncu-rep", "tensor_int_ops", 17_179_869_184, 9),
        ("handshake_range.ncu-rep", "tensor_flops", 29_573_120, 0),
    ],
)
def test_recordings(total, name, metric, value, launches):
    status, out = total(RECORDINGS / name)
    assert (status, out["totals"][metric]["value"], out["launches"]) == (0, value, launches)


def test_types_that_nobody_collected_make_a_lower_bound_but_no_failure(total):
    status, out = total(RECORDINGS / "gpt_train_bf16.ncu-rep.xz")
    flops = out["totals"]["tensor_flops"]
    assert (status, flops["complete"], flops["not_collected"]) == (0, False, ["fp16", "tf32", "fp64", "fp8"])


def test_a_report_that_was_cut_gives_its_whole_launches(total):
    status, out = total((RECORDINGS / "ladder.ncu-rep").read_bytes()[:110_000])
    assert (status, out["launches"], out["totals"][HMMA]["value"]) == (3, 6, 9_200)
    assert "cut off" in out["warnings"][0]


def test_a_forum_post_from_2020(total):
    rule = f"{'-' * 70} {'-' * 15} {'-' * 30}"
    post = "\n".join(
        "volta_fp16_s884gemm_fp16_128x256_ldg8_f2f_nn, 2020-Jul-16 18:09:58, Context 7, Stream 166\n"
        f"Section: Command line profiler metrics\n{rule}\n{HMMA} inst {value}\n{rule}"
        for value in (159744, 319488, 451584, 319488)
    )
    status, out = total(post)
    assert (status, out["launches"], out["kernels"], out["totals"][HMMA]["value"]) == (0, 4, 1, 1_250_304)
    # Turing runs `volta_` kernels too, so the name proves no factor.
    assert "tensor_flops" not in out["totals"]
    assert "not FLOPs" in out["notes"][0]


def test_hmma_gives_flops_where_the_file_shows_a_volta(total):
    _, out = total(forms.log_today(KNOWN).replace("CC 9.0", "CC 7.0"))
    assert (out["totals"]["tensor_flops"]["value"], out["notes"]) == (123 * 512, [])


def test_the_lines_that_grep_left(total):
    status, out = total(f"    {HMMA}   inst   5\n" * 3)
    assert (status, out["launches"], out["totals"][HMMA]["value"]) == (0, 3, 15)
    assert "no kernel heading" in out["warnings"][0]


def test_stdin_may_be_compressed():
    data = gzip.compress(forms.wide_csv(KNOWN).encode())
    done = subprocess.run([sys.executable, "-m", "ncu_batch", "sum", "--json"], input=data, capture_output=True)
    assert (done.returncode, json.loads(done.stdout)["totals"][HMMA]["value"]) == (0, 123)


def test_selection_and_breakdown(total):
    text = forms.long_csv(KNOWN)
    _, out = total(text, flags=("--json", "--by", "kernel", "-m", HMMA))
    assert [(row["name"], row["launches"], row[HMMA]) for row in out["rows"]] == [("gemm", 2, 123), ("relu", 1, 0)]
    assert list(out["totals"]) == [HMMA]
    assert total(text, flags=("--json", "--exclude", "^ge"))[1]["totals"][BYTES]["value"] == 2000
    assert total(text, flags=("--json", "--kernel", "^ge"))[1]["totals"][BYTES]["value"] == 4000


def test_several_files_give_a_row_each_and_their_sum(total):
    files = forms.long_csv(KNOWN), forms.log_summary(KNOWN[:1])
    status, out = total(*files)
    assert [file["totals"][HMMA]["value"] for file in out["files"]] == [123, 100]
    assert (status, out["launches"], out["kernels"], out["totals"][HMMA]["value"]) == (0, 4, 2, 223)
    rows = total(*files, flags=("-m", HMMA))[1].splitlines()[1:4]
    assert [row.split()[1:] for row in rows] == [["3", "123"], ["1", "100"], ["4", "223"]]


def test_files_may_reach_a_metric_through_different_counters_or_not_at_all(total):
    halves = long_csv(("dram__bytes_read.sum", "byte", 5)) + '"0","k","dram__bytes_write.sum","byte","2"\n'
    _, out = total(halves, long_csv((BYTES, "byte", 30)))
    assert (out["totals"]["dram_bytes"]["value"], out["totals"]["dram_bytes"]["complete"]) == (37, True)
    status, out = total(halves, long_csv((HMMA, "inst", 1)))
    assert (status, out["totals"]["dram_bytes"]["value"], out["totals"]["dram_bytes"]["missing"]) == (3, 7, 1)


def test_units_scaled_row_by_row_are_converted_and_called_rounded(total):
    _, out = total(long_csv((BYTES, "Mbyte", "1.01"), (BYTES, "Kbyte", "197.38"), (BYTES, "byte", "512")))
    assert (out["totals"][BYTES]["value"], out["rounded"]) == (1_207_892, ["dram_bytes", BYTES])
    assert "rounded" in out["warnings"][0]


def test_duration_counts_once_beside_its_counter(total):
    _, out = total(long_csv((TIME, "us", "4.70")) + '"0","k","Duration","usecond","4.70"\n')
    assert (out["launches"], out["totals"][TIME]["value"]) == (1, 4700)


def test_a_summary_of_many_unequal_launches_is_rounded(total):
    _, out = total(forms.log_summary(KNOWN * 50))
    assert (out["launches"], out["totals"][HMMA]["value"], out["rounded"]) == (150, 6150, [HMMA])


@pytest.mark.parametrize("word", ["nan", "n/a", "(!) n/a", "-nan", "#N/A", ""])
def test_unknown_is_missing_and_never_zero(total, word):
    status, out = total(long_csv((HMMA, "inst", 5), (HMMA, "inst", word)))
    expected = {"value": 5, "unit": "inst", "complete": False, "measured": 1, "proven_zero": 0, "missing": 1}
    assert (status, out["totals"][HMMA]) == (3, expected)


def test_a_metric_that_the_chip_lacks_has_no_total(total):
    status, out = total(RECORDINGS / "logs" / "unknown_metric.log")
    assert (status, out["launches"], out["totals"]["sm__nothing.sum"]["value"]) == (3, 12, None)


@pytest.mark.parametrize(
    "before",
    ["==ERROR== LaunchFailed\n", '==PROF== Profiling "k" - 1: 0%\n' * 4, '==PROF== Profiling "k": 0%==ERROR== Oh\n'],
)
def test_good_launches_in_a_log_that_tells_of_more_are_a_lower_bound(total, before):
    status, out = total(before + forms.log_today(KNOWN))
    assert (status, out["totals"][HMMA]["value"], out["totals"][HMMA]["complete"]) == (3, 123, False)


def test_the_other_tables_that_ncu_prints_are_no_launches_and_no_damage(total):
    numa = '"GPU ID","GPU Name","CPU Affinity"\n"0","Quadro P620","0-15"\n'
    advice = f"  -------\n  Metric Name  Value  Guidance\n  -------\n  {BYTES}  7.000000  Reduce it\n"
    spreadsheet_total = '"Total"' + ',""' * 11 + ',"6153"\n'
    for text in (
        forms.long_csv(KNOWN) + numa,
        forms.long_csv(KNOWN) + spreadsheet_total,
        forms.log_today(KNOWN) + advice,
    ):
        status, out = total(text)
        assert (status, out["launches"], out["totals"][BYTES]["value"]) == (0, 3, 6000)


def test_a_broken_row_amid_good_ones_is_reported(total):
    lines = forms.wide_csv(KNOWN).splitlines(keepends=True)
    lines[3] = lines[3][:30] + "\n"
    status, out = total("".join(lines))
    assert (status, out["launches"]) == (3, 2)
    assert "line 4" in out["warnings"][0]


@pytest.mark.parametrize(
    ("cells", "delimiter", "value"),
    [
        ([("byte", "1.234"), ("byte", "2.000")], ",", 3234),
        ([("byte", "2,000")], ",", 2000),
        ([("Kbyte", "1.234")], ",", 1234),
        ([("Kbyte", "1,234"), ("Kbyte", "0,5")], ";", 1734),
        ([("Kbyte", "1,234"), ("Kbyte", "0.5")], ",", 1_234_500),
        ([("byte", "1,23,456"), ("byte", "1.5E+10")], ",", 15_000_123_456),
    ],
)
def test_the_rest_of_the_file_settles_a_number_that_reads_two_ways(total, cells, delimiter, value):
    _, out = total(long_csv(*((BYTES, *cell) for cell in cells), delimiter=delimiter))
    assert out["totals"][BYTES]["value"] == value


def test_a_truly_ambiguous_number_names_the_flag_that_settles_it(total):
    text = long_csv((BYTES, "Kbyte", "1,234"), delimiter=";")
    status, error = total(text)
    assert status == 2
    assert all(words in error for words in ("line 2", "1,234", "--decimal comma (for decimals)"))
    settled = [total(text, flags=("--json", "--decimal", mark))[1] for mark in ("comma", "point")]
    assert [out["totals"][BYTES]["value"] for out in settled] == [1234, 1_234_000]


REFUSALS = {
    "NVreg_RestrictProfilingToAdminUsers": "==ERROR== ERR_NVGPUCTRPERM - The user does not have permission\n",
    "no kernels were profiled": RECORDINGS / "logs" / "no_match.log",
    "Give that file instead": RECORDINGS / "logs" / "ladder.log",
    "cut off after ncu began 2": '==PROF== Profiling "k" - 0: 0%....50%....100% - 1 pass\n' * 2,
    "ncu-batch kernels": RECORDINGS / "ladder.sqlite",
    "is a folder": RECORDINGS,
    "No such file": RECORDINGS / "absent",
    "is empty": "",
    "no launch in a form": "epoch 1\n",
    "save the sheet as CSV": b"PK\x03\x04....",
    "none of its metrics adds up": long_csv(("dram__bytes.sum.per_second", "Gbyte/s", 5)),
    "line 2: dram__bytes.sum is 'lots'": long_csv((BYTES, "byte", "lots")),
    "no unit of ncu's": long_csv((BYTES, "furlong", 5)),
    "has no unit": f"ID,Kernel Name,{TIME}\n0,k,5.06\n",
    "more cells than its header": f"ID,Kernel Name,Metric Name,Metric Unit,Metric Value\n0,k,{HMMA},inst,1,234\n",
    "two values": long_csv(("Duration", "ns", 5)) + f'"0","k","{TIME}","ns","50"\n',
    "mixes forms": forms.long_csv(KNOWN) + forms.log_today(KNOWN),
    "may or may not belong": forms.log_summary(KNOWN).replace("Invocations 2\n", "Invocations 2\n42\n"),
    "line of more than 4 MiB": gzip.compress(b"x" * (6 << 20)),
    "compressed data are damaged": gzip.compress(forms.long_csv(KNOWN).encode())[:-8] + bytes(8),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_refusal_names_its_cause_and_gives_no_total(total, cause):
    status, error = total(REFUSALS[cause])
    assert status == 2
    assert cause in error


@pytest.mark.parametrize(
    ("file", "flags", "cause"),
    [
        ("ladder.ncu-rep", ("--kernel", "absent"), "leaves no launch"),
        ("ladder.ncu-rep", ("--kernel", "("), "not a regular expression"),
        ("ladder.ncu-rep", ("-m", "tensor_flops"), "not FLOPs"),
        ("ladder.ncu-rep", ("-m", "sm__cycles_active.avg"), "does not add up"),
        ("handshake_range.ncu-rep", ("--exclude", "waiter"), "cannot be split by kernel"),
    ],
)
def test_options_that_cannot_be_met(total, file, flags, cause):
    status, error = total(RECORDINGS / file, flags=flags)
    assert status == 2
    assert cause in error


@pytest.mark.parametrize("limit", ["source.LARGEST_UNPACKED", "text.LONGEST_SILENCE"])
def test_the_limits_on_unpacking(total, monkeypatch, limit):
    monkeypatch.setattr(f"ncu_batch.formats.exports.{limit}", 2 << 20)
    status, error = total(gzip.compress(b"\n" * (4 << 20)))
    assert status == 2
    assert "the limit" in error


@pytest.mark.parametrize("line", ["==PROF== Connected", '==PROF== Profiling "k": 0%', "Name"])
def test_the_limit_on_lines_that_only_look_like_a_profilers(total, monkeypatch, line):
    monkeypatch.setattr("ncu_batch.formats.exports.text.MOST_IDLE_LINES", 50_000)
    status, error = total(gzip.compress(f"{line}\n".encode() * 300_000))
    assert status == 2 and "50,000 lines" in error


def test_line_numbers_survive_megabytes_of_program_output(total):
    _, error = total("epoch 1, loss 0.5\n" * 200_000 + long_csv((BYTES, "byte", "lots")))
    assert "line 200002:" in error
