"""ncu-batch as a user gets it: installed outside the checkout."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from harness import ROOT, flops

pytestmark = pytest.mark.skipif(not (shutil.which("git") and (ROOT / ".git").exists()), reason="needs a git checkout")


def pip(*arguments, compiler=True):
    variables = os.environ | ({} if compiler else dict.fromkeys(("CC", "CXX"), "no-such-compiler"))
    command = [sys.executable, "-m", "pip", *arguments, "--no-deps", "--no-cache-dir"]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    if done.returncode and "setuptools" in done.stderr and "No matching distribution" in done.stderr:
        pytest.skip("needs a package index, for setuptools")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("compiler", [True, False], ids=["g++", "no compiler"])
@pytest.mark.parametrize("source", ["wheel", "git URL"])
def test_the_demo_works_from_an_installed_copy(standin, source, compiler):
    if compiler and not shutil.which("g++"):
        pytest.skip("needs g++")
    target, package = standin.folder / "site", f"git+{ROOT.as_uri()}"
    if source == "wheel":
        pip("wheel", package, "--wheel-dir", standin.folder, compiler=compiler)
        (package,) = standin.folder.glob("*-py3-none-*.whl")
    pip("install", package, "--target", target, compiler=compiler)
    assert (target / "ncu_batch/inject/native/libncu_batch.so").exists() == compiler

    def installed(*arguments):
        variables = standin.variables | {"PYTHONPATH": str(target)}
        command = [target / "bin" / "ncu-batch", *arguments]
        return subprocess.run(command, cwd=standin.folder, env=variables, capture_output=True, text=True, check=True)

    launcher = json.loads(
        installed(
            "run", "--json", "--", "sh", "-c", f"echo $PYTHONPATH >> seen; {' '.join(standin.workload('ladder'))}"
        ).stdout
    )
    assert flops(launcher)[0] == 134_348_800
    assert (standin.folder / "seen").read_text().startswith(os.path.join(target, "ncu_batch"))

    standin.driver_workload("steady")  # skips where `doctor` would have no driver to measure with
    doctor = installed("doctor").stdout
    assert ("installed without its C++ library" in doctor) != compiler
    assert compiler or "Without it, every run needs ncu" in doctor

    standin.set_gpu(gone=str(standin.folder))
    shown = installed("demo")
    assert "no NVIDIA GPU" in shown.stderr and "RECORDING" in shown.stdout and "proven zero, 0 missing" in shown.stdout
    installed("report", target / "ncu_batch" / "examples" / "recorded_run", "--html", "page.html")
    assert "<script" in (standin.folder / "page.html").read_text()
