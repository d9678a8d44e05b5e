"""Joins the launch tables of several files into one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ncu_batch.model.formula import Formula, Term
from ncu_batch.model.launch import Floats
from ncu_batch.totals.table import LaunchTable, Result


def join(parts: Sequence[Result]) -> tuple[LaunchTable, tuple[Formula, ...]]:
    """Returns all launches, each with its `file`. A launch is missing from a metric that its own file does not give."""
    tables = [part.table.launches.assign(file=part.title) for part in parts]
    if any("count" in table for table in tables):
        tables = [table.assign(count=part.table.counts) for table, part in zip(tables, parts, strict=True)]
    launches = pd.concat(tables, ignore_index=True)
    texts = [name for name in ("kernel", "name", "process", "grid", "block", "file") if name in launches]
    values: dict[str, Floats] = {}
    formulas = []
    for name in dict.fromkeys(formula.name for part in parts for formula in part.formulas):
        own = [next((formula for formula in part.formulas if formula.name == name), None) for part in parts]
        present = [formula for formula in own if formula]
        # Files may reach one metric through different counters, so it gets columns of its own.
        alike = len({formula.terms for formula in present}) == 1 and (None not in own or name in present[0].counters)
        terms = []
        for term in dict.fromkeys(term for formula in present for term in formula.terms):
            terms.append(term if alike else replace(term, counter=f"{name}: {term.counter}"))
            pieces = [_column(part.table, formula, term) for part, formula in zip(parts, own, strict=True)]
            values[terms[-1].counter] = np.concatenate(pieces)
        uncollected = tuple(dict.fromkeys(part for formula in present for part in formula.uncollected))
        formulas.append(replace(present[0], terms=tuple(terms), uncollected=uncollected))
    cut_off = any(part.table.cut_off for part in parts)
    return LaunchTable(launches.astype(dict.fromkeys(texts, "category")), values, cut_off=cut_off), tuple(formulas)


def _column(table: LaunchTable, formula: Formula | None, term: Term) -> Floats:
    if formula is None:
        return np.full(len(table.launches), np.nan)
    # The zeros hide nothing: this file counts that work under another term, or lists it as not collected.
    return table.column(term.counter) if term in formula.terms else np.zeros(len(table.launches))
