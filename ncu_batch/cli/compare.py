"""Do runs agree, and if not, why? Takes runs, sweeps and ncu's own files; one sweep alone compares its repeats.

Counts are held to equality, and time and traffic to a tolerance. Exit status: 0 they agree, 1 they differ or a run
failed, 3 a total is incomplete, so that nobody can tell.
"""

import argparse
import json
import math
import os
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ncu_batch.cli.options import metric_names
from ncu_batch.cli.output import add_output_options
from ncu_batch.cli.page import add_html_option, check_html_alone, write_page
from ncu_batch.cli.sum import add_reading_options, reading_options
from ncu_batch.model.errors import BadInput

if TYPE_CHECKING:
    from ncu_batch.comparison import Comparison, Member

    Groups = dict[str, list[Member]]  # by model: what is meant to be the same


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", nargs="+", metavar="DIR|FILE", help="the others are set against the first")
    add("-m", "--metric", action="append", default=[], help="compare only this metric; may be repeated")
    add("--tolerance", type=_tolerance, metavar="N%", help="the spread allowed in time and traffic (default: 5%%)")
    add_reading_options(parser)
    add_output_options(parser, views=())
    add_html_option(parser)


def _tolerance(text: str) -> float:
    in_percent = text.endswith("%")
    try:
        value = float(text.removesuffix("%"))
    except ValueError:
        value = math.nan
    # A bare 5 could mean 5% or 500%.
    if not 0 <= value < (math.inf if in_percent else 1):
        raise argparse.ArgumentTypeError(f"{text!r} is not a tolerance. Write it as 5%, or as the fraction 0.05.")
    return value / 100 if in_percent else value


def main(args: argparse.Namespace) -> int:
    from ncu_batch.comparison import TOLERANCE, exit_code

    check_html_alone(args)
    tolerance = TOLERANCE if args.tolerance is None else args.tolerance
    only = metric_names(args.metric)
    comparisons = _compared(_groups(args.sources, reading_options(args)), tolerance, only)
    if args.html:
        from ncu_batch.report.html import comparison_page

        write_page(comparison_page(args.sources, comparisons, tolerance), args)
    else:
        _print(comparisons, tolerance, args.format)
    return exit_code(comparisons)


def show_repeats(path: Path | str, form: str) -> int:
    """Print the comparison of each model's repeats in a sweep, and return the exit status that it calls for."""
    from ncu_batch.comparison import TOLERANCE, exit_code

    comparisons = _compared(_groups([str(path)], {}), TOLERANCE, ())
    _print(comparisons, TOLERANCE, form)
    return exit_code(comparisons)


def _groups(sources: Sequence[str], reading: dict[str, Any]) -> "Groups":
    from ncu_batch.comparison import Member

    if len(set(map(os.path.realpath, sources))) < len(sources):
        print("Warning: something is named twice, and will agree with itself.", file=sys.stderr)
    opened = [_opened(source, reading) for source in sources]
    if len(opened) == 1:
        repeated = {name: members for name, members in opened[0].items() if len(members) > 1}
        if not repeated:
            raise BadInput(
                f"{sources[0]} has nothing to be compared with. Name a second run, sweep or file, "
                "or measure with repeats: ncu-batch run --repeat 3 -- python model.py"
            )
        if single := [name for name in opened[0] if name not in repeated]:
            print(f"Not compared, since they have no repeats: {', '.join(single)}", file=sys.stderr)
        return repeated
    if all(len(groups) == 1 for groups in opened):
        name = next((name for groups in opened for name in groups if name), "")
        return {name: [member for groups in opened for members in groups.values() for member in members]}
    if lone := [source for source, groups in zip(sources, opened, strict=True) if "" in groups]:
        inner = next(members[0].label for groups in opened if len(groups) > 1 for members in groups.values())
        raise BadInput(f"{lone[0]} cannot be compared with a sweep of several models. Name one of its runs, as {inner}")
    return {
        name: [
            member
            for source, groups in zip(sources, opened, strict=True)
            for member in groups.get(name, [Member(source, None, "absent", "This sweep has no such model.")])
        ]
        for name in dict.fromkeys(name for groups in opened for name in groups)
    }


def _opened(source: str, reading: dict[str, Any]) -> "Groups":
    """A run or a file has no model's name."""
    from ncu_batch.cli.sources import file_member, run_member
    from ncu_batch.importers import load_files
    from ncu_batch.sweep import is_sweep, open_sweep

    if not os.path.isdir(source):
        return {"": [file_member(source, partial(load_files, **reading))]}
    if is_sweep(source):
        return {model.name: list(model.repeats) for model in open_sweep(source)}
    return {"": [run_member(Path(source))]}


def _compared(groups: "Groups", tolerance: float, only: Sequence[str]) -> list["Comparison"]:
    from ncu_batch.comparison import compare, metrics_of

    have = metrics_of([member for members in groups.values() for member in members])
    some = ", ".join(have[:8]) + ", ..." * (len(have) > 8)
    if have and (unknown := [name for name in only if name not in have]):
        raise BadInput(f"None of these has the metric {unknown[0]}. Give -m one of: {some}.")
    if only:  # a sweep's models need not all have the same metrics
        groups = {
            name: members
            for name, members in groups.items()
            if not metrics_of(members) or set(only) & set(metrics_of(members))
        }
    comparisons = [compare(name, members, tolerance, only) for name, members in groups.items()]
    if len(comparisons) == 1 and comparisons[0].left_out and not comparisons[0].metrics:
        raise BadInput(f"No metric is in all of these; between them they have {some}. Measure them with the same -m.")
    return comparisons


def _print(comparisons: list["Comparison"], tolerance: float, form: str) -> None:
    from ncu_batch.report.comparison.exports import comparison_json, comparison_rows
    from ncu_batch.report.comparison.text import comparison_text
    from ncu_batch.report.table import write_table

    if form == "json":
        print(json.dumps(comparison_json(comparisons, tolerance), indent=2))
    elif form == "table":
        sys.stdout.write(comparison_text(comparisons, tolerance))
    else:
        write_table(comparison_rows(comparisons), form, sys.stdout)
