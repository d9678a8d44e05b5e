"""The measured program's Python may be older than ours."""

import shutil
import subprocess
from pathlib import Path

import pytest

import ncu_batch.inject

PROGRAM = """
import importlib, os, sys, time, types
sys.path.insert(0, sys.argv[1])
for file in os.listdir(os.path.join(sys.argv[1], "inject", "pytorch")):
    if file.endswith(".py"):
        importlib.import_module("inject.pytorch." + file[:-3])
from inject.pytorch import lines
marks = []
lines.Lines(types.SimpleNamespace(__file__="/nowhere/torch/x.py"), lambda kind, text: marks.append(text)).start()
def slow():
    time.sleep(0.01)
time.sleep(0.01 if slow() is None else 0)
print(*marks)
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
    assert done.stdout.split()[-2:] == ["model.py:11", "model.py:12"]
