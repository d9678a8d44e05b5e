"""Measure the models of a sweep file. Running it again does only what is left, also after models were added."""

import argparse
import json
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from ncu_batch.cli import options
from ncu_batch.cli.output import add_output_options
from ncu_batch.model.errors import BadInput
from ncu_batch.model.request import Request

if TYPE_CHECKING:
    from ncu_batch.sweep.definition import Sweep
    from ncu_batch.sweep.runner import Options


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="FILE.yaml")
    add("-o", "--output", type=Path, metavar="DIR", help="the sweep's folder (default: results/FILE-sweep)")
    add("--dry-run", action="store_true", help="check the file and list the runs; needs no GPU")
    options.add_quiet_option(parser)
    add_place_options(parser)
    options.add_recovery_options(parser)
    options.add_tool_options(parser)
    add_output_options(parser, views=())


def add_place_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("where a sweep runs").add_mutually_exclusive_group().add_argument
    add("--gpus", type=options.checked(_gpu_numbers), default=(), metavar="0,1", help="a worker on each of these GPUs")
    add("--slurm", action="store_true", help="as a Slurm job array")


def _gpu_numbers(text: str) -> tuple[str, ...]:
    numbers = tuple(word.strip() for word in text.split(","))
    if not all(number.isdecimal() for number in numbers):
        raise BadInput(f"{text!r} is not a list of GPUs. Give their numbers in nvidia-smi, as in 0,1,2,3.")
    return numbers


def options_of(args: argparse.Namespace) -> "Options":
    from ncu_batch.sweep.runner import Options

    return Options(args.budget, getattr(args, "gpus", ()), getattr(args, "slurm", False), args.quiet)


def main(args: argparse.Namespace) -> int:
    from ncu_batch.sweep.config import load

    sweep, variables = load(args.file)
    sweep = sweep.overridden(options.given(args, Request))
    from ncu_batch.sweep.runner import conduct, folder_for

    path = folder_for(sweep, args.output)
    if args.dry_run:
        _list_runs(sweep, path, args.format)
        return 0
    conduct(sweep, variables, path, options_of(args))
    from ncu_batch.cli.report import show_sweep

    return show_sweep(path, args.format)


def _list_runs(sweep: "Sweep", path: Path, form: str) -> None:
    import pandas as pd

    from ncu_batch.model.words import printable
    from ncu_batch.report.data import FORMAT
    from ncu_batch.report.table import write_table
    from ncu_batch.sweep.entries import entries_of
    from ncu_batch.sweep.folder import SweepFolder
    from ncu_batch.sweep.words import tally

    entries = sorted(entries_of(SweepFolder(path), sweep), key=lambda entry: entry.repeat)
    commands = {case.name: case.request.command for case in sweep.cases}
    runs = [{"name": e.name, "repeat": e.repeat, "state": e.state, "command": commands[e.name]} for e in entries]
    if form == "json":
        print(json.dumps({"format": FORMAT, "runs": runs}, indent=2))
    elif form == "table":  # a table would shorten the commands, which are what one comes to check
        width = max(map(len, commands))
        for e in entries:
            print(printable(f"{e.name:{width}}  repeat {e.repeat}  {e.state:10}  {shlex.join(commands[e.name])}"))
        print(printable(f"{path}: {tally(entry.state for entry in entries)}"))
    else:
        write_table(pd.DataFrame(runs).assign(command=lambda table: table["command"].map(shlex.join)), form, sys.stdout)
