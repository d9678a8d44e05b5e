"""--steps auto and servers, on the programs of workloads/apps.py. The figures are ncu's, for an H200."""

import shlex
import sys

import pytest
from harness import WORKLOADS, flops
from scenarios.plain import FLOATING, plain_sum

pytestmark = pytest.mark.gpu

# Runs flax_mlp with a profiler region around its sixth step.
ONE_STEP = """
import ctypes, itertools, apps, flax.linen, jax, optax
cuda, jit, calls = ctypes.CDLL("libcuda.so.1"), jax.jit, itertools.count()
def marked(function):
    step = jit(function)
    def call(*arguments):
        if next(calls) != 5:
            return jax.block_until_ready(step(*arguments))
        context = ctypes.c_void_p()
        cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0), cuda.cuCtxPushCurrent_v2(context)
        cuda.cuProfilerStart()
        result = jax.block_until_ready(step(*arguments))
        cuda.cuProfilerStop()
        return result
    return call
jax.jit = lambda function, **options: marked(function) if function.__name__ == "step" else jit(function, **options)
apps.flax_mlp(7)
"""


def app(*arguments):
    return [sys.executable, str(WORKLOADS / "apps.py"), *map(str, arguments)]


def one_step(gpu, name, *options):
    result = gpu.run(app(name, 10**6), "--steps", "auto", *options)
    assert (result["starts"], result["steps"], flops(result)[3]) == (1, 3, 0) and not gpu.processes()
    assert 0 < result["efficiency"]["hfu"] < 1
    return result["totals"]["tensor_flops"]["per_step"]


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [("hf_trainer", (), 2_510_274_166_784), ("compiled_gpt", ("--no-annotate",), 4_337_984_077_824)],
)
def test_a_step_of_pytorch(gpu, name, options, expected):
    assert one_step(gpu, name, *options) == expected


def test_a_step_of_jax(gpu):
    ours = one_step(gpu, "flax_mlp")
    assert ours == plain_sum((sys.executable, "-c", ONE_STEP), "--replay-mode", "app-range", counters=(FLOATING[1],))


def test_a_server(gpu):
    two, four = (
        gpu.run(app("serve"), "--ready", "^ready", "--drive", shlex.join(app("ask", count)), out=f"ask{count}")
        for count in (2, 4)
    )
    assert four["launches"] == 4 * 3588 and flops(four)[0] == 2 * flops(two)[0] > 0 and not gpu.processes()
    phases = {row["phase"]: row["tensor_flops"] for row in gpu.json("report", "ask4", "--by", "phase")["rows"]}
    assert phases["prefill"] > 0 and phases["decode"] > 0
