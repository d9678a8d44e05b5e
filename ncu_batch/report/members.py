"""Shows the members of a set, section, group or pattern. There may be thousands, so they get one short table."""

from collections.abc import Iterator
from itertools import groupby

import pandas as pd

from ncu_batch.model.formula import Formula
from ncu_batch.model.words import counted, number
from ncu_batch.report.table import in_columns
from ncu_batch.totals.table import Result, Total, spread, weights

_LISTED = 16


def member_rows(result: Result, formulas: list[Formula]) -> pd.DataFrame:
    """Returns a row for each metric, with its spread over the launches. Only a sum has a total."""
    weight = weights(result.table)
    rows = [
        {"metric": each.name, "unit": each.unit, "total": result.totals[each.name].value}
        | spread(result.table.per_launch(each), weight)
        | {"missing": result.totals[each.name].missing}
        for each in formulas
    ]
    return pd.DataFrame(
        rows, columns=["metric", "unit", "total", "minimum", "maximum", "mean", "missing"], dtype=object
    )


def by_source(result: Result) -> Iterator[tuple[str, list[Formula]]]:
    for source, members in groupby(result.formulas, lambda formula: formula.source):
        if source:
            yield source, list(members)


def named_totals(formulas: tuple[Formula, ...], totals: dict[str, Total]) -> dict[str, Total]:
    """Returns the totals of the metrics that were asked for by name."""
    return {formula.name: totals[formula.name] for formula in formulas if not formula.source and totals}


def member_counts(formulas: tuple[Formula, ...], totals: dict[str, Total]) -> dict[str, str]:
    """Returns for each selector a line that says how many metrics it has, and how many of them lack launches."""
    lines = {}
    for source in dict.fromkeys(formula.source for formula in formulas if formula.source and totals):
        own = [totals[formula.name] for formula in formulas if formula.source == source]
        lacking = [total.missing for total in own if not total.complete]
        gaps = f"{len(lacking):,} of them with up to {counted(max(lacking), 'launch')} missing" if lacking else ""
        lines[source] = f"{source}: {counted(len(own), 'metric')}, {gaps or 'no launch missing'}"
    return lines


def member_tables(result: Result) -> Iterator[list[str]]:
    """Yields the summary's paragraph for each selector."""
    counts = member_counts(result.formulas, result.totals)
    for source, members in by_source(result):
        cells = [["metric", "unit", "total", "min", "max", "mean"]]
        members.sort(key=lambda member: result.totals[member.name].value == 0)  # counters that never moved go last
        for name, unit, total, *figures, missing in member_rows(result, members[:_LISTED]).to_numpy():
            whole = "-" if total is None else f"{'>= ' if missing else ''}{number(total)}"
            cells.append([name, unit, whole, *map(number, figures)])
        lines = in_columns(cells, [False, False, True, True, True, True])
        if rest := members[_LISTED:]:
            lines.append(f"and {len(rest):,} more: see --json, --html, or --by launch --csv")
        yield [counts[source], *(f"  {line}" for line in lines)]
