"""Check this machine, with a fix for each fault, and measure a tiny kernel of known FLOPs."""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from ncu_batch.cli import options
from ncu_batch.model.errors import COMPLETE, FAILED, Error
from ncu_batch.model.request import DEFAULT_METRIC, Request

T = TypeVar("T")


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_tool_options(parser)


def _check(name: str, action: Callable[[], T], describe: Callable[[T], str]) -> T | None:
    try:
        found = action()
    except Error as error:
        print(f"FAULT {name:<12}{error}", flush=True)
        return None
    print(f"ok    {name:<12}{describe(found)}", flush=True)
    return found


def main(args: argparse.Namespace) -> int:
    from ncu_batch.collect import preflight
    from ncu_batch.engines.ncu.find import find_ncu, find_nsys
    from ncu_batch.process.gpu import visible_gpus

    gpus = _check("GPU", lambda: visible_gpus(os.environ), lambda g: f"{len(g)} x {g[0].name}, driver {g[0].driver}")
    chip = _check("chip", lambda: preflight.chip_for(gpus), lambda c: f"{c.name} ({c.family})") if gpus else None
    ncu = _check("ncu", lambda: find_ncu(args.ncu, chip.name if chip else None), lambda t: f"{t.version} at {t.path}")
    nsys = _check("nsys", lambda: find_nsys(args.nsys, ncu), lambda tool: f"{tool.version} at {tool.path}")
    room = _check("disk", lambda: preflight.check_room(Path()), lambda free: f"{free / 2**30:.0f} GiB free here")
    if not (gpus and chip and ncu):
        return FAILED
    metrics = _check("metrics", lambda: preflight.resolve_metrics((DEFAULT_METRIC,), ncu, chip), lambda f: f[0].name)

    def allowed() -> bool:
        preflight.check_permission(ncu, gpus)
        return True

    permission = _check("permission", allowed, lambda _: "counters may be read")
    if not (nsys and room and metrics and permission):
        return FAILED
    flops = _check("measurement", lambda: _measure(args), lambda flops: f"{flops:,} FLOPs, exactly as expected")
    return COMPLETE if flops else FAILED


def _measure(args: argparse.Namespace) -> int:
    from ncu_batch.collect.loop import begin
    from ncu_batch.examples import TINY_MATMUL
    from ncu_batch.examples.tiny_matmul import FLOPS
    from ncu_batch.execution.session import RunOptions
    from ncu_batch.report.text import headline

    with tempfile.TemporaryDirectory(prefix="ncu-batch-") as scratch:
        request = Request((sys.executable, str(TINY_MATMUL)), scratch, ncu=args.ncu, nsys=args.nsys, retries=0)
        run = begin(request, Path(scratch, "run"), RunOptions(budget=120, quiet=True))
        total = run.result.totals[DEFAULT_METRIC]
    if not total.complete or total.value != FLOPS:
        said = run.attempts[-1].outcome.detail
        raise Error(f"expected {FLOPS:,} FLOPs and got {headline(total)}. {said} `ncu-batch demo` keeps the logs.")
    return FLOPS
