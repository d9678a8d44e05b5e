"""Profile some launches of a run again with every section, into an .ncu-rep for NVIDIA's GUI. Prints its path."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from ncu_batch.cli import options
from ncu_batch.model.errors import COMPLETE, INCOMPLETE, BadInput

if TYPE_CHECKING:
    from ncu_batch.engines.ncu.measurements import Measurements
    from ncu_batch.model.launch import Indices


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a run's folder")
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("--launch", type=int, action="append", metavar="N", help="by its index in `kernels --launches`; repeatable")
    add("--kernel", metavar="REGEX", help="the launches of the kernels whose name has a match")
    add("--module", metavar="PATH", help="the launches of this module of `report --by module`")
    add("--top", type=int, metavar="K", help="the longest launch of each of the K kernels that take the most time")
    limit = "for --kernel and --module, the first N launches; each takes seconds (default: 20)"
    parser.add_argument("--limit", type=int, default=20, metavar="N", help=limit)
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: under DIR/captures/")
    options.add_quiet_option(parser)


def main(args: argparse.Namespace) -> int:
    from ncu_batch.engines.ncu.plan import capture as choice

    if args.limit < 1 or (args.top is not None and args.top < 1):
        raise BadInput("--top and --limit must be at least 1.")

    def choose(measurements: "Measurements") -> "Indices":
        if args.launch or args.top:
            return choice.by_index(measurements, args.launch) if args.launch else choice.by_time(measurements, args.top)
        by_module = args.module is not None
        found = (
            choice.by_module(measurements, args.module) if by_module else choice.by_kernel(measurements, args.kernel)
        )
        if len(found) > args.limit:
            print(f"ncu-batch: taking the first {args.limit} of {len(found):,} launches; see --limit", file=sys.stderr)
        return found[: args.limit]

    report, captured, lost = _capture(args, choose)
    print(f"ncu-batch: captured launches {', '.join(map(str, captured))}", file=sys.stderr)
    if len(lost):
        print(f"ncu-batch: could not capture launches {', '.join(map(str, lost))}", file=sys.stderr)
    print(report)
    return INCOMPLETE if len(lost) else COMPLETE


def _capture(args: argparse.Namespace, choose: "Callable[[Measurements], Indices]") -> "tuple[Path, Indices, Indices]":
    """Returns the report, the launches in it, and those that could not be captured."""
    import numpy as np

    from ncu_batch.collect.loop import revisit
    from ncu_batch.engines.ncu.capture import capture, measurements_for
    from ncu_batch.engines.ncu.engine import ENGINE
    from ncu_batch.runs import open_run

    run = open_run(args.folder)
    measurements = measurements_for(run.listed())
    launches = choose(measurements)
    further = f"-and-{len(launches) - 1}-more" if len(launches) > 1 else ""
    output = args.output or run.folder.captures / f"launch-{launches[0]}{further}.ncu-rep"
    with revisit(run, ENGINE, options.run_options_of(args)) as (session, setup):
        output.parent.mkdir(parents=True, exist_ok=True)
        captured = capture(session, setup.ncu, measurements, launches, output)
    return output, captured, np.setdiff1d(launches, captured)
