"""Variations of the cases: rates, the reports of `nsys stats`, the GUI's CSV, PyTorch's traces, and the limits."""

import gzip
import json
import lzma
import os
import subprocess
from pathlib import Path

import pytest
from formats import forms

from ncu_batch.formats.exports.source import zstd
from ncu_batch.importers import load_files, load_kernels
from ncu_batch.model.errors import BadInput

CASES, RECORDINGS = Path(__file__).with_name("cases"), Path(__file__).resolve().parents[1] / "recordings"
NCUS = [Path(path) for path in os.environ.get("NCU_BATCH_TEST_NCU", "").split(":") if path]
FFMA = "smsp__sass_thread_inst_executed_op_ffma_pred_on.sum"


def case(name):
    return (CASES / name).read_text()


@pytest.fixture
def saved(tmp_path):
    def save(data):
        (tmp_path / "file").write_bytes(data.encode() if isinstance(data, str) else data)
        return str(tmp_path / "file")

    return save


def long_csv(*metrics):
    rows = [("ID", "Kernel Name", "Metric Name", "Metric Unit", "Metric Value"), *((0, "k", *m) for m in metrics)]
    return "".join(",".join(f'"{cell}"' for cell in row) + "\n" for row in rows)


def beside_ncu(pattern):
    found = [(ncu, path) for ncu in NCUS for path in ncu.parents[1].glob(f"nsight-compute*/{pattern}")]
    return found[-1] if found else pytest.skip(f"NCU_BATCH_TEST_NCU names no release with {pattern}")


CYCLES, DURATION = ("gpc__cycles_elapsed.max", "cycle", 1000), (forms.TIME, "us", "2.00")


@pytest.mark.parametrize(
    ("metrics", "flops"),
    [
        ([(f"{FFMA}.per_cycle_elapsed", "inst/cycle", "1.50"), CYCLES], 3000),
        ([(f"{FFMA}.per_cycle_elapsed", "inst/cycle", "1.50"), ("SM Frequency", "cycle/usecond", 500), DURATION], 3000),
        ([(f"{FFMA}.per_second", "inst/ns", "0.75"), DURATION], 3000),
        ([("Predicated-On FFMA Operations Per Cycle", "inst", "3.00"), CYCLES], 3000),
        ([(f"{FFMA}.per_cycle_elapsed", "inst/cycle", "1.50"), CYCLES, (FFMA, "inst", 1499)], 2998),
        ([("Predicated-On HADD Thread Instructions Executed Per Cycle", "inst/cycle", 1), CYCLES], 2000),
        ([("Predicated-On HADD Thread Instructions Executed Per Cycle", "inst", 2), CYCLES], 2000),
    ],
)
def test_flops_from_rates(saved, metrics, flops):
    result = load_files([saved(long_csv(*metrics))])
    assert result.totals["cuda_core_flops"].value == flops
    # The counter itself is exact, and is used where the file has it.
    assert ("cuda_core_flops" in result.details.rounded) == (FFMA not in result.totals) == (flops != 2998)


def test_tensor_flops_from_rates_take_a_parent_before_its_children(saved):
    rates = [f"sm__ops_path_tensor_src_fp16{part}.sum.per_cycle_elapsed" for part in ("", "_dst_fp32")]
    result = load_files([saved(long_csv(CYCLES, *((rate, "1/cycle", 512) for rate in rates)))])
    assert result.totals["tensor_flops"].value == 512_000


@pytest.mark.parametrize(
    "metrics",
    [
        [(f"{FFMA}.per_cycle_elapsed", "inst/cycle", "1.50")],
        [("derived__sm__sass_thread_inst_executed_op_ffma_pred_on_x2", "inst", 13824), CYCLES],
        [("Theoretical Predicated-On FFMA Operations", "inst", 13824), CYCLES],
        [("Predicated-On HFMA Operations Per Cycle", "inst", 4), CYCLES],
        [(f"{FFMA}.per_second", "furlong", "lots"), CYCLES],
    ],
)
def test_peaks_and_rates_that_cannot_be_converted_give_no_flops(saved, metrics):
    assert list(load_files([saved(long_csv(DURATION, *metrics))]).totals) == [forms.TIME, "time"]


def test_the_rates_in_ncus_own_sample(saved):
    ncu, report = beside_ncu("extras/samples/instructionMix/sobelDouble.ncu-rep")
    flops = load_files([str(report)]).totals["cuda_core_flops"]
    # Each of the 1024 x 1024 pixels takes two FFMA.
    assert flops.by_type["fp32"] == 4 * 1024 * 1024
    assert flops.by_type["fp64"] == pytest.approx((20.68 + 11.13 + 85.88) * 659_062, rel=1e-3)
    for options in ("--page raw", "--page raw --csv", "--print-details all", "--print-details all --csv"):
        printed = subprocess.run([ncu, "--import", report, *options.split()], capture_output=True, check=True).stdout
        result = load_files([saved(printed)])
        assert (result.totals["cuda_core_flops"].value, result.exit_code) == (pytest.approx(flops.value, rel=1e-3), 0)


@pytest.mark.parametrize("style", ["column", "table", "csv", "tsv", "json"])
def test_every_style_of_the_real_nsys_counts_each_launch_once(saved, tmp_path, style):
    _, nsys = beside_ncu("host/target-linux-x64/nsys")
    reports = (
        "cuda_api_sum,cuda_gpu_kern_sum:base,cuda_gpu_sum,cuda_gpu_kern_gb_sum,cuda_gpu_trace,cuda_kern_exec_trace"
    )
    trace = tmp_path / "ladder.sqlite"
    trace.write_bytes((RECORDINGS / "ladder.sqlite").read_bytes())
    printed = subprocess.run([nsys, "stats", "-r", reports, "-f", style, trace], capture_output=True, text=True).stdout
    if "Processing [" not in printed:
        pytest.skip("this nsys does not run here")
    for text in (printed, printed * 2, *(f"Processing [{each}" for each in printed.split("Processing [")[2:])):
        result = load_kernels(saved(text))
        assert (result.launches, result.table.launches["duration"].sum(), result.warnings) == (12, 120_639, ())


@pytest.mark.parametrize(
    ("edit", "launches"),
    [
        (lambda text: "".join(" ".join(line.split()) + "\n" for line in text.splitlines()), 6),
        (lambda text: text.replace(" 102900", "102,900"), 6),
        (lambda text: text + text.replace("heat.sqlite", "cold.sqlite"), 12),
        (lambda text: "".join(f"{rank}: {line}\n" for line in text.splitlines() for rank in (0, 1)), 12),
        (lambda text: text.partition("Processing [heat.sqlite] with [/opt")[2] + "2 warm-up steps, 3 timed\n", 6),
    ],
)
def test_the_column_format(saved, edit, launches):
    result = load_kernels(saved(edit(case("stats_columns.txt"))))
    assert (result.launches, result.kernels, result.warnings) == (launches, 3, ())
    assert result.table.launches["duration"].sum() == 116_350 * launches // 6


def test_names_that_nsys_shortened_get_a_warning(saved):
    assert "shortened" in load_kernels(saved(case("stats_columns.txt").replace("float *, int)", "flo…"))).warnings[0]


@pytest.mark.parametrize("row", ["100.0,18560,5,3712.0,,,,,Total", ",18560,,,,,,,TOTAL", "100,18560,5,,,,,,"])
def test_a_persons_total_is_no_kernel_though_a_kernel_is_called_total(saved, row):
    result = load_kernels(saved(case("kernel_named_total_summary.csv") + row + "\n"))
    assert (result.launches, result.kernels, result.exit_code) == (5, 3, 0)


@pytest.mark.parametrize("after", ["n,steps,a,b,c\n4096,2,3,4,5\n", "2, 4 and 8 cards, a, b, c, d, e, f, g\n"])
def test_what_follows_a_kernel_summary_is_no_damage(saved, after):
    result = load_kernels(saved(case("kern_sum_then_notes.csv") + after))
    assert (result.launches, result.exit_code) == (5, 0)


@pytest.mark.parametrize("after", ['"n","seconds"\n"4096","2"\n', '"4096","2","0.5"\n', "-" * 40 + "\n"])
@pytest.mark.parametrize("form", [forms.long_csv, forms.wide_csv, forms.log_today])
def test_what_follows_ncus_results_is_no_damage(saved, form, after):
    result = load_files([saved(form(forms.launches(1, 3)) + after)])
    assert (result.launches, result.exit_code) == (3, 0)


def test_the_guis_csv_with_several_results(saved):
    text = 'ID,0,1\nFunction Name,a,b\ngpu__time_duration.sum [us],1.50,2\ndram__bytes.sum [byte],"1,216 {38}",\n'
    result = load_files([saved(text.encode("utf-8-sig"))])
    size = result.totals[forms.BYTES]
    assert (result.launches, result.kernels, result.totals["time"].value) == (2, 2, 3500)
    assert (size.value, size.missing) == (1216, 1)


def test_a_pytorch_trace_gives_durations_and_sizes(saved):
    trace = json.loads(case("torch_trace.json").replace('"cat": "kernel"', '"cat": "Kernel"'))
    for data in (trace, trace["traceEvents"][::-1]):
        launches = load_kernels(saved(gzip.compress(json.dumps(data).encode()))).table.launches
        assert launches["duration"].tolist() == [13_416, 14_416, 15_416, 16_416]
        assert (set(launches["grid"]), set(launches["stream"])) == ({"64x1x1"}, {7})


@pytest.mark.parametrize(
    ("cause", "text"),
    [
        ("cut off", case("torch_trace.json")[:-50]),
        ("ProfilerActivity.CUDA", case("torch_trace.json").replace('"kernel"', '"cpu_op"')),
        ("cut off", case("stats_kern_sum.json")[:-50]),
        ("not a number", case("stats_kern_sum.json").replace('Time (ns)": 7300', 'Time (ns)": null')),
        ("nvprof", case("nvprof_flop_count.csv").split("Metric result:\n")[1]),
        ("nvprof", " GPU activities:  100.00%  1.2040ms  1  1.2040ms  1.2040ms  1.2040ms  stencil(float*)\n"),
        ("stalled on waiter", case("stalled_on_collective.log").replace("ncclDevKernel_AllGather_RING_LL", "waiter")),
    ],
    ids=lambda each: each[:20],
)
def test_a_refusal_names_its_cause(saved, cause, text):
    with pytest.raises(BadInput, match=cause):
        load_kernels(saved(text))


def test_a_report_under_zstd(saved):
    data = zstd.compress(lzma.decompress((RECORDINGS / "gpt_train_bf16.ncu-rep.xz").read_bytes()))
    assert load_files([saved(data)]).totals["tensor_flops"].value == 3_250_820_481_024
    cut = load_files([saved(data[: len(data) * 3 // 4])])
    assert (0 < cut.launches < 784, cut.exit_code) == (True, 3)


def test_timestamps_are_not_totalled(saved):
    path = saved(long_csv(("gpu__time_start.sum", "ns", 10**15), ("gpu__time_end.sum", "ns", 10**15), DURATION))
    assert list(load_files([path]).totals) == [forms.TIME, "time"]
    with pytest.raises(BadInput, match="does not add up"):
        load_files([path], metrics=["gpu__time_end.sum"])


@pytest.mark.parametrize("metric", ["sass__inst_executed_per_opcode", "inst_executed"])
def test_a_metric_with_instances_is_not_called_uncollected(saved, metric):
    with pytest.raises(BadInput, match=f"{metric} is not totalled"):
        load_files([saved(long_csv((metric, "", "7 (3; 4)"), DURATION))], metrics=[metric])


def test_a_huge_text_is_refused_by_its_size(saved):
    path = saved(forms.long_csv(forms.launches(1)))
    os.truncate(path, 9 << 30)
    with pytest.raises(BadInput, match="larger than 8 GiB, the limit"):
        load_files([path])


def test_too_many_launches_are_foreseen_from_the_start_of_the_file(saved, monkeypatch):
    monkeypatch.setattr("ncu_batch.formats.exports.text.MOST_LAUNCHES", 10_000)
    with pytest.raises(BadInput, match=r"about \d\d,\d+ launches, judged by its start. The limit"):
        load_files([saved(forms.wide_csv(forms.launches(1, 100)) * 300)])


@pytest.mark.parametrize("limit", ["MOST_LAUNCHES", "MOST_VALUES"])
def test_the_limits_hold_for_texts_and_reports(saved, monkeypatch, limit):
    monkeypatch.setattr(f"ncu_batch.formats.exports.launches.{limit}", 10)
    for path in (saved(forms.log_today(forms.launches(1, 12))), str(RECORDINGS / "ladder.ncu-rep")):
        with pytest.raises(BadInput, match="The limit for a file is"):
            load_files([path])


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_what_windows_makes_of_spaces_and_the_micro_sign(saved, encoding):
    text = long_csv((forms.BYTES, "byte", "1\xa0234\xa0567"), (forms.TIME, "µs", "2,50"))
    totals = load_files([saved(text.encode(encoding))]).totals
    assert (totals[forms.BYTES].value, totals["time"].value) == (1_234_567, 2500)


def test_no_break_spaces_in_a_name_make_no_other_kernel(saved):
    result = load_files([saved(case("then_quoted_results.csv").replace("void stencil", "void\xa0stencil", 1))])
    assert (result.launches, result.kernels, result.exit_code) == (3, 2, 0)


def test_a_row_of_nsys_without_a_name_is_still_counted(saved):
    assert load_kernels(saved(case("kernel_named_total_summary.csv").replace("scale", ""))).launches == 5


def test_rates_that_lost_their_headings_are_given_to_no_launch(saved):
    lines = case("roofline_details_all.txt").splitlines(keepends=True)
    kept = [line for line in lines if any(word in line for word in ("Elapsed Cycles", "Duration", "Predicated"))]
    result = load_files([saved("".join(kept))])
    assert {name: total.value for name, total in result.totals.items()} == {forms.TIME: 480_000, "time": 480_000}
