"""A night's sweep and a check of reproducibility, on the stand-ins and, with `-m gpu`, on real hardware.

NCU_BATCH_TEST_SWEEP names a sweep file, such as configs/zoo.yaml, whose models then join the killed sweep.
NCU_BATCH_TEST_SWEEP_OUTPUT names the folder to keep that sweep in. Afterwards, `ncu-batch sweep FILE -o FOLDER`
measures nothing again and leaves that file's models alone in the folder's reports.
"""

import os
import sys
from pathlib import Path

import yaml
from harness import wait_until

from ncu_batch.sweep import is_sweep
from sweep.helpers import attempts, outcome, runs, write

PRODUCT = 8192
EXTRA_MATMUL = """
import sys
from pathlib import Path
from ncu_batch.examples.tiny_matmul import Driver

driver = Driver()
for layer in range(1, 7):
    driver.launch(layer, 1)
    if layer == 4 and Path(sys.argv[1]).read_text() == "hard":
        driver.launch(1000, 3)
driver.call("cuCtxSynchronize")
"""


def real_models(machine):
    if not (machine.real and (named := os.environ.get("NCU_BATCH_TEST_SWEEP"))):
        return {f"steady{n}": machine.driver_workload("steady", n) for n in (3, 4)}
    file = Path(named).absolute()
    defaults = yaml.safe_load(file.read_text())
    models = [defaults | model for model in defaults.pop("models")]
    return {m.pop("name"): m | {"folder": str(file.parent / m.get("folder", "."))} for m in models}


def test_a_sweep_that_is_killed_half_way_ends_with_the_right_status_for_each(machine):
    kept = os.environ.get("NCU_BATCH_TEST_SWEEP_OUTPUT") if machine.real else None
    out, good = Path(kept).absolute() if kept else machine.folder / "out", real_models(machine)
    hangs = {"command": machine.workload("handshake", 120), "retries": 0, "kernel_timeout": "5s"}
    file = write(machine, {"handshake": hangs, "crash": [sys.executable, "-c", "1/0"], **good})
    with machine.start("sweep", file, "-o", out, "--quiet") as sweep:
        wait_until(lambda: is_sweep(out))
        victim = Path(runs(machine, out)[2 + (len(good) - 1) // 2].label)
        # Just as ncu is started, so that the kill wastes next to no GPU time.
        wait_until(lambda: (victim / "attempts" / "002" / "plan.json").exists() or sweep.poll() is not None, 900)
        sweep.kill()
    wait_until(lambda: not machine.processes())
    half_way, before = outcome(machine, out), attempts(machine, out)
    assert [run[2] for run in half_way[:2]] == ["complete", "failed"] and half_way[-1][2] == "waiting"

    machine.cli("resume", out, status=1)
    ended = outcome(machine, out)
    assert ended[:2] == [("handshake", 1, "complete", 29_573_120), ("crash", 1, "failed", None)]
    assert [run[:3] for run in ended[2:]] == [(name, 1, "complete") for name in good]
    for name, _, _, value in ended[2:]:
        assert value == PRODUCT * sum(range(int(name[-1]) + 1)) if name.startswith("steady") else value > 10**9
    assert before.items() <= attempts(machine, out).items()
    for run in runs(machine, out)[2:]:
        assert [attempt.plan.purpose for attempt in run.stored.attempts].count("inventory") == 1


def test_three_repeats_are_identical(machine):
    program = machine.workload("resnet50" if machine.real else "gemms")
    assert "identical" in machine.cli("run", "--repeat", 3, "-o", "out", "--", *program).stdout
    found = outcome(machine)
    assert [run[1:] for run in found] == [(repeat, "complete", found[0][3]) for repeat in (1, 2, 3)]
    assert found[0][3] > 10**9


def test_compare_names_a_data_dependent_launch_and_accounts_for_it(machine):
    python = machine.driver_workload("steady")[0]
    (machine.folder / "model.py").write_text(EXTRA_MATMUL)
    for data in ("easy", "hard"):
        (machine.folder / "data.txt").write_text(data)
        machine.run([python, "model.py", "data.txt"], out=data)
    (comparison,) = machine.json("compare", "easy", "hard", status=1)["comparisons"]
    (difference,) = comparison["differences"]
    absent, extra = difference["parting"]["launches"]
    assert (absent, extra["index"], extra["name"], extra["grid"]) == (None, 4, "tiny_matmul", "3x1x1")
    flops = difference["metrics"]["tensor_flops"]
    assert flops["difference"] == PRODUCT * 1000 * 3
    assert [(cause["cause"], cause["difference"]) for cause in flops["causes"]] == [("counts", flops["difference"])]
