"""Go on with a run or sweep that was stopped or killed. No finished launch is measured again, but for an overlap."""

import argparse
from pathlib import Path

from ncu_batch.cli import options
from ncu_batch.cli.output import add_output_options, show
from ncu_batch.cli.sweep import add_place_options, options_of
from ncu_batch.model.errors import BadInput
from ncu_batch.model.request import Request


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a run's or a sweep's folder")
    options.add_quiet_option(parser)
    add = parser.add_argument_group("add to a run, without measuring its other metrics again").add_argument
    add("-m", "--metric", dest="metrics", action="append", metavar="NAME", help="this metric; repeatable")
    add("--set", dest="sets", action="append", metavar="NAME", help="the metrics of this set of ncu's; repeatable")
    add("--section", dest="sections", action="append", metavar="NAME", help="those of this section; repeatable")
    add_place_options(parser)
    options.add_recovery_options(parser)
    options.add_tool_options(parser)
    add_output_options(parser)


def main(args: argparse.Namespace) -> int:
    from ncu_batch.collect.loop import resume
    from ncu_batch.sweep import is_sweep

    if is_sweep(args.folder):
        return _resume_sweep(args)
    if args.gpus or args.slurm:
        raise BadInput(f"--gpus and --slurm are for sweeps, and {args.folder} is none. Leave them out.")
    changes = options.given(args, Request) | ({"metrics": options.metric_names(args.metrics)} if args.metrics else {})
    run = resume(args.folder, options.run_options_of(args), changes)
    return show(run.result, args.format, args.by)


def _resume_sweep(args: argparse.Namespace) -> int:
    from ncu_batch.cli.compare import show_repeats
    from ncu_batch.cli.report import show_sweep
    from ncu_batch.sweep.folder import SweepFolder
    from ncu_batch.sweep.runner import resume

    if args.metrics or args.sets or args.sections:
        raise BadInput(
            f"Metrics are added to one run, and {args.folder} is a sweep. Give `resume` one of its runs, which "
            f"are in {args.folder}/runs/MODEL/REPEAT."
        )
    if args.by:
        raise BadInput(f"--by breaks down one run, and {args.folder} is a sweep. Give one of its runs to `report`.")
    resume(args.folder, options.given(args, Request), options_of(args))
    from_a_file = SweepFolder(args.folder).read().source is not None
    return show_sweep(args.folder, args.format) if from_a_file else show_repeats(args.folder, args.format)
