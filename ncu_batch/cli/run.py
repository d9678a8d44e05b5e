"""Measure one program, and print its totals. The run is kept in a folder, for `report`, `resume` and `compare`."""

import argparse
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from ncu_batch.cli import options
from ncu_batch.cli.output import add_output_options, show
from ncu_batch.model.errors import BadInput
from ncu_batch.model.request import CLOCK_CONTROLS, STRATEGIES, Request

if TYPE_CHECKING:
    from ncu_batch.runs import StoredRun

TAKES_COMMAND = True


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "ncu-batch run [options] -- PROGRAM [ARGUMENT ...]"
    add = parser.add_argument
    metric = "one of `ncu-batch metrics`, or any of ncu's; repeatable (default: tensor_flops)"
    add("-m", "--metric", dest="metrics", action="append", metavar="NAME", help=metric)
    add("-o", "--output", type=Path, metavar="DIR", help="the run's folder (default: a new one under results/)")
    strategy = "auto: fewest seconds; per-kernel: an ncu a kernel; range: totals alone (default: auto)"
    add("--strategy", choices=STRATEGIES, help=strategy)
    add("--verify", action="store_true", help="check the totals against a range")
    add("--repeat", type=int, metavar="N", help="make N separate runs, and say whether they agree")
    add("--dry-run", action="store_true", help="list the launches, then show the ncu commands and expected time")
    add("--clock-control", choices=CLOCK_CONTROLS, help="base: have ncu lock the GPU's clocks (default: none)")
    options.add_quiet_option(parser)
    options.add_scope_options(parser)
    options.add_recovery_options(parser)
    options.add_tool_options(parser)
    add_output_options(parser)


def main(args: argparse.Namespace) -> int:
    request = options.request_of(args)
    if args.repeat not in (None, 1):
        return _repeat(request, args)
    from ncu_batch.collect.loop import begin

    run = begin(request, args.output, options.run_options_of(args), inventory_only=args.dry_run)
    return _show_plan(run, args.format == "json") if args.dry_run else show(run.result, args.format, args.by)


def _repeat(request: Request, args: argparse.Namespace) -> int:
    from ncu_batch.cli.compare import show_repeats
    from ncu_batch.cli.sweep import options_of
    from ncu_batch.sweep.runner import repeat

    if flag := "--dry-run" if args.dry_run else "--by" if args.by else None:
        raise BadInput(f"{flag} is about one run, and --repeat makes several. Leave out one of them.")
    return show_repeats(repeat(request, args.repeat, args.output, options_of(args)), args.format)


def _show_plan(run: "StoredRun", as_json: bool) -> int:
    import json

    from ncu_batch.engines.ncu.find import find_ncu
    from ncu_batch.engines.ncu.measuring import ncu_command
    from ncu_batch.engines.ncu.plan.cost import costs_of
    from ncu_batch.engines.ncu.plan.planner import outlook
    from ncu_batch.engines.ncu.plan.strategies import after_screen
    from ncu_batch.model.words import span

    result, measurements, request = run.result, run.measurements, run.job.request
    assert measurements
    ncu, costs = find_ncu(request.ncu, run.job.environment.chip), costs_of(measurements)
    plans = list(outlook(measurements, costs))
    facts, report = measurements.inventory.facts, run.folder.next_attempt().live_report
    commands = [[*ncu_command(ncu, request, facts, plan, report), *request.command] for plan in plans]
    further = after_screen(measurements, costs) if plans and plans[-1].purpose == "screen" else 0.0
    seconds = sum(plan.seconds for plan in plans) + further
    if as_json:
        counts = {"launches": result.launches, "kernels": result.kernels}
        print(
            json.dumps({"format": 1, "run": str(run.folder.path), **counts, "seconds": seconds, "commands": commands})
        )
        return 0
    print(f"{result.launches:,} launches of {result.kernels:,} kernels in {result.details.scope}")
    for plan, command in zip(plans, commands, strict=True):
        print(f"\n# {plan.why}: about {span(plan.seconds)}\n{shlex.join(command)}")
    if further:
        print(f"\n# then the rest, with just the counters that this code can move: about {span(further)}")
    print(f"\nExpected: about {span(seconds)}. To go ahead: ncu-batch resume {shlex.quote(str(run.folder.path))}")
    return 0
