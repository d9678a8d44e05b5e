"""Checks of the cupti engine that only real hardware can give."""

import pytest
from harness import flops, wait_until
from scenarios.plain import gpt_step

pytestmark = pytest.mark.gpu


def test_two_products_that_wait_for_each_other_share_a_range(gpu):
    result = gpu.run(gpu.workload("handshake", 60, 5), "--engine", "cupti")
    assert flops(result) == (29_573_120 + 5 * 8192, 10, 0, 0)
    assert (result["starts"], result["stalls"]) == (2, 1)
    assert all(group["in_range"] for group in result["skipped"]) and len(result["skipped"]) == 2


def test_a_hundred_steps_survive_sigkill(gpu):
    def launches():
        return sum(file.stat().st_size // 56 for file in gpu.folder.glob("run/attempts/*/records/*/launches"))

    with gpu.start("run", "-q", "-o", "run", "--engine", "cupti", "--", *gpu.workload("gpt_train", 100)) as process:
        try:
            wait_until(lambda: launches() > 40_000)
        finally:
            process.kill()
    wait_until(lambda: not gpu.processes(), 30)
    assert 7_000 < flops(gpu.json("report", "run", status=3))[1] < 17_100
    result = gpu.json("resume", "run")
    assert flops(result) == (100 * gpt_step(gpu), 17_100, 61_300, 0)
    assert (result["starts"], result["drift"], result["skipped"]) == (2, None, [])
