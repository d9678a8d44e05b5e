"""The page of one run."""

from collections.abc import Iterator, Sequence

from ncu_batch.comparison.setup import setup_of
from ncu_batch.efficiency.work import TENSOR_FLOPS
from ncu_batch.model.words import counted, number, scaled, shorten
from ncu_batch.report import tensor_cores
from ncu_batch.report.comparison.wording import percent
from ncu_batch.report.html import blocks, tables
from ncu_batch.report.html.blocks import Block, notice, notices, section
from ncu_batch.report.html.document import document
from ncu_batch.report.html.roofline import kernel_roofline
from ncu_batch.report.html.utilisation import findings_section, utilisation_section
from ncu_batch.report.text import notes
from ncu_batch.totals.breakdown import ANALYTIC, analytic_total
from ncu_batch.totals.table import Result, Total

_VIEWS = ("class", "phase", "step", "op", "library", "line", "nvtx", "process")
MOST_LAUNCHES = 200_000  # listed on one page; totals and breakdowns always have them all


def run_page(result: Result) -> str:
    return document([run_view(result, MOST_LAUNCHES)])


def run_view(
    result: Result, listed: int, title: str = "", address: int = 0, extra: Sequence[Block | None] = ()
) -> Block:
    """Returns the view that is number `address` on its page, with at most `listed` launches in its list."""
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
    text = "\n".join(tensor_cores.findings(result))
    tree, modules = tables.module_tables(result, address)
    sections = [
        blocks.warnings(missing(result), complete=state == "complete"),
        utilisation_section(result),
        findings_section(result),
        section("Totals", blocks.cards(list(_cards(result))), notices([notice("plain", "", text)] if text else [])),
        *extra,
        section("FLOPs by type", blocks.stacks(by_type, "flop")),
        section("Kernels", tables.breakdown(result, "kernel")),
        section("Modules", tree, hint="Each row includes the modules below it. A name leads to its kernels."),
        *(section(f"By {by}", tables.breakdown(result, by)) for by in _VIEWS),
        kernel_roofline(result),
        tables.launch_section(result, listed),
        section("Communication", tables.communication(result), hint="Outside the totals."),
        section("Made with", blocks.facts(setup_of(result)), notices(notice("plain", "", n) for n in notes(result))),
    ]
    return blocks.view("Run", title or result.title, state, facts, sections) | {"modules": modules}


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
    busy, steps = result.kernel_time, result.details.steps or 0
    for name, total in result.totals.items():
        card = _card(name, total)
        if steps > 1 and total.complete and total.value:
            card["lines"].append(f"{scaled(total.value / steps, total.unit)} a step, over {steps} steps")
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
