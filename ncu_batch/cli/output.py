"""The output options that several verbs share."""

import argparse
import json
import sys
from typing import TYPE_CHECKING

from ncu_batch.model.request import VIEWS

if TYPE_CHECKING:
    import pandas as pd

    from ncu_batch.totals.table import Result


def add_output_options(parser: argparse.ArgumentParser, views: tuple[str, ...] = VIEWS) -> None:
    group = parser.add_argument_group("output")
    if views:
        group.add_argument("--by", choices=views, help="break the totals down into rows that add up to them")
    formats = ("table", "csv", "json", "markdown")
    group.add_argument("--format", choices=formats, default="table", help="exports keep names whole (default: table)")
    group.add_argument("--json", dest="format", action="store_const", const="json", help="short for --format json")
    group.add_argument("--csv", dest="format", action="store_const", const="csv", help="short for --format csv")


def print_view(table: "pd.DataFrame", result: "Result", form: str) -> None:
    """Prints a view. CSV has every column, and the other forms only those that a reader needs."""
    from ncu_batch.report.table import write_table
    from ncu_batch.report.views import human_readable

    shown = table if form == "csv" else human_readable(table, result, whole_names=form == "markdown")
    write_table(shown, form, sys.stdout)


def show(result: "Result", form: str, by: str | None = None) -> int:
    """Print a result, and return the exit status that it calls for."""
    from ncu_batch.model.words import printable
    from ncu_batch.report.data import result_json
    from ncu_batch.report.table import records
    from ncu_batch.report.text import coverage_line, headline, remarks, summary
    from ncu_batch.report.views import view

    if form == "json":
        rows = {"by": by, "rows": records(view(result, by))} if by else {}
        print(json.dumps(result_json(result) | rows, indent=None if by else 2))
    elif form == "table" and not by:
        sys.stdout.write(summary(result))
    else:
        print_view(view(result, by or "kernel"), result, form)
        # Rows alone could pass for the whole, so the totals' coverage always goes with them.
        for name, total in result.totals.items():
            print(f"{name}: {headline(total)}; {coverage_line(total)}", file=sys.stderr)
        for remark in remarks(result):
            print(printable(remark), file=sys.stderr)
    return result.exit_code
