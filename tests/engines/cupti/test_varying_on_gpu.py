"""Loops whose steps vary in size, against their own count and clock."""

import os
import subprocess
import sys

import pytest
from harness import WORKLOADS

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("loop", ["rows", "packed"])
def test_hfu_is_that_of_the_program_alone(gpu, loop):
    command = [sys.executable, str(WORKLOADS / "varying.py"), loop]
    used = gpu.run(command, "--steps", "auto", "--attempt-timeout", "40s", "--retries", "0")["efficiency"]
    alone = float(subprocess.check_output(command, env={**os.environ, "NATIVE": "1"})) / used["peaks"]["bf16"]
    print(f"{loop}: HFU {used['hfu']:.1%}, alone {alone:.1%}, idle {used['idle']:.1%}")
    assert used["hfu"] == pytest.approx(alone, rel=0.1)
