"""The page of one run."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ncu_batch.comparison.setup import setup_of
from ncu_batch.model.formula import DURATION, Formula
from ncu_batch.model.words import counted, number, scaled, shorten
from ncu_batch.report.comparison.wording import percent
from ncu_batch.report.html import blocks
from ncu_batch.report.html.blocks import Block, notice, notices, numbers, section, table, texts
from ncu_batch.report.html.document import document
from ncu_batch.report.html.roofline import kernel_roofline
from ncu_batch.report.tensor_cores import TENSOR_FLOPS, findings
from ncu_batch.report.views import lower_bounds, view
from ncu_batch.totals.breakdown import ANALYTIC, IN_RANGE, analytic_total
from ncu_batch.totals.module_tree import inclusive_column
from ncu_batch.totals.table import Result, Total, exact_sum

MOST_LAUNCHES = 200_000  # listed on one page; totals and breakdowns always have them all


def run_page(result: Result) -> str:
    return document([run_view(result, MOST_LAUNCHES)])


def run_view(result: Result, listed: int, title: str = "", extra: Sequence[Block | None] = ()) -> Block:
    details = result.details
    facts = [
        result.title if title else "",
        f"{counted(result.launches, 'launch')} of {counted(result.kernels, 'kernel')}",
        (details.scope or ""),
        details.gpu,
    ]
    whole = all(total.complete for total in result.totals.values())
    state = "failed" if result.failure else details.state or ("complete" if whole else "incomplete")
    by_type = [
        (name, total.by_type, not total.complete) for name, total in result.totals.items() if total.unit == "flop"
    ]
    text = "\n".join(findings(result))
    sections = [
        section("Missing, and why", notices(missing(result))),
        section("Totals", blocks.cards(list(_cards(result))), notices([notice("plain", "", text)] if text else [])),
        *extra,
        section("FLOPs by type", blocks.stacks(by_type, "flop")),
        section("Kernels", _breakdown(result, "kernel")),
        section("Modules", _modules(result), hint="Each row takes in the modules below it."),
        *(section(f"By {by}", _breakdown(result, by)) for by in ("phase", "step", "op", "nvtx", "process")),
        kernel_roofline(result),
        _launches(result, listed),
        section("Communication", _communication(result), hint="Outside the totals."),
        section("Made with", blocks.facts(setup_of(result)), notices(notice("plain", "", n) for n in result.notes)),
    ]
    return blocks.view("Run", title or result.title, state, facts, sections)


def missing(result: Result) -> Iterator[Block]:
    if result.failure:
        yield notice("bad", "These totals are not to be trusted", result.failure)
    for name, total in result.totals.items():
        if not total.complete:
            what = "is unknown" if total.value is None and total.mean is None else "is a lower bound"
            what = what if total.mean is None else "is of some launches only"
            lacking = f"{total.missing:,} of {counted(result.launches, 'launch')} missing." if total.missing else ""
            yield notice("warn", f"{name} {what}", lacking or "An unknown number of launches is missing.")
    for group in result.details.skipped or ():
        amount = f"{counted(group.launches, 'launch')}, {percent(group.time_share)} of GPU time"
        if group.in_range:
            yield notice("plain", f"{shorten(group.name)}: counted only through a range ({amount})", group.reason)
        else:
            yield notice("warn", f"{shorten(group.name)}: missing ({amount})", group.reason, [group.reproduce])
    yield from (notice("warn", "", warning) for warning in result.warnings)


def _cards(result: Result) -> Iterator[Block]:
    launches = result.table.launches
    timed = "duration" in launches and launches["duration"].notna().all() and not result.table.unlisted
    busy = exact_sum(launches["duration"].to_numpy(np.float64)) if timed else 0
    for name, total in result.totals.items():
        card = _card(name, total)
        if busy and total.complete and total.value and total.unit in ("flop", "op", "byte"):
            card["lines"].append(
                f"{scaled(total.value * 1e9 / busy, total.unit)}/s over {scaled(busy, 'ns')} in kernels"
            )
        yield card
    if analytic := analytic_total(result):
        lines = [f"{number(analytic)} flop", "from the operators' shapes"]
        if (executed := result.totals.get(TENSOR_FLOPS)) and executed.complete and executed.value is not None:
            lines.append(f"the tensor cores executed {executed.value / analytic:.1%} of it")
        yield {"label": ANALYTIC, "value": scaled(analytic, "flop"), "lines": lines}


def _card(name: str, total: Total) -> Block:
    card: Block = {"label": name, "coverage": [total.measured, total.proven_zero, total.missing]}
    if total.mean is not None:
        lines = [f"mean; from {number(total.minimum)} to {number(total.maximum)}"]
        return card | {"value": f"{number(total.mean)} {total.unit}", "lines": lines}
    if total.value is None:
        return card | {"value": "unknown", "lines": []}
    lines = [f"{'' if total.complete else 'at least '}{number(total.value)} {total.unit}"]
    return card | {"value": scaled(total.value, total.unit), "bound": not total.complete, "lines": lines}


def _metrics(result: Result) -> list[Formula]:
    """Returns the metrics other than `time`, which has a column in every table."""
    return [formula for formula in result.formulas if formula.counters != (DURATION,)]


def _figures(result: Result, rows: pd.DataFrame, inclusive: bool = False) -> Iterator[Block]:
    def column(name: str) -> Any:
        return rows[inclusive_column(name) if inclusive and inclusive_column(name) in rows else name]

    cut = [result.table.lacks_rows] * len(rows)
    for place, formula in enumerate(_metrics(result)):
        bounds = lower_bounds(rows, result, formula, inclusive)
        yield numbers(formula.name, column(formula.name), formula.unit, bounds=bounds, bar=not place)
    if ANALYTIC in rows:
        yield numbers("analytic", column(ANALYTIC), "flop", absent="")
    if "duration" in rows:
        yield numbers("time", column("duration"), "ns", bounds=cut, absent="", bar=not _metrics(result))
    yield numbers("launches", column("launches"), absent="")


def _breakdown(result: Result, by: str) -> Block | None:
    launches = result.table.launches
    if by != "kernel" and (by not in launches or launches[by].nunique() < 2):
        return None
    rows = view(result, by)
    label = texts(by, rows["name"], "kernel") if by == "kernel" else texts(by, rows[by])
    first = next((formula.name for formula in _metrics(result)), "time")
    return table(label, *_figures(result, rows), rows=10, sort=None if by in ("phase", "step", "process") else first)


def _modules(result: Result) -> Block | None:
    if "module" not in result.table.launches or "depth" not in (rows := view(result, "module")):
        return None
    return table(
        texts("module", rows["module"]),
        texts("class", rows["class"]),
        *_figures(result, rows, inclusive=True),
        depths=rows["depth"].tolist(),
        rows=25,
    )


def _launches(result: Result, listed: int) -> Block | None:
    measured = result.table
    rows = measured.launches.iloc[:listed]
    places = [name for name in ("process", "step", "phase") if name in rows and rows[name].nunique() > 1]
    labels = [name for name in ("module" if "module" in rows else "nvtx", "op", "shapes", "grid") if name in rows]
    block = table(
        numbers("launch", rows["index"].tolist() if "index" in rows else range(len(rows)), ordinal=True),
        texts("kernel", rows["name"], "kernel"),
        *(numbers(f.name, measured.per_launch(f)[:listed].tolist(), f.unit) for f in _metrics(result)),
        numbers("time", rows["duration"].tolist(), "ns") if "duration" in rows else None,
        *(texts(name, rows[name]) for name in (*places, *labels)),
        rows=15,
    )
    hints = [f"A launch with no value of its own shows ?, also if {IN_RANGE.strip('()')}."] * bool(measured.ranges)
    if len(rows) < len(measured.launches):
        hints.append(f"The first {len(rows):,} of {len(measured.launches):,}; `report --by launch --csv` has them all.")
    return section("Launches", block, hint=" ".join(hints))


def _communication(result: Result) -> Block | None:
    kernels = result.details.communication or ()
    return table(
        texts("kernel", [kernel.name for kernel in kernels], "kernel"),
        numbers("time", [kernel.duration for kernel in kernels], "ns"),
        numbers("launches", [kernel.launches for kernel in kernels]),
    )
