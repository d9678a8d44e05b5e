"""The launches in a file, for `ncu-batch kernels FILE`."""

import gzip
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from ncu_batch.importers import load_kernels
from ncu_batch.model.errors import BadInput

RECORDINGS = Path(__file__).resolve().parents[1] / "recordings"
TRACE = """Processing [ladder.sqlite] with [cuda_gpu_trace.py]...
Start (ns),Duration (ns),CorrId,GrdX,GrdY,GrdZ,BlkX,BlkY,BlkZ,Bytes (MB),Device,Ctx,Strm,Name
790164162,1024,120,,,,,,,0.001,NVIDIA H200 (0),1,7,[CUDA memset]
790630047,2656,126,1,1,1,32,1,1,,NVIDIA H200 (0),1,14,"rung(const __half *, float *, int)"
790655807,3936,127,2,1,1,32,1,1,,NVIDIA H200 (0),1,13,"rung(const __half *, float *, int)"
"""
SUMMARY = """Time (%),Total Time (us),Instances,Avg (us),Name
100.0,6.592,2,3.3,"rung(const __half *, float *, int)"
"""
ALL_WORK = """Time (%),Total Time (ns),Instances,Avg (ns),Category,Operation
86.6,6592,2,3296.0,CUDA_KERNEL,"rung(const __half *, float *, int)"
13.4,1024,1,1024.0,MEMORY_OPER,[CUDA memset]
"""
LOOK_ALIKES = {
    "NVTX range summary": "Time (%),Total Time (ns),Instances,Avg (ns),Style,Range\n74.1,1625,28,58.1,PushPop,step\n",
    "API calls": "Time (%),Total Time (ns),Num Calls,Avg (ns),Name\n99.6,1479,2,739.5,cudaMalloc\n",
    "memory copies": "Time (%),Total Time (ns),Count,Avg (ns),Operation\n100.0,1024,1,1024.0,[CUDA memset]\n",
}
OTHERS = "\n".join(LOOK_ALIKES.values())


@pytest.mark.parametrize("name", ["gpt_train.sqlite", "gpt_train_bf16.ncu-rep.xz"])
def test_both_profilers_list_one_training_step_alike(name):
    result = load_kernels(str(RECORDINGS / name))
    assert (result.launches, result.kernels, result.formulas, result.exit_code) == (784, 53, (), 0)
    assert (result.table.launches["duration"] > 0).all()


def test_a_compressed_trace_and_a_selection(tmp_path):
    (tmp_path / "trace").write_bytes(gzip.compress((RECORDINGS / "handshake.sqlite").read_bytes()))
    assert load_kernels(str(tmp_path / "trace"), exclude=["waiter"]).launches == 9


def test_a_kernel_whose_name_is_not_mangled_still_has_a_name():
    assert all(load_kernels(str(RECORDINGS / "gemms.ncu-rep")).table.launches["name"])


@pytest.mark.parametrize("text", [TRACE, SUMMARY, ALL_WORK, OTHERS + SUMMARY + OTHERS, SUMMARY + TRACE])
def test_nsys_csv_gives_each_launch_once_and_no_memory_operation(tmp_path, text):
    (tmp_path / "stats").write_text(text)
    result = load_kernels(str(tmp_path / "stats"))
    assert (result.launches, result.kernels, result.table.launches["duration"].sum()) == (2, 1, 6592)
    assert result.exit_code == 0


def test_a_trace_that_was_cut(tmp_path):
    (tmp_path / "stats").write_text(TRACE[:-20])
    result = load_kernels(str(tmp_path / "stats"))
    assert (result.table.launches["grid"].tolist(), result.exit_code) == (["1x1x1"], 3)


@pytest.mark.parametrize("what", LOOK_ALIKES)
def test_look_alikes_are_named(tmp_path, what):
    (tmp_path / "stats").write_text(LOOK_ALIKES[what])
    with pytest.raises(BadInput, match=f"{what}, not a kernel report"):
        load_kernels(str(tmp_path / "stats"))


@pytest.mark.parametrize(("text", "status"), [("CUPTI dropped 7 records", 3), ("Something new went wrong", 0)])
def test_what_nsys_warned_of_is_shown(tmp_path, text, status):
    (tmp_path / "trace").write_bytes((RECORDINGS / "ladder.sqlite").read_bytes())
    with closing(sqlite3.connect(tmp_path / "trace")) as database, database:
        database.execute("DROP TABLE IF EXISTS DIAGNOSTIC_EVENT")
        database.execute("CREATE TABLE DIAGNOSTIC_EVENT (globalPid, severity, text)")
        database.execute("INSERT INTO DIAGNOSTIC_EVENT VALUES (0, 2, ?)", (text,))
    result = load_kernels(str(tmp_path / "trace"))
    assert (result.launches, result.exit_code) == (12, status)
    assert text.split()[1] in result.warnings[0]
