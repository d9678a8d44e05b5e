"""Where ncu's time for one launch goes, and whether any setting shortens it. Needs a Hopper GPU.

    python benchmarks/launch_cost.py [--model gpt_train] [--modes kernel range] [--variants ...]

The program times its own launches, and its main thread is sampled meanwhile. Prints a line of JSON for each variant.
"""

import argparse
import json
import os
import resource
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ncu_batch.examples.tiny_matmul import Driver

TESTS = Path(__file__).resolve().parents[1] / "tests"
COUNTER = "sm__ops_path_tensor_src_bf16_dst_fp32.sum"
LEAN = {"--clock-control": "none", "--cache-control": "none", "--import-sass": "off", "--apply-rules": "off"}
MODES = {"kernel": {"--profile-from-start": "off"}, "range": {"--replay-mode": "app-range"}}
LAUNCHES = {"kernel": 100, "range": 1000}
GPT_LAUNCHES = 784
LONG_NAMES = "|".join(f"_ZN2at6native{number}{'x' * 160}" for number in range(40))  # as a training step excludes
TENSOR_KERNELS = {"--kernel-name": "regex:nvjet|cudnn"}  # the 195 launches of a gpt_train step that ncu-batch measures
# On x86-64.
CALLS = {"7": "poll", "16": "ioctl", "35": "sleep", "74": "fsync", "202": "futex", "230": "sleep", "232": "poll"}


@dataclass(frozen=True)
class Variant:
    flags: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    prefix: tuple[str, ...] = ()
    modes: tuple[str, ...] = tuple(MODES)


def other_names() -> str:
    """The whole names of gpt_train's other kernels."""
    query = "SELECT DISTINCT value FROM CUPTI_ACTIVITY_KIND_KERNEL JOIN StringIds ON id = mangledName"
    with closing(
        sqlite3.connect(f"{(TESTS / 'recordings' / 'gpt_train.sqlite').as_uri()}?immutable=1", uri=True)
    ) as trace:
        return "|".join(name for (name,) in trace.execute(query) if "nvjet" not in name and "cudnn" not in name)


VARIANTS = {
    "lean": Variant(),
    "recording code": Variant({"--import-sass": "on"}),
    "fp16 counter": Variant({"--metrics": "sm__ops_path_tensor_op_hgmma_src_fp16.sum"}, modes=("kernel",)),
    "no launch matches": Variant({"--kernel-name": "regex:^none$"}, modes=("kernel",)),
    "none matches a long filter": Variant({"--kernel-name": f"regex:^(?!({LONG_NAMES}|.*)$)"}, modes=("kernel",)),
    "tensor kernels": Variant(TENSOR_KERNELS, modes=("kernel",)),
    "tensor kernels, recording code": Variant({**TENSOR_KERNELS, "--import-sass": "on"}, modes=("kernel",)),
    "tensor kernels, by exclusion": Variant(
        {"--kernel-name-base": "mangled", "--kernel-name": f"regex:^(?!({other_names()})$).*"}, modes=("kernel",)
    ),
    "no extra suffixes": Variant({"--disable-extra-suffixes": ""}),
    "no hardware counter": Variant({"--metrics": "launch__grid_size"}, modes=("kernel",)),
    "application replay": Variant({"--replay-mode": "application"}, modes=("kernel",)),
    "one process": Variant({"--target-processes": "application-only"}),
    "tcp": Variant(variables={"NV_COMPUTE_PROFILER_LOCAL_CONNECTION_OVERRIDE": "tcp"}),
    "two cores": Variant(prefix=("taskset", "-c", "0,1")),
    "malloc keeps its memory": Variant(
        variables={"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
    ),
}


def launcher(model: str | None) -> tuple[Callable[[], object], int]:
    """What to repeat, and how many launches it makes."""
    if not model:
        driver = Driver()
        return lambda: driver.launch(1), 1
    sys.path.insert(0, str(TESTS / "workloads"))
    import zoo

    return zoo.gpt_train(), GPT_LAUNCHES


def program(launches: int, model: str | None) -> None:
    step, size = launcher(model)
    step(), step()
    driver = Driver()
    driver.call("cuCtxSynchronize")
    driver.call("cuProfilerStart")
    step()  # the first launch also sets the counters up, and each kernel's first has its code recorded
    steps = -(-launches // size)
    print(f"\nbegin {os.getpid()}", flush=True)
    before, began = resource.getrusage(resource.RUSAGE_THREAD), time.monotonic()
    for _ in range(steps):
        step()
    driver.call("cuCtxSynchronize")
    after, seconds = resource.getrusage(resource.RUSAGE_THREAD), time.monotonic() - began
    driver.call("cuProfilerStop")
    spent = {
        "ms": 1000 * seconds,
        "stop_ms": 1000 * (time.monotonic() - began - seconds),  # a range's results are gathered here
        "user_ms": 1000 * (after.ru_utime - before.ru_utime),
        "system_ms": 1000 * (after.ru_stime - before.ru_stime),
        "waits": after.ru_nvcsw - before.ru_nvcsw,
        "page_faults": after.ru_minflt - before.ru_minflt,
    }
    print("\nend", json.dumps({name: round(value / steps / size, 3) for name, value in spent.items()}), flush=True)


def sample(pid: str, states: Counter[str], done: threading.Event) -> None:
    while not done.wait(0.0007):
        call = Path(f"/proc/{pid}/syscall").read_text().split()[0]
        states[CALLS.get(call, call)] += 1


def measure(mode: str, variant: Variant, model: str | None) -> dict[str, Any]:
    states: Counter[str] = Counter()
    done, figures, began = threading.Event(), {}, time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        flags = {**LEAN, "--metrics": COUNTER, "--export": f"{folder}/report", **MODES[mode], **variant.flags}
        command = [*variant.prefix, "ncu", *(word for pair in flags.items() for word in pair if word)]
        command += [sys.executable, __file__, "--program", str(LAUNCHES[mode]), *(["--model", model] if model else [])]
        with subprocess.Popen(command, env=os.environ | variant.variables, stdout=subprocess.PIPE, text=True) as ncu:
            for line in ncu.stdout or ():
                word, _, rest = line.strip().partition(" ")
                if word == "begin":
                    threading.Thread(target=sample, args=(rest, states, done), daemon=True).start()
                elif word == "end":
                    done.set()
                    figures = json.loads(rest)
    shares = {state: round(count / states.total(), 2) for state, count in states.most_common(4)}
    return {**figures, "main_thread": shares, "seconds": round(time.monotonic() - began, 1), "status": ncu.returncode}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", choices=["gpt_train"], help="in place of one tiny kernel")
    parser.add_argument("--modes", nargs="*", choices=MODES, default=list(MODES))
    parser.add_argument("--variants", nargs="*", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--program", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.program:
        program(args.program, args.model)
        return
    for mode in args.modes:
        for name in (name for name in args.variants if mode in VARIANTS[name].modes):
            row = {"program": args.model or "tiny_matmul", "mode": mode, "variant": name}
            print(json.dumps(row | measure(mode, VARIANTS[name], args.model)), flush=True)


if __name__ == "__main__":
    main()
