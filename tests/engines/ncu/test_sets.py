"""ncu's sets, sections, groups and patterns, on the stand-ins."""

import csv
import io
import json
import re

import pytest
from harness import flops, wait_until
from standin.sections import SECTIONS, THROUGHPUT

import ncu_batch

BF16 = "sm__ops_path_tensor_src_bf16_dst_fp32.sum"
GEMMS_FLOPS = 88_046_829_568
ROOFLINE = {THROUGHPUT, "gpu__time_duration.sum", "launch__grid_size", *SECTIONS["TensorRoofline"], *SECTIONS["Memory"]}


def product(work, **fields):
    return {"kernel": "gemm", "kind": "bf16", "work": work, **fields}


def profiling_commands(machine, *options, out="run"):
    log = machine.folder / f"{out}.log"
    machine.set_ncu(log=str(log))
    result = machine.run(machine.workload("gemms"), *options, out=out)
    return result, [" ".join(words) for words in map(json.loads, log.read_text().splitlines()) if "--set" in words]


def test_a_set_gives_ncus_value_for_each_launch_and_a_total_only_for_sums(standin):
    command = standin.script(product(100, grid=1, duration=3000), product(20, grid=5, duration=1000))
    totals = standin.run(command, "--set", "roofline")["totals"]
    assert set(totals) == ROOFLINE and all(total["complete"] for total in totals.values())
    assert totals[BF16]["value"] == 120
    assert [totals[THROUGHPUT][key] for key in ("value", "minimum", "maximum", "mean")] == [None, 10, 50, 20]
    assert totals[f"{BF16}.per_second"]["value"] is None
    rows = list(csv.DictReader(io.StringIO(standin.cli("report", "run", "--by", "launch", "--csv").stdout)))
    assert [(row[BF16], row[THROUGHPUT]) for row in rows] == [("100", "10"), ("20", "50")]
    assert len(standin.attempts()) == 2


@pytest.mark.parametrize(
    ("options", "metrics"),
    [
        (["-m", r"regex:^dram__bytes_.*\.sum$"], {"dram__bytes_read.sum", "dram__bytes_write.sum"}),
        (
            ["-m", "group:memory__dram_table"],
            {"dram__bytes_read.sum", "dram__bytes_write.sum", "gpu__time_duration.sum"},
        ),
        (["--section", "Occupancy"], {*SECTIONS["Occupancy"], "launch__grid_size", "gpu__time_duration.sum"}),
        (["--set", "basic", "--set", "roofline"], {*ROOFLINE, *SECTIONS["Occupancy"]}),
        (["-m", r"dram__bytes.sum,regex:^dram__bytes\.sum"], {"dram__bytes.sum"}),
    ],
)
def test_each_selector_brings_its_own_metrics(standin, options, metrics):
    assert set(standin.run(standin.script(product(1)), *options)["totals"]) == metrics


@pytest.mark.parametrize(
    ("options", "says"),
    [
        (["--set", "rooflin"], "Did you mean roofline?"),
        (["--section", "speedoflight"], "Did you mean SpeedOfLight?"),
        (["--section", "regex:^Nv"], "matches no section"),
        (["-m", "group:memory_dram_table"], "Did you mean memory__dram_table?"),
        (["-m", "regex:dram__byts"], "Did you mean regex:dram__bytes"),
        (["-m", "regex:dram("], "not a regular expression"),
        (["-m", "launch__grid_sise"], "Did you mean launch__grid_size"),
    ],
)
def test_an_unknown_name_is_refused_before_the_program_starts(standin, options, says):
    assert says in standin.cli("run", "-o", "run", *options, "--", "touch", "started", status=2).stderr
    assert not (standin.folder / "started").exists() and not (standin.folder / "run").exists()


def test_a_set_goes_with_tensor_flops_and_flushes_caches_as_ncu_does(standin):
    result, (command,) = profiling_commands(standin, "--set", "basic", "-m", "tensor_flops")
    assert flops(result) == (GEMMS_FLOPS, 9, 0, 0) and result["totals"][THROUGHPUT]["measured"] == 9
    assert "--cache-control all" in command
    _, (command,) = profiling_commands(standin, "--set", "basic", "--cache-control", "none", out="warm")
    assert "--cache-control none" in command


def test_cache_control_reaches_ncu_without_a_set(both_engines):
    both_engines.set_ncu(log=str(log := both_engines.folder / "log"))
    result = both_engines.run(both_engines.script(product(1)), "-m", "dram_bytes", "--cache-control", "all")
    assert result["engine"] == "ncu" and '"--cache-control", "all"' in log.read_text()


def test_a_launch_that_hangs_is_missing_and_a_range_still_gives_the_flops(standin):
    hanging = {"kernel": "stuck", "kind": "bf16", "work": 4, "hangs": True}
    command = standin.script({"op": "start"}, product(1), hanging, product(2, grid=3), {"op": "stop"})
    options = ("--set", "basic", "-m", "tensor_flops", "--kernel-timeout", "2", "--retries", "0")
    result = standin.run(command, *options, status=3)
    assert flops(result) == (7, 3, 0, 0) and result["stalls"] >= 1
    assert (result["totals"][THROUGHPUT]["measured"], result["totals"][THROUGHPUT]["missing"]) == (2, 1)
    assert "--set basic" in result["skipped"][0]["reproduce"]
    rows = standin.json("report", "run", "--by", "launch", status=3)["rows"]
    assert [row[THROUGHPUT] for row in rows[:3]] == [10, None, 30]


def test_a_killed_run_goes_on_where_it_stopped(standin):
    gate = standin.folder / "gate"
    command = standin.script(*(product(n, gate=str(gate) if n == 21 else None) for n in range(1, 25)))
    with standin.start("run", "-o", "run", "--set", "roofline", "--", *command) as process:
        wait_until(lambda: standin.launches_logged() == 20)
        process.kill()
    partial = standin.json("report", "run", status=3)["totals"][BF16]
    assert (partial["value"], partial["missing"]) == (210, 4)
    gate.touch()
    assert standin.json("resume", "run")["totals"][BF16]["value"] == 300
    assert standin.attempts()[-1]["launches"] == 8  # four are the overlap


def test_a_program_that_drifts_gives_one_execution(standin):
    command = standin.script(product(1), product(2, only="nsys"), product(40, only="ncu", grid=7))
    result = standin.run(command, "--set", "roofline")
    assert result["drift"] and result["totals"][BF16]["value"] == 41 and result["totals"][THROUGHPUT]["maximum"] == 70


def test_a_metric_without_a_number_at_one_launch_is_unknown_there(standin):
    result = standin.run(standin.script(product(1), product(2, no_value=[BF16])), "--set", "roofline", status=3)
    assert [name for name, total in result["totals"].items() if not total["complete"]] == [BF16]
    assert f"for 1 metric, such as {BF16}" in result["warnings"][0] and len(standin.attempts()) == 2


def test_hundreds_of_metrics_stay_readable(standin):
    summary = standin.cli(
        "run", "-o", "run", "--set", "roofline", "-m", "tensor_flops", "--", *standin.workload("gemms")
    )
    lines = summary.stdout.splitlines()
    assert len(lines) < 70 and re.search(r"set:roofline: 30\d metrics, no launch missing", summary.stdout)
    assert re.search(rf"{THROUGHPUT} +% +- +10 +10 +10\n", summary.stdout)
    table = standin.cli("report", "run", "--by", "kernel", "--sort", "lts__t_sectors_7.avg")
    assert "lts__t_sectors_7.avg" in table.stdout and len(table.stderr.splitlines()) < 10
    header = standin.cli("report", "run", "--csv").stdout.splitlines()[0].split(",")
    assert set(header) > ROOFLINE and len(header) < len(ROOFLINE) + 15
    assert len(standin.cli("report", "run", "--by", "launch").stderr.splitlines()) < 10
    assert len(standin.cli("status", "run").stdout.splitlines()) < 10
    assert standin.cli("report", "run", "--html", "page.html").stderr == "Wrote page.html\n"
    assert "lts__t_sectors_49.max" in (standin.folder / "page.html").read_text()
    assert (standin.folder / "page.html").stat().st_size < 150_000


def test_the_api_passes_them(standin, monkeypatch):
    for name, value in standin.variables.items():
        monkeypatch.setenv(name, value)
    options = {"sections": "Occupancy", "metrics": "group:memory__dram_table", "cache_control": "none"}
    run = ncu_batch.run(standin.workload("gemms"), sets="roofline", output=standin.folder / "run", **options)
    assert run.complete and set(run.totals) > {*ROOFLINE, *SECTIONS["Occupancy"], "dram__bytes_read.sum"}
    assert run.by("launch")[BF16].sum() == 2 * 2048**3 + 2**31


def test_a_sweep_file_passes_them(standin):
    model = {"name": "a", "command": standin.workload("gemms"), "sets": "roofline", "metrics": "regex:^dram__bytes"}
    (file := standin.folder / "sweep.yaml").write_text(json.dumps({"repeats": 2, "models": [model]}))
    assert max(map(len, standin.cli("sweep", file, "-o", "out").stdout.splitlines())) < 200
    (row,) = csv.DictReader(io.StringIO(standin.cli("report", "out", "--csv").stdout))
    assert (row[BF16], row["dram__bytes.sum"]) == (str(2 * 2048**3 + 2**31), str(9 * 4096))
    compared = standin.cli("compare", "out").stdout
    assert len(compared.splitlines()) < 30 and re.search(r"(\d+) more metrics: \1 identical", compared)
    file.write_text(json.dumps({"models": [model | {"sets": "rooflin"}]}))
    assert "Did you mean roofline?" in standin.cli("sweep", file, "--dry-run", status=2).stderr
