"""The tables of a comparison, with readable units, for the terminal and for Markdown."""

from collections.abc import Sequence

import pandas as pd

from ncu_batch.comparison import Comparison
from ncu_batch.comparison.figures import Change
from ncu_batch.comparison.rows import LAUNCH, Row
from ncu_batch.model.words import counted
from ncu_batch.report.comparison import slower, wording
from ncu_batch.report.comparison.slower import readable, relative
from ncu_batch.report.comparison.wording import letter, verdict_words
from ncu_batch.report.table import Figure
from ncu_batch.report.view_options import VIEWS

TOP = 10


def columns_of(by: str) -> list[str]:
    """Returns the columns that a view, or several such as `phase,class`, groups by."""
    return list(dict.fromkeys(column for name in by.split(",") for column in VIEWS.get(name, (name,)))) or [LAUNCH]


def overview(comparisons: Sequence[Comparison]) -> pd.DataFrame:
    """Returns a row for each model."""
    rows = []
    for each in comparisons:
        row: dict[str, object] = {"model": each.name, "runs": len(each.runs)}
        for name, found in each.metrics.items():
            row[name] = verdict_words(found.verdict) + (f", {wording.percent(found.spread)}" if found.spread else "")
        rows.append(row | ({"gate": each.outcome} if each.gates else {}))
    return pd.DataFrame(rows, dtype=object)


def figures(comparison: Comparison) -> pd.DataFrame:
    """Returns a row for each figure, with its value in each run and its change."""
    rows = []
    for name in comparison.figure_names:
        values = {letter(place): Figure(slower.figure(each.get(name))) for place, each in enumerate(comparison.figures)}
        changes = ", ".join(map(slower.change_amount, comparison.changes(name)))
        verdict = verdict_words(comparison.metrics[name].verdict) if name in comparison.metrics else ""
        rows.append({"figure": name, **values, "change": Figure(changes), "verdict": verdict})
    return pd.DataFrame(rows, dtype=object)


def largest(comparison: Comparison, change: Change) -> list[pd.DataFrame]:
    """Returns the modules, or the kernels, that account for most of a change."""
    found = comparison.largest_changes(change)
    return [_table(rows, {change.name: change.before.unit}, change.runs) for rows in found]


def by_view(comparison: Comparison, place: int, by: str, top: int) -> tuple[str, pd.DataFrame]:
    """Returns a heading, and the rows of a view that changed most between the baseline and one run."""
    units, runs = comparison.row_figures, (comparison.baseline, place)
    every = comparison.rows(place, columns_of(by))
    rows = [row for row in every if any(row.difference(name) for name in units)]
    unknown = [row for row in every if row.difference(next(iter(units))) is None]
    heading = f"By {by}, {letter(place)} against {letter(runs[0])}: {counted(len(rows), 'row')} changed"
    heading += f"; the {top} largest changes of {next(iter(units))}" if len(rows) > top else ""
    heading += f"; {next(iter(units))} is unknown in {counted(len(unknown), 'row')}" if unknown else ""
    heading += " (a step)" if Change("", runs, *(comparison.figure(at, "launches") for at in runs)).per_step else ""
    return heading, _table(rows[:top], units, runs)


def _table(rows: Sequence[Row], units: dict[str, str], runs: tuple[int, int]) -> pd.DataFrame:
    """The first figure gets its values and its change. Two more get their change, if there is one."""
    first, *others = units
    table: dict[str, list[object]] = {
        name: [row.labels[name] for row in rows] for row in rows[:1] for name in row.labels
    }
    for side, place in enumerate(runs):
        table[f"{first} {letter(place)}"] = [Figure(readable(row.values[first][side], units[first])) for row in rows]
    table["change"] = [Figure(readable(row.difference(first), units[first], signed=True)) for row in rows]
    table["%"] = [Figure(relative(*row.values[first])) for row in rows]
    for name in [name for name in others if any(row.difference(name) for row in rows)][:2]:
        table[f"{name} change"] = [Figure(readable(row.difference(name), units[name], signed=True)) for row in rows]
    return pd.DataFrame(table, dtype=object)
