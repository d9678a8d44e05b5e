"""--steps in PyTorch programs. The real torch finds the steps, and the stand-in makes their launches."""

import pytest
from harness import flops

pytest.importorskip("torch")

LOOP = """
import torch
model = torch.nn.Linear(2, 2)
for _ in range(20): gemm(5000, "load")
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for n in range(STEPS):
    model(torch.ones(2)).sum().backward()
    for _ in range(30 if n < 2 else 0): gemm(1000, f"trial{n}")
    gemm(n, "forward"); launch("add"); time.sleep(0.01)
    optimizer.step()
open("ended", "w")
"""


def test_auto_begins_after_two_steps_that_are_alike(auto, program):
    result = auto.run(program("STEPS = 1000" + LOOP), "--steps", "auto")
    assert flops(result) == (5 + 6 + 7, 3, 3, 0) and result["starts"] == 1 and not (auto.folder / "ended").exists()
    assert (result["scope"], result["steps"], result["totals"]["tensor_flops"]["per_step"]) == ("steps 5:8", 3, 6)
    assert "those of the PyTorch loop" in " ".join(result["notes"])


def test_numbered_steps_are_those_of_the_loop(auto, program):
    assert flops(auto.run(program("STEPS = 1000" + LOOP), "--steps", "2:4", "--timed-steps", 4)) == (5, 2, 2, 0)


@pytest.mark.parametrize("steps", [3, 7])
def test_a_loop_that_is_too_short_for_auto(auto, program, steps):
    done = auto.cli("run", "--steps", "auto", "--", *program(f"STEPS = {steps}" + LOOP), status=2)
    assert f"ended after {steps} steps, before --steps auto" in done.stderr


def test_a_loop_without_modules_is_found_from_its_launches(auto, program):
    result = auto.run(program("import torch\nfor n in range(6): gemm(7)"), "--steps", "auto")
    assert result["totals"]["tensor_flops"]["per_step"] == 7
