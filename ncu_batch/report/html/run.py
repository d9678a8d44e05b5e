"""The page of one run."""

from collections.abc import Iterator, Sequence

from ncu_batch.comparison.setup import setup_of
from ncu_batch.efficiency import findings, utilisation
from ncu_batch.efficiency.usage import timing_advice
from ncu_batch.efficiency.work import TENSOR_FLOPS
from ncu_batch.model.words import counted, number, scaled, shorten
from ncu_batch.report import tensor_cores
from ncu_batch.report.comparison.wording import percent
from ncu_batch.report.html import blocks, tables
from ncu_batch.report.html.blocks import Block, cards, notice, notices, section
from ncu_batch.report.html.document import document
from ncu_batch.report.html.job import history_section, rank_section
from ncu_batch.report.html.roofline import kernel_roofline
from ncu_batch.report.members import member_counts, named_totals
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
        _utilisation(result),
        _findings(result),
        section("Totals", cards(list(_cards(result))), notices([notice("plain", "", text)] if text else [])),
        *tables.member_sections(result),
        *extra,
        history_section(result),
        rank_section(result),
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
    for source, line in member_counts(result.formulas, result.totals).items():
        if not all(result.totals[formula.name].complete for formula in result.formulas if formula.source == source):
            yield notice("warn", line)
    for name, total in named_totals(result.formulas, result.totals).items():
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
    for name, total in named_totals(result.formulas, result.totals).items():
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


def _utilisation(result: Result) -> Block | None:
    used = utilisation(result)
    items = []
    if used.step_seconds:
        rates = {"tokens": used.tokens_per_second, "samples": used.samples_per_second}
        lines = [f"{rate:,.{0 if rate >= 100 else 2}f} {noun}/s" for noun, rate in rates.items() if rate]
        items.append({"label": "step time", "value": scaled(used.step_seconds * 1e9, "ns"), "lines": lines})
    shares = (
        ("GPU idle", used.idle, "of wall time, with no kernel or copy"),
        ("HFU", used.hfu, "counted FLOPs against the peak, over wall time"),
        ("MFU", used.mfu, "analytic FLOPs against the peak, over wall time"),
        ("of peak in kernels", used.kernel_peak_share if used.peaks else None, "counted FLOPs, over kernel time"),
    )
    items += [
        {"label": name, "value": f"{share:.1%}", "lines": [text]} for name, share, text in shares if share is not None
    ]
    for noun, flops in (("token", used.flops_per_token), ("sample", used.flops_per_sample)):
        if flops:
            items.append({"label": f"a {noun}", "value": scaled(flops, "flop"), "lines": []})
    peaks = ", ".join(f"{kind} {scaled(peak, 'flop')}/s" for kind, peak in used.peaks.items())
    hints = [f"Peak: {peaks} ({used.peak_source})."] if peaks else []
    if advice := timing_advice(result, used):
        hints.append(f"{advice[0].upper()}{advice[1:]}.")
    return section("Utilisation", cards(items), hint=" ".join(hints))


def _findings(result: Result) -> Block | None:
    each = "a step" if result.details.steps else "in all"
    items = [
        notice("advice", f"{place}. Save about {scaled(float(f'{found.seconds * 1e9:.2g}'), 'ns')} {each}", found.text)
        for place, found in enumerate(findings(result), 1)
    ]
    caveat = "" if result.details.timing else " They hold unless the GPU waits for the host."
    return section("What to fix first", notices(items), hint=f"The savings are estimates, and may overlap.{caveat}")
