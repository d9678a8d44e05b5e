"""Counters that the concurrent trace would spoil: it adds code to each kernel, and keeps CUPTI from patching it."""

import json

import pytest
from engines.cupti.stored import attempts, engines, values
from standin.cuda import FFMA

ALL = "smsp__inst_executed.sum"
ADD = f"launch('add', counters={{{FFMA!r}: 50, {ALL!r}: 100}}, duration=200, stream=5)\n"
IN_A_GRAPH = f"""
from standin.cupti import device
def add(api="cuLaunchKernel"):
    launch("add", counters={{{FFMA!r}: 50, {ALL!r}: 100}}, api=api)
add()
if under_cupti():
    device.call("cuGraphLaunch", device.instantiate(device.capture(lambda: (add(), add()))), None)
"""
METRICS = pytest.mark.parametrize("metric", ["cuda_core_flops", ALL])


def figures(result, metric):
    total = result["totals"][metric]
    return total["value"], total["measured"], total["missing"]


@METRICS
def test_they_are_counted_without_the_trace_and_take_its_times_and_streams(cupti, program, metric):
    result = cupti.run(program(ADD * 2), "-m", metric)
    assert figures(result, metric) == (200, 2, 0) and result["drift"] is None
    assert [attempt.plan.trace for attempt in attempts(cupti)] == ["concurrent", "none"]
    rows = cupti.json("report", "run", "--by", "launch")["rows"]
    assert [(row["duration"], row["stream"]) for row in rows] == [(200, 5)] * 2


def test_durations_survive_a_start_that_was_killed(cupti, program):
    body = ADD + "send('stop')\nif not first_time() and not os.path.exists('killed'):\n"
    body += "    open('killed', 'w').close(); os.kill(os.getpid(), signal.SIGKILL)\n" + ADD
    result = cupti.run(program(body), "-m", "cuda_core_flops,time")
    assert (values(cupti, "cuda_core_flops"), values(cupti, "time"), result["starts"]) == ([100] * 2, [200] * 2, 3)


@METRICS
def test_a_graphs_nodes_are_missing_and_the_rest_is_counted(cupti, program, metric):
    result = cupti.run(program(IN_A_GRAPH), "-m", metric, status=3)
    assert figures(result, metric) == (100, 1, 2) and result["starts"] == 2
    assert ["in a graph" in group["reason"] for group in result["skipped"]] == [True]


def test_a_range_that_also_holds_a_graph_gives_nothing(cupti, program):
    result = cupti.run(program(IN_A_GRAPH), "-m", "cuda_core_flops", "--strategy", "range", status=3)
    assert figures(result, "cuda_core_flops")[1:] == (0, 3)


def test_a_kernel_that_was_not_patched_is_not_zero(auto, program):
    command = program(ADD + "launch('other', counters={'smsp__sass_inst_executed.sum': 0})")
    auto.run(command, "-m", "cuda_core_flops", "--engine", "cupti", status=3)
    assert values(auto, "cuda_core_flops") == [100, None] and len(attempts(auto)) == 2
    assert figures(auto.json("resume", "run", "--engine", "auto"), "cuda_core_flops") == (100, 2, 0)
    assert engines(auto) == ["cupti", "ncu"]


@METRICS
def test_stored_counts_from_beside_the_trace_are_measured_again(cupti, program, metric):
    cupti.run(program("gemm(7)\n" + ADD), "-m", f"tensor_flops,{metric}")
    path = cupti.folder / "run/attempts/002/plan.json"
    stored = json.loads(path.read_text())
    del stored["plan"]["trace"]
    path.write_text(json.dumps(stored))
    result = cupti.json("report", "run", status=3)
    assert figures(result, metric)[1:] == (0, 2) and figures(result, "tensor_flops") == (7, 1, 0)
    result = cupti.json("resume", "run")
    assert figures(result, metric) == (100, 2, 0) and result["starts"] == 3
