"""The measured program's Python may be older than ours."""

import shutil
import subprocess
from pathlib import Path

import pytest

import ncu_batch.inject

PROGRAM = """
import importlib, os, sys, threading, time, types
sys.path.insert(0, sys.argv[1])
for file in os.listdir(os.path.join(sys.argv[1], "inject", "pytorch")):
    if file.endswith(".py"):
        importlib.import_module("inject.pytorch." + file[:-3])
from inject.pytorch import lines
marks = []
followed = lines.Lines(types.SimpleNamespace(__file__="/nowhere/torch/x.py"), lambda kind, text: marks.append(text))
def slow():
    time.sleep(0.01)
def batches():
    while True:
        yield
        time.sleep(0.01)
def serve():
    asked.wait()
    time.sleep(0.01)
asked, generator, thread = threading.Event(), batches(), threading.Thread(target=serve)
thread.start(), next(generator)
followed.start()
asked.set(), thread.join(), next(generator)
time.sleep(0.01 if slow() is None else 0)
print(*marks)
followed.stop()
del marks[:]
slow()
print(marks, sys.gettrace())
"""


@pytest.mark.parametrize("minor", range(6, 14))
def test_it_loads_and_follows_lines(minor, tmp_path):
    python = shutil.which(f"python3.{minor}")
    if not python or subprocess.run([python, "-V"], capture_output=True).returncode:
        pytest.skip(f"needs python3.{minor} on PATH")
    (tmp_path / "model.py").write_text(PROGRAM)
    shutil.copytree(Path(ncu_batch.inject.__file__).parent, tmp_path / "tool" / "inject")
    done = subprocess.run([python, "model.py", tmp_path / "tool"], cwd=tmp_path, capture_output=True, text=True)
    assert done.stderr == ""
    marks, after_stop = done.stdout.splitlines()
    assert marks.split()[-2:] == ["model.py:11", "model.py:23"]
    assert {"model.py:15", "model.py:18"} <= set(marks.split()), "a generator and a thread that began earlier"
    assert after_stop == "[] None"
