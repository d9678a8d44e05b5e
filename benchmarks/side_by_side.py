"""ncu-batch beside the alternatives, on one Hopper GPU: wall time from command to answer, and each answer's error.

    python benchmarks/side_by_side.py -o results/benchmarks/side_by_side.json [--rows "gemms: plain" ...]

A way that would take minutes is timed on its first launches and extrapolated. It is labelled so, and has no answer.
Figures are added to the file as they come, so the table can be filled in several sittings on one kind of card.
A work's `ncu-batch` row has to come before its other ncu rows, and `plain` before `shell loop`.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import psutil

from ncu_batch import engines
from ncu_batch.collect import preflight
from ncu_batch.formats.report import read_report
from ncu_batch.model.request import Request
from ncu_batch.runs import load, open_run

WORKLOADS = Path(__file__).parents[1] / "tests" / "workloads"
OPS = "sm__ops_path_tensor_{}.sum"
FLOATING = [OPS.format(f"src_{kind}") for kind in ("fp16", "bf16_dst_fp32", "tf32_dst_fp32", "fp8", "fp64")]
SEVEN = [*FLOATING, OPS.format("src_int8"), OPS.format("src_int1")]
LEAN = ["--cache-control", "none", "--import-sass", "off", "--apply-rules", "off"]
# The command line, which then prints its own CPU time, without the profilers'.
NCU_BATCH = "import sys, time, ncu_batch.cli; s = ncu_batch.cli.main(); print(time.process_time()); sys.exit(s)"
Figures = dict[str, Any]


@dataclass(frozen=True)
class Work:
    model: str
    steps: int
    right_counters: list[str]  # what an expert knows to ask for
    shorter: str | None = None  # the same model in fewer steps, whose samples serve here too
    sample: int = 200  # launches that the plain command is timed on
    runs: str | None = None  # the folder for ncu-batch's runs

    @property
    def command(self) -> list[str]:
        return [sys.executable, str(WORKLOADS / "zoo.py"), self.model, str(self.steps)]


WORK = {
    "gemms": Work("gemms", 1, FLOATING),
    "resnet50 10": Work("resnet50", 10, FLOATING[:1]),
    "gpt_train 10": Work("gpt_train", 10, FLOATING[1:2]),
    "gpt_train 100": Work("gpt_train", 100, FLOATING[1:2], "gpt_train 10"),
}


def timed(command: list[str]) -> tuple[float, list[tuple[float, str]]]:
    """Wall time, and each line of output with its second of arrival."""
    began = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        lines = [(time.monotonic() - began, line) for line in process.stdout or ()]
    if process.returncode:
        raise RuntimeError("".join(line for _, line in lines[-5:]))
    return time.monotonic() - began, lines


def under_ncu(work: Work, counters: list[str], flags: list[str], launches: int, sample: int) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.ncu-rep")
        ncu = ["ncu", "--clock-control", "none", "--profile-from-start", "off", "--export", str(report), *flags]
        seconds, lines = timed([*ncu, "--metrics", ",".join(counters), "--launch-count", str(sample), *work.command])
        with report.open("rb") as file:
            read = read_report(file, FLOATING.__contains__)
    if launches <= sample:
        return {"seconds": seconds, "answer": int(read.launches[list(read.metrics)].to_numpy().sum())}
    done = [second for second, line in lines if "100% - " in line]
    # The later half, since a kernel's first launch also loads its code.
    pace = (done[-1] - done[len(done) // 2]) / (len(done) - 1 - len(done) // 2)
    return {
        "seconds": seconds + pace * (launches - len(done)),
        "sample_seconds": seconds,
        "pace": pace,
        "step_seconds": pace * launches / work.steps,
        "label": f"extrapolated from {len(done)} launches",
    }


@contextmanager
def guardians() -> Iterator[dict[int, float]]:
    """The CPU seconds of ncu-batch's helper processes, whose children are the profilers, as last seen."""
    seconds: dict[int, float] = {}
    done = threading.Event()

    def look() -> None:
        while not done.wait(0.5):
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    if any("process.guardian" in word for word in process.cmdline()):
                        seconds[process.pid] = sum(process.cpu_times()[:2])

    with ThreadPoolExecutor(1) as pool:
        pool.submit(look)
        try:
            yield seconds
        finally:
            done.set()


def ours(work: Work, *flags: str, cold: bool = True) -> Figures:
    if cold:  # as if this model had never been measured
        shutil.rmtree(Path(os.environ["XDG_CACHE_HOME"], "ncu-batch", "code"), ignore_errors=True)
    folder = tempfile.mkdtemp(prefix=f"{work.model}-{work.steps}-", dir=work.runs)
    with guardians() as helpers:
        seconds, lines = timed(
            [sys.executable, "-c", NCU_BATCH, "run", "-q", "-o", folder, *flags, "--", *work.command]
        )
    attempts, result = open_run(folder).attempts, load(folder)
    sizes = result.table.launches["kernel"].value_counts()
    return {
        "seconds": seconds,
        "answer": result.totals["tensor_flops"].value,
        "own_cpu_seconds": float(lines[-1][1]) + sum(helpers.values()),
        "attempts": [{"why": a.plan.why, "seconds": a.outcome.seconds, "pace": a.outcome.pace} for a in attempts],
        "starts": result.details.starts,
        "launches": result.launches,
        "kernels": {str(name): int(count) for name, count in sizes.items()},
        "environment": {key: result.details.environment[key] for key in ("gpu", "driver", "ncu", "software")},
    }


def shell_loop(work: Work, known: Figures) -> Figures:
    """One plain ncu a name: a start for each, and every launch at the plain command's pace."""
    kernels = known["ncu-batch"]["kernels"]
    rarest = sorted(kernels, key=kernels.get)[:2]
    flags = [["--kernel-name-base", "mangled", "--kernel-name", name] for name in rarest]
    start = sum(under_ncu(work, SEVEN, each, 1, 1)["seconds"] for each in flags) / len(flags)
    further = (known["ncu-batch"]["launches"] - len(kernels)) * known["plain"].get("pace", 0)
    return {
        "seconds": start * len(kernels) + further,
        "start_seconds": start,
        "step_seconds": known["plain"].get("step_seconds", 0),
        "label": f"extrapolated from {len(flags)} of {len(kernels)} names",
    }


def nsight_python(work: Work, _: Figures) -> Figures:
    script = Path(__file__).with_name("with_nsight_python.py")
    seconds, lines = timed([sys.executable, str(script), work.model, *work.right_counters])
    answer, step_seconds = json.loads(lines[-1][1])
    return {
        "seconds": seconds + step_seconds * (work.steps - 1),
        "step_seconds": step_seconds,
        "answer": answer * work.steps,
        "label": "extrapolated from 1 step" if work.steps > 1 else "",
    }


def flop_counter(work: Work, _: Figures) -> Figures:
    seconds, lines = timed([*work.command, "--count"])
    found = re.search(r"analytic \w+ (\d+)", "".join(line for _, line in lines))
    return {
        "seconds": seconds,
        "step_seconds": 0,
        "answer": int(found[1]) * work.steps if found else None,
        "label": "one step counted, and multiplied" if work.steps > 1 else "",
    }


def lengthened(sample: Figures, steps: int, more_steps: int) -> Figures:
    """A way that was extrapolated to some steps, extrapolated to more."""
    answer = {"answer": sample["answer"] * more_steps // steps} if sample.get("answer") else {}
    return sample | {"seconds": sample["seconds"] + sample["step_seconds"] * (more_steps - steps)} | answer


WAYS: dict[str, Callable[[Work, Figures], Figures]] = {
    "program alone": lambda work, _: {"seconds": timed(work.command)[0]},
    "ncu-batch": lambda work, _: ours(work),
    "ncu-batch, again": lambda work, _: ours(work, cold=False),
    "ncu-batch, totals only": lambda work, _: ours(work, "--strategy", "range", "--no-annotate"),
    "plain": lambda work, known: under_ncu(work, SEVEN, [], known["ncu-batch"]["launches"], work.sample),
    "expert": lambda work, known: under_ncu(work, work.right_counters, LEAN, known["ncu-batch"]["launches"], 400),
    "shell loop": shell_loop,
    "nsight-python": nsight_python,
    "FlopCounterMode": flop_counter,
}


def table(figures: dict[str, Figures]) -> str:
    rows = ["| Work | Way | Seconds | Times ncu-batch's | Error | |", "|---|---|---:|---:|---:|---|"]
    for name, ways in figures.items():
        exact = ways.get("ncu-batch", {})
        for way, found in ((way, ways[way]) for way in WAYS if way in ways):
            ratio = f"{found['seconds'] / exact['seconds']:.2f}" if "seconds" in found and exact else ""
            error = f"{found['answer'] / exact['answer'] - 1:+.2%}" if found.get("answer") and exact else ""
            seconds = f"{found['seconds']:,.1f}" if "seconds" in found else ""
            rows.append(f"| {name} | {way} | {seconds} | {ratio} | {error} | {found.get('label', '')} |")
    return "\n".join(rows)


def ask_once() -> None:
    """What ncu-batch asks only on its first run on a machine, which no timing is to include."""
    request = Request((sys.executable,), ".")
    list(engines.get("ncu").checks(request, preflight.survey(request, os.environ), os.environ))


def measure(work: Work, way: str, known: Figures, shorter: Figures) -> Figures:
    if work.shorter and "step_seconds" in shorter.get(way, {}):
        return lengthened(shorter[way], WORK[work.shorter].steps, work.steps)
    try:
        return WAYS[way](work, known)
    except RuntimeError as error:
        return {"label": f"failed: {' '.join(str(error).split())[-200:]}"}


def main() -> None:
    rows = [f"{name}: {way}" for name in WORK for way in WAYS]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--rows", nargs="*", choices=rows, default=rows, metavar="'WORK: WAY'", help="default: all")
    parser.add_argument("--sample", type=int, default=Work.sample, help="launches to time the plain command on")
    parser.add_argument("--runs", metavar="DIR", help="keep ncu-batch's runs in this folder")
    args = parser.parse_args()
    figures = json.loads(args.output.read_text()) if args.output.exists() else {}
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        if any("ncu-batch" in row for row in args.rows):
            ask_once()
        for name, way in (row.split(": ") for row in args.rows):
            work = replace(WORK[name], sample=args.sample, runs=args.runs or scratch)
            known = figures.setdefault(name, {})
            known[way] = measure(work, way, known, figures.get(work.shorter, {}))
            args.output.write_text(json.dumps(figures, indent=1) + "\n")
    print(table(figures))


if __name__ == "__main__":
    main()
