"""Did it get slower? Time, gates, rows, saved baselines, Markdown and the Python function."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
from made_launches import BF16, DRAM, FLOPS, TIME, launch, result

import ncu_batch
from ncu_batch.cli import main
from ncu_batch.comparison import NamedRun, compare, exit_code
from ncu_batch.comparison.gates import parse_condition
from ncu_batch.comparison.saved import read_saved
from ncu_batch.model.details import Timing
from ncu_batch.model.errors import BadInput
from ncu_batch.report.comparison.exports import comparison_json, view_rows
from ncu_batch.report.comparison.markdown import comparison_markdown
from ncu_batch.report.comparison.text import comparison_text
from ncu_batch.report.data import result_json

RESULTS = Path(__file__).parents[2] / "results"
GPT = RESULTS.parent / "tests/recordings/gpt_train_run"
[GPT2] = RESULTS.glob("zoo/runs/gpt2*/1")
[RESNET] = RESULTS.glob("zoo/runs/resnet50*/1")


def net(mlp=4e6, attention=6e6, steps=1, flops=100, **options):
    step = [
        launch("_Zgemm", flops, module="net.mlp", duration=mlp),
        launch("_Zflash", 50, module="net.attention", duration=attention),
    ]
    return result(step * steps, **options)


def compared(*results, gate=None, **options):
    runs = [NamedRun(f"run{place}", each) for place, each in enumerate(results)]
    return [compare("", runs, conditions=[parse_condition(gate)] if gate else [], **options)]


def status(*results, gate="time>+5%", **options):
    return exit_code(compared(*results, gate=gate, **options))


def test_time_is_compared_though_no_run_asked_for_it():
    assert exit_code(compared(net(), net(4.2e6), only=["time"])) == 0
    [slower] = compared(net(), net(6e6), only=["time"])
    assert (slower.verdict, slower.differences[1].splits["time"].difference) == ("different", 2_000_000)
    assert exit_code(compared(net(), net(np.nan), only=["time"])) == 3


def test_a_large_change_of_time_is_mentioned_and_leaves_the_verdict_alone():
    slower = compared(net(), net(24e6))
    text = comparison_text(slower, 0.05)
    assert "B is slower: time in kernels +200% (from 10 ms in A to 30 ms in B)" in text and "net.mlp" in text
    assert text.endswith("Verdict: identical\n") and exit_code(slower) == 0
    assert "B is faster" in comparison_text(compared(net(), net(1e6)), 0.05)
    assert "time" not in comparison_text(compared(net(), net(4.3e6)), 0.05)
    assert "Not compared" not in comparison_text(compared(net(formulas=(FLOPS, TIME)), net()), 0.05)


def test_a_gate_fails_a_slower_copy_and_names_the_module():
    slower = compared(net(), net(6e6, 6.01e6), gate="time>+5%")
    text = comparison_text(slower, 0.05)
    assert exit_code(slower) == 1 and text.endswith("Gate: failed\n")
    assert "--fail-if time>+5%: failed. time +20.1%" in text and "net.mlp" in text and "net.attention" not in text
    [gate] = comparison_json(slower, 0.05)["comparisons"][0]["gates"]
    assert (gate["outcome"], gate["values"]) == ("failed", [10_000_000, 12_010_000])
    assert [(row["module"], row["time difference"]) for row in gate["largest"]] == [("net.mlp", 2_000_000)]


def test_a_gate_joins_blocks_that_all_got_slower():
    def run(duration):
        return result([launch("gemm", module=f"net.layers.{i}.mlp", duration=duration) for i in range(12)])

    [gate] = comparison_json(compared(run(1000), run(1200), gate="time>+5%"), 0.05)["comparisons"][0]["gates"]
    assert [(row["module"], row["time difference"]) for row in gate["largest"]] == [
        ("net.layers.*.mlp (12 modules)", 2400)
    ]


def test_a_gate_names_kernels_where_no_module_explains_it():
    def run(optimizer):
        return result([launch("gemm", module="net"), launch("adam", module="", duration=optimizer)])

    text = comparison_text(compared(run(1000), run(2000), gate="time>+5%"), 0.05)
    assert "adam" in text and "gemm" not in text


def test_a_gate_passes_noise_and_a_speed_up_even_with_other_flops():
    assert status(net(), net(4.5e6)) == 0
    assert status(net(), net(4.5e6), gate="time >= 5 %") == 1
    assert status(net(), net(1e6, flops=120)) == 0
    assert status(net(), net(1e6), gate="time<-5%") == 1
    assert status(net(flops=2**60), net(flops=2**60, attention=1), gate="tensor_flops>0%") == 0
    assert (
        status(result([launch("a", 2**60)]), result([launch("a", 2**60), launch("a", 1)]), gate="tensor_flops>0%") == 1
    )
    assert status(result([launch("a", 0)]), result([launch("a", 1)]), gate="tensor_flops>+5%") == 1


@pytest.mark.parametrize(
    "partial",
    [net(np.nan), net(np.nan, np.nan), net(0, 0), net(unlisted=1), net(cut_off=True), net(failure="crash"), None],
)
def test_a_gate_never_passes_on_an_incomplete_figure(partial):
    for gate in ("time>+500%", "time<-500%"):
        assert status(net(), partial, gate=gate) == status(partial, net(), gate=gate) == 3
    assert comparison_text(compared(net(), partial, gate="time>+5%"), 0.05).endswith("unknown, so not passed\n")


def test_a_lower_bound_fails_a_gate_only_where_it_proves_the_change():
    assert status(net(), net(9e6, cut_off=True)) == 1
    assert status(net(cut_off=True), net(9e6)) == 3
    assert status(net(), net(1e6, cut_off=True), gate="time<-5%") == 3
    assert status(net(), net(flops=None), gate="tensor_flops<-5%") == 3


def test_windows_of_different_lengths_are_compared_by_the_step():
    long, short = net(steps=5, details={"steps": 5}), net(6e6, steps=3, details={"steps": 3})
    [found] = compared(long, short, gate="time>+5%")
    assert (found.outcome, found.gates[0].change.relative) == ("failed", 0.2)
    assert found.rows(1, ["module"])[0].values["time"] == (4e6, 6e6)


def test_step_time_has_a_gate_and_a_mention():
    def timed(seconds):
        return net(details={"steps": 1, "timing": Timing("timed steps", 10, seconds, 0.1, 20)})

    assert status(timed(0.2), timed(0.3), gate="step_seconds>+5%") == 1
    assert status(net(), timed(0.3), gate="step_seconds>+5%") == 3
    assert "step time +50% (from 20 ms in A to 30 ms in B)" in comparison_text(compared(timed(0.2), timed(0.3)), 0.05)


def test_of_repeats_the_medians_are_compared():
    before = [net(4e6), net(9e6), net(3.9e6)]
    assert status(*before, net(4.1e6), net(4e6), net(20e6), repeats=[3, 3]) == 0
    assert status(*before, net(6e6), net(4e6), net(6e6), repeats=[3, 3]) == 1
    assert status(*before, net(), None, net(), repeats=[3, 3]) == 3


@pytest.mark.parametrize(
    "text, advice",
    [("time", "Without quotes"), ("time>5", "Write it as"), ("time>+nan%", "Write it as"), ("hfu<5%", "'hfu<-5%'")],
)
def test_a_bad_condition_names_its_fix(text, advice):
    with pytest.raises(BadInput, match=advice):
        parse_condition(text)


def test_rows_are_ranked_by_change_and_add_up_to_it():
    after = result(
        [
            launch("_Zgemm", 100, module="net.mlp", duration=3e6),
            launch("_Zflash", 50, module="net.attention", duration=6e6),
            launch("_Zcopy", 0, module="net.extra", duration=5e6),
        ]
    )
    rows = view_rows(compared(net(), after), "module")
    assert rows["module"].tolist() == ["net.extra", "net.mlp", "net.attention"]
    assert rows["time difference"].tolist() == [5_000_000, -1_000_000, 0]
    assert rows["launches difference"].tolist() == [1, 0, 0]
    assert view_rows(compared(net(), after), "launch")["launch"].tolist() == ["2: _Zcopy", "0: _Zgemm", "1: _Zflash"]
    text = comparison_text(compared(net(), after), 0.05, "module", 1)
    assert "By module, B against A: 2 rows changed; the 1 largest changes of time" in text


def test_a_row_that_is_partly_unknown_has_no_difference():
    for partial in (net(flops=None), net(flops=None, ranges={BF16: 150})):
        rows = view_rows(compared(net(), partial, only=["tensor_flops"]), "module").set_index("module")
        assert rows["tensor_flops difference"].loc[["net.mlp", "net.attention"]].tolist() == [None, 0]
    assert set(view_rows(compared(net(), net(cut_off=True)), "module")["time after"]) == {None}


def test_engines_may_spell_names_differently():
    def run(engine, name, **tools):
        details = {"engine": engine, "environment": {"gpu": "H200", **tools}}
        return result([launch("_Z1fILi4EEvv", 5, name=name)], details=details)

    found = compared(run("ncu", "void f<(int)4>()", ncu="2025.3"), run("cupti", "void f<4>()"))
    difference = found[0].differences[1]
    assert (found[0].verdict, difference.divergence, difference.changes) == (
        "identical",
        None,
        {"engine": ("ncu", "cupti")},
    )
    assert view_rows(found, "kernel")["launches difference"].tolist() == [0]


def test_markdown_leads_with_the_outcome_and_keeps_names_as_text():
    def run(duration):
        return result([launch("gemm```", duration, module="@team|<b>", duration=duration, dram=1)], (FLOPS, DRAM))

    text = comparison_markdown(compared(run(1000), run(1200), gate="time>+5%"), 0.05)
    before, details = text.split("<details>")
    assert text.startswith("### Gate: failed\n") and "| time | 1 us | 1.2 us | +20% |" in before
    assert "@team" not in before and "team\\|\\<b\\>" in before
    assert details.count("\n````\n") == 2
    assert comparison_markdown(compared(net(), net(24e6)), 0.05).startswith("### Verdict: identical (slower)\n")


def saved(made, path, encoding="utf-8"):
    path.write_text(json.dumps(result_json(made), indent=2, sort_keys=True), encoding=encoding)
    return read_saved(path)[""][0].result


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_saved_report_is_a_baseline(tmp_path, encoding):
    baseline = saved(net(flops=2**60), tmp_path / "a.json", encoding)
    assert compared(baseline, net(flops=2**60))[0].verdict == "identical"
    assert compared(baseline, net(flops=2**60 + 2**10))[0].verdict == "different"
    assert (status(baseline, net()), status(baseline, net(6e6))) == (0, 1)
    assert exit_code(compared(baseline, net(6e6), only=["time"])) == 1


@pytest.mark.parametrize("partial", [net(np.nan), net(cut_off=True), net(unlisted=2), net(failure="crash")])
def test_an_incomplete_saved_report_passes_no_gate(tmp_path, partial):
    assert status(saved(partial, tmp_path / "a.json"), net()) == 3


def test_a_plain_saved_report_names_the_module(tmp_path):
    baseline = saved(net(), tmp_path / "a.json")
    for slower in (net(6e6), saved(net(6e6), tmp_path / "b.json")):
        [gate] = comparison_json(compared(baseline, slower, gate="time>+5%"), 0.05)["comparisons"][0]["gates"]
        assert [(row["module"], row["time difference"]) for row in gate["largest"]] == [("net.mlp", 2_000_000)]


def test_a_saved_report_without_modules_says_so_only_if_the_other_run_has_some(tmp_path):
    baseline = saved(result([launch("a")]), tmp_path / "a.json")
    assert "has no modules" in comparison_text(compared(baseline, net(), gate="time>+5%"), 0.05)
    assert "modules" not in comparison_text(compared(baseline, result([launch("a")] * 2), gate="time>+5%"), 0.05)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(*arguments, status):
        assert main(list(map(str, arguments))) == status, capsys.readouterr()
        return capsys.readouterr()

    return call


def test_saved_rows_name_the_module(cli):
    report = json.loads(cli("report", RESNET, "--json", "--by", "module", status=0).out)
    Path("same.json").write_text(json.dumps(report))
    assert (
        "0 rows changed" in cli("compare", "same.json", RESNET, "--fail-if", "time>+0%", "--by", "module", status=0).out
    )
    assert "--json --by op" in cli("compare", "same.json", RESNET, "--by", "op", status=2).err
    text = cli("compare", "same.json", GPT2, "--fail-if", "time>+5%", status=1).out
    assert "GPT2LMHeadModel.lm_head" in text


@pytest.mark.parametrize("options", [(), ("--by", "kernel"), ("--depth", 1), ("--fold", "--top", 2)])
def test_a_saved_report_gives_the_same_modules_as_its_folder(cli, options):
    Path("saved.json").write_text(cli("report", RESNET, "--json", *options, status=0).out)
    saved, folder = (ncu_batch.compare(each, GPT2).by("module") for each in ("saved.json", RESNET))
    assert saved.equals(folder) and len(saved) > 100


def test_a_damaged_baseline_names_its_fix(cli):
    report = cli("report", GPT, "--json", status=0).out
    for text in (report[:500], report.replace('"launches": 784', '"launches": "x"'), report + "Warning: more"):
        Path("a.json").write_text(text)
        assert "Save it again" in cli("compare", "a.json", GPT, status=2).err


def test_the_command_line(cli):
    assert "Give --fail-if one of: tensor_flops, time" in cli("compare", GPT, GPT, "--fail-if", "tme>1%", status=2).err
    assert "--timed-steps" in cli("compare", GPT, GPT, "--fail-if", "hfu<-5%", status=3).out
    assert cli("compare", GPT, GPT, "--by", "phase", "--by", "shape", "--csv", status=0).out.startswith(
        "name,run,phase,op,shapes,time"
    )
    said = cli("compare", RESNET, GPT2, "--fail-if", "time>+5%", "--by", "phase", "--csv", status=1)
    data = json.loads(cli("compare", RESNET, GPT2, "-m", "time", "--json", status=1).out)
    change = sum(int(row["time difference"]) for row in csv.DictReader(io.StringIO(said.out)))
    assert change == data["comparisons"][0]["differences"][0]["metrics"]["time"]["difference"] > 0
    assert "time>+5%: failed" in said.err


def test_a_saved_sweep_is_a_baseline(cli):
    Path("zoo.json").write_text(cli("report", RESULTS / "zoo", "--json", status=0).out)
    text = cli("compare", "zoo.json", RESULTS / "zoo", "--fail-if", "time>+0%", status=0).out
    assert text.endswith("Verdict: identical (8 identical)\nGate: passed\n")


def test_a_saved_sweep_has_time_though_time_is_not_among_its_metrics(cli):
    sweep = RESULTS.parent / "tests" / "sweep" / "format1" / "out"
    saved = json.loads(cli("report", sweep, "--json", status=1).out)
    (done,), (absent,) = (model["runs"] for model in saved["models"][:2])
    assert "time" not in done["totals"]
    assert (done["kernel_seconds"], absent["kernel_seconds"]) == (pytest.approx(12 * 5e-6), None)
    saved["models"] = saved["models"][:1]
    Path("now.json").write_text(json.dumps(saved))
    done["kernel_seconds"] /= 2
    Path("before.json").write_text(json.dumps(saved))
    assert cli("compare", "now.json", "now.json", "--fail-if", "time>+5%", status=0).out.endswith("Gate: passed\n")
    assert "time +100%" in cli("compare", "before.json", "now.json", "--fail-if", "time>+5%", status=1).out


def test_the_python_function():
    run = ncu_batch.load(RESNET)
    same = ncu_batch.compare(run, RESNET, fail_if="time>+5%")
    assert (same.verdict, same.passed, same.exit_code) == ("identical", True, 0)
    slower = ncu_batch.compare(run, GPT2, metrics="time", fail_if=["time>+5%"])
    assert (slower.verdict, slower.passed, slower.to_dict()["gate"]) == ("different", False, "failed")
    assert slower.by("module")["module"][0] == "GPT2LMHeadModel.lm_head"
    assert str(slower).endswith("Gate: failed\n") and slower.markdown().startswith("### Gate: failed")
    assert ncu_batch.compare(ncu_batch.load(RESULTS / "zoo"), RESULTS / "zoo", fail_if="time>0%").passed
    for options in ({"tolerance": -1}, {"fail_if": "slow"}, {"metrics": "flops"}):
        with pytest.raises(ncu_batch.BadInput):
            ncu_batch.compare(run, run, **options)
