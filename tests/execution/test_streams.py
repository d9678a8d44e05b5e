import json
import os
import subprocess
import sys

from harness import flops

GEMM = {"kernel": "_Z4gemmv", "kind": "bf16", "work": 3}


def start(standin, redirect, *arguments, **streams):
    command = ["sh", "-c", f'exec "$@" {redirect}', "sh", sys.executable, "-m", "ncu_batch", *arguments]
    variables = {name: value for name, value in standin.variables.items() if name != "PYTHONUNBUFFERED"}
    return subprocess.run(command, cwd=standin.folder, env=variables, text=True, timeout=300, **streams)


def test_a_run_needs_no_standard_stream(standin):
    assert start(standin, "<&- >&- 2>&-", "run", "-o", "run", "--", *standin.script(GEMM)).returncode == 0
    report = start(standin, "2>&-", "report", "--json", "run", stdout=subprocess.PIPE)
    assert flops(json.loads(report.stdout)) == (3, 1, 0, 0)


def test_an_error_keeps_its_status_when_nobody_reads_stderr(standin):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as broken:
        assert start(standin, "", "run", stderr=broken).returncode == 2


def test_a_full_stdout_is_one_message(standin):
    done = start(standin, "> /dev/full", "metrics", stderr=subprocess.PIPE)
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and "No space left" in done.stderr
