"""The totals and breakdowns of a stored run, or a row for each model of a sweep. Needs no GPU and no profiler."""

import argparse
import json
import sys
from pathlib import Path

from ncu_batch.cli.output import add_output_options, show
from ncu_batch.cli.page import add_html_option, check_html_alone, write_page
from ncu_batch.model.errors import BadInput


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a run's or a sweep's folder")
    add_output_options(parser)
    add_html_option(parser)


def main(args: argparse.Namespace) -> int:
    from ncu_batch.runs import load
    from ncu_batch.sweep import is_sweep, open_sweep

    check_html_alone(args)
    if not is_sweep(args.folder):
        result = load(args.folder)
        if not args.html:
            return show(result, args.format, args.by)
        from ncu_batch.report.html import run_page

        write_page(run_page(result), args)
        return result.exit_code
    if args.by:
        example = open_sweep(args.folder)[0].path
        raise BadInput(f"--by breaks down one run, and this is a sweep. Try: ncu-batch report {example} --by {args.by}")
    if not args.html:
        return show_sweep(args.folder, args.format)
    from ncu_batch.cli.sources import sweep_models
    from ncu_batch.report.html import sweep_page
    from ncu_batch.report.sweep.models import sweep_exit_code

    models = sweep_models(args.folder)
    write_page(sweep_page(args.folder.resolve().name, models), args)
    return sweep_exit_code(models)


def show_sweep(path: Path | str, form: str) -> int:
    """Print a row a model, and return the exit status that the sweep calls for."""
    from ncu_batch.cli.sources import sweep_models
    from ncu_batch.report.sweep.exports import sweep_json, sweep_rows
    from ncu_batch.report.sweep.models import sweep_exit_code
    from ncu_batch.report.sweep.text import sweep_text
    from ncu_batch.report.table import write_table

    models = sweep_models(Path(path))
    if form == "json":
        print(json.dumps(sweep_json(str(path), models), indent=2))
    elif form == "csv":
        write_table(sweep_rows(models), form, sys.stdout)
    else:
        sys.stdout.write(sweep_text(models, as_markdown=form == "markdown"))
    return sweep_exit_code(models)
