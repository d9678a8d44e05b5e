"""Ways in which the ncu engine could give a wrong total, or give up too late."""

import json
import shutil
import subprocess
import sys

import pytest
from harness import ROOT, flops, wait_until

from ncu_batch.model.errors import BadInput
from ncu_batch.model.request import Scope

PREAMBLE = f"""import json, os, sys, time
sys.path.insert(0, {str(ROOT / "tests")!r})
from standin.cuda import launch, send, under_ncu
def gemm(work, kernel="_Z4gemmv", **more): launch(kernel, "bf16", work, **more)
def gated(works):  # under ncu, the eleventh launch waits for the file `go`
    for place, work in enumerate(works):
        while place == 10 and under_ncu() and not os.path.exists("go"):
            time.sleep(0.05)
        gemm(work)
"""
OLD, NEW = [1000] * 4 + [1] * 16, [5] * 4 + [1] * 12 + [70] * 4  # alike only around the interruption
NCU = ("--engine", "ncu")


def program(machine, body):
    (machine.folder / "program.py").write_text(PREAMBLE + body + "\n")
    return [sys.executable, "program.py"]


def interrupt(machine, command, meanwhile=lambda: None):
    with machine.start("run", "-q", "-o", "run", *NCU, "--kernel-timeout", "1h", "--", *command) as process:
        wait_until(lambda: machine.launches_logged() >= 10)
        meanwhile()
        process.terminate()
        assert process.wait() == 130
    (machine.folder / "go").touch()


@pytest.mark.parametrize("rank", [None, "0"])
def test_a_proof_is_not_lent_to_another_process(standin, rank):
    standin.variables |= {"RANK": rank} if rank else {}
    command = " ".join(program(standin, "time.sleep(0.5)\nfor _ in range(50): launch('_Z4stepv', *eval(sys.argv[1]))"))
    result = standin.run(["sh", "-c", f"{command} None,0 && {command} \\'bf16\\',1000"], *NCU)
    assert flops(result)[0] == 50_000


@pytest.mark.parametrize("argument", ["config.json", "--config=config.json", "-cconfig.json"])
def test_resume_refuses_after_a_named_file_has_changed(standin, argument):
    (config := standin.folder / "config.json").write_text(json.dumps(OLD))
    interrupt(standin, [*program(standin, "gated(json.load(open('config.json')))"), argument])
    config.write_text(json.dumps(NEW))
    assert "config.json has changed" in standin.cli("resume", "run", status=2).stderr
    config.write_text(json.dumps(OLD))
    assert flops(standin.json("resume", "run"))[0] == sum(OLD)


def test_a_named_file_that_the_program_writes_does_not_stop_a_resume(standin):
    (standin.folder / "log.txt").write_text("from an earlier start")
    interrupt(standin, [*program(standin, f"open(sys.argv[1], 'a').write('.')\ngated({OLD})"), "log.txt"])
    assert flops(standin.json("resume", "run"))[0] == sum(OLD)


def test_resume_refuses_without_the_inventory_and_a_copy_is_not_running(standin):
    def copy():
        subprocess.run(["cp", "-r", "run", "copy"], cwd=standin.folder, check=False)  # drafts come and go
        assert [standin.json("status", name)["state"] for name in ("run", "copy")] == ["running", "unfinished"]

    interrupt(standin, program(standin, f"gated({OLD})"), copy)
    shutil.rmtree(standin.folder / "run/attempts/001")
    assert "the attempt that listed them is gone" in standin.cli("resume", "run", status=2).stderr


def test_a_graph_that_ncu_passes_over_is_missing_even_after_drift(standin):
    standin.set_ncu(warning="Kernel nodes of a graph which can have conditional nodes are not supported for profiling.")
    body = """gemm(1, "tuned_b" if under_ncu() else "tuned_a")
for _ in range(0 if under_ncu() else 10): gemm(1000, "node", api="cudaGraphLaunch_v10000")"""
    result = standin.run(program(standin, body), *NCU, status=3)
    assert flops(result)[:2] == (1, 1) and any("conditional nodes" in warning for warning in result["warnings"])


@pytest.mark.parametrize(("metric", "value"), [("tensor_flops", 7), ("time", 5000)])
def test_a_graph_launched_from_the_device_makes_the_total_a_lower_bound(standin, metric, value):
    standin.set_ncu(warning='Kernel "0:k" contains one or more device-side graph launches, which are not profiled.')
    body = "send('call', api='cudaGraphUpload_v11010')\ngemm(7, api='cudaGraphLaunch_v10000')"
    total = standin.run(program(standin, body), *NCU, "-m", metric, status=3)["totals"][metric]
    assert (total["value"], total["complete"], total["missing"]) == (value, False, 1)


def test_records_that_nsys_dropped_are_measured_by_ncu(standin):
    body = """for _ in range(10 if under_ncu() else 4): gemm(1, duration=100)
if not under_ncu(): send("diagnose", text="CUPTI dropped 6 records. Some CUPTI events might be missing.")"""
    assert standin.run(program(standin, body), *NCU, "-m", "time")["totals"]["time"]["value"] == 1000


def test_unknown_warnings_are_shown_and_harmless_ones_are_not(standin):
    standin.set_ncu(warning="The flux is low.")
    texts = ["The flux is high.", "No NVTX events collected. Does the process use NVTX?"]
    result = standin.run(program(standin, f"gemm(1)\nfor text in {texts}: send('diagnose', text=text)"), *NCU)
    assert result["warnings"] == ["ncu warned: The flux is low.", "nsys warned: The flux is high."]


def test_no_launches_names_another_profiler(standin):
    assert "another profiler" in standin.cli("run", *NCU, "--", "true", status=1).stderr


def test_a_program_that_fails_before_its_first_launch_is_soon_given_up(standin):
    body = "if under_ncu(): sys.exit('no licence')\nfor _ in range(12): gemm(1)"
    result = standin.run(program(standin, body), *NCU, status=3)
    assert result["starts"] <= 5 and "before any launch" in result["skipped"][0]["reason"]


def test_a_lock_file_that_ncu_cannot_open_is_no_crashing_launch(standin):
    standin.set_ncu(error="InterprocessLockFailed: Failed to open lock file for writing")
    done = standin.cli("run", "-o", "run", *NCU, "--", *program(standin, "gemm(1)"), status=1)
    assert "Set TMPDIR" in done.stderr and len(standin.attempts()) == 3


def test_a_program_that_fails_only_under_nvtx_is_listed_without_it(standin):
    body = "if b'nvtx' in open(f'/proc/{os.getppid()}/cmdline', 'rb').read().split(b'--sample')[0][-20:]: sys.exit(1)"
    result = standin.run(program(standin, f"{body}\ngemm(3)"), *NCU)
    assert (flops(result)[0], result["starts"]) == (3, 3) and "NVTX" in result["notes"][-1]


@pytest.mark.parametrize("pattern", ["a{99999999999}", "((a{999}){999}){999}", "(" * 5000])
def test_a_pattern_that_cannot_be_compiled_is_bad_input(pattern):
    with pytest.raises(BadInput, match="--kernel"):
        Scope(kernel=(pattern,))


def test_a_pattern_that_backtracks_without_end_gets_an_answer():
    assert not Scope(kernel=(r"(\w+_?)+conv",)).takes("sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x128x64")
    with pytest.raises(BadInput, match="in time"):
        Scope(kernel=(r"^(a|aa)+\1\d",)).takes("a" * 200)
