"""A replayed graph is one range. Only ncu can give its nodes values of their own."""

import json

from engines.cupti.stored import engines, values
from harness import flops

REPLAYS = """
    gemm(1000)
    replay = graph(("_Z4gemmv", "bf16", 1), ("_Z3addv",), ("_Z4gemmv", "bf16", 10))
    replay(); replay()
"""


def test_nodes_are_listed_and_counted_together(cupti, program):
    result = cupti.run(program(REPLAYS))
    assert flops(result) == (1022, 5, 2, 0) and result["starts"] == 1
    assert values(cupti) == [1000, None, 0, None, None, 0, None]


def test_the_total_is_shown_before_ncu_takes_over(auto, program):
    done = auto.cli("run", "-o", "run", "--", *program(REPLAYS))
    assert "1,022" in done.stderr and "--engine cupti would stop here" in done.stderr
    assert engines(auto) == ["cupti", "ncu"] and values(auto) == [1000, 1, 0, 10, 1, 0, 10]


def test_the_total_stands_if_ncu_fails(auto, program):
    auto.set_ncu(error="UnknownError")
    assert flops(auto.run(program(REPLAYS))) == (1022, 5, 2, 0)
    assert engines(auto) == ["cupti", "ncu"]


def test_the_total_stands_without_a_usable_ncu(auto, program):
    (broken := auto.folder / "ncu").write_text('#!/bin/sh\n[ "$1" != --version ] || echo Version 2099.1.0.0\n')
    broken.chmod(0o755)  # it knows no flag and no metric, and hides any real one by its version
    auto.variables["PATH"] = f"{auto.folder}:{auto.variables['PATH']}"
    assert flops(auto.run(program(REPLAYS))) == (1022, 5, 2, 0)
    assert engines(auto) == ["cupti"]


def test_a_selection_never_takes_a_share_of_a_graph(cupti, program):
    body = "gemm(100); graph(('_Z4gemmv', 'bf16', 1), ('conv', 'bf16', 10))()"
    assert flops(cupti.run(program(body), "--kernel", "gemm", status=3)) == (100, 1, 0, 1)


def test_an_updated_graph_is_counted_with_its_new_kernels(cupti, program):
    body = """
        executable = device.instantiate(device.capture(lambda: gemm(1)))
        device.call("cuGraphLaunch", executable, None)
        device.call("cuGraphExecUpdate_v2", executable, device.capture(lambda: gemm(10, "other", "tf32")), None)
        device.call("cuGraphLaunch", executable, None)
    """
    assert cupti.run(program(body))["starts"] == 1 and values(cupti) == [1, 10]


def test_a_launch_beside_a_capture_does_not_spoil_it(cupti, program):
    body = """
        gemm(1)
        captured = device.capture(lambda: (gemm(10), gemm(100, stream=9)))
        device.call("cuGraphLaunch", device.instantiate(captured), None)
    """
    result = cupti.run(program(body))
    assert flops(result) == (111, 3, 0, 0) and result["starts"] == 1


def test_a_graph_that_the_gpu_can_launch_makes_the_total_incomplete(cupti, program):
    result = cupti.run(
        program("gemm(1); device.instantiate(device.capture(lambda: gemm(10)), device.DEVICE_LAUNCH)"), status=3
    )
    assert flops(result)[:2] == (1, 1) and not result["totals"]["tensor_flops"]["complete"]
    assert "the GPU can launch by itself" in json.dumps(result)


def test_nodes_that_the_trace_dropped_make_the_total_incomplete(cupti, program):
    body = REPLAYS + "    os.environ['STANDIN_CUPTI_DROP_RECORDS'] = '1'; replay()"
    assert not cupti.run(program(body), status=3)["totals"]["tensor_flops"]["complete"]
