"""`compare --fail-if` on real timings. tests/comparison has what can be checked without a GPU."""

import sys

import pytest
from harness import WORKLOADS

pytestmark = pytest.mark.gpu


def test_a_gate_passes_a_second_run_and_fails_a_slower_copy(gpu):
    for out, repeats in (("first", "1"), ("second", "1"), ("slower", "2")):
        gpu.run([sys.executable, str(WORKLOADS / "slower.py"), repeats], "--steps", "3:6", out=out)
    gpu.cli("compare", "first", "second", "--fail-if", "time>+5%")
    gpu.cli("compare", "slower", "first", "--fail-if", "time>+5%")
    [comparison] = gpu.json("compare", "first", "slower", "--fail-if", "time>+5%", status=1)["comparisons"]
    [gate] = comparison["gates"]
    assert (gate["change"], gate["largest"][0]["module"]) == (pytest.approx(0.2, abs=0.08), "Net.middle")
