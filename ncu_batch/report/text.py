"""Writes the summary that `run`, `report` and `sum` print."""

import textwrap
from collections.abc import Iterator, Sequence

import numpy as np

from ncu_batch.efficiency import findings, utilisation
from ncu_batch.efficiency.usage import hfu_so_far, timing_advice, window_seconds
from ncu_batch.efficiency.work import CUDA_CORE_FLOPS, TENSOR_FLOPS, work_by_type
from ncu_batch.model.details import Collective, SkippedKernel
from ncu_batch.model.words import counted, number, printable, scaled, shorten
from ncu_batch.report import tensor_cores
from ncu_batch.report.members import member_tables, named_totals
from ncu_batch.report.readable import human_readable
from ncu_batch.report.table import fitted
from ncu_batch.report.views import view
from ncu_batch.totals.breakdown import ANALYTIC, analytic_total
from ncu_batch.totals.table import Result, Total

TOP_KERNELS = 8
WIDTH = 120  # of the output, where no terminal says otherwise
_LISTED = 10
_HFMA2_NOTE = (
    "The fp16 part of cuda_core_flops may be too high: compilers also use the instruction HFMA2 to move and convert "
    "values, and the counters take that for arithmetic."
)


def summary(result: Result, width: int = WIDTH) -> str:
    sections = [
        list(_heading(result)),
        *(list(_total(name, total, result)) for name, total in named_totals(result.formulas, result.totals).items()),
        *member_tables(result),
        list(_utilisation(result)),
        rank_lines(result),
        tensor_cores.findings(result),
        list(_skipped(result.details.skipped or ())),
        *(_largest_rows(result, by, width) for by in ("phase", "step", "process", "kernel")),
        list(_communication(result.details.communication or ())),
        remarks(result),
        list(_findings(result, width)),
    ]
    return "\n\n".join("\n".join(map(printable, lines)) for lines in sections if lines) + "\n"


def notes(result: Result) -> list[str]:
    """Returns a result's notes, and those that its totals call for."""
    total = result.totals.get(CUDA_CORE_FLOPS)
    return [*result.notes, _HFMA2_NOTE] if total and total.by_type.get("fp16") else list(result.notes)


def remarks(result: Result) -> list[str]:
    return [
        *(f"Note: {note}" for note in notes(result)),
        *(f"Warning: {warning}" for warning in result.warnings),
        *([f"Error: {result.failure}"] if result.failure else []),
    ]


def headline(total: Total) -> str:
    """Returns a total's value as text. A lower bound says so."""
    if total.mean is not None:
        spread = f"min {number(total.minimum)}, max {number(total.maximum)}, mean {number(total.mean)} {total.unit}"
        return f"{spread.rstrip()} (it does not add up over launches)"
    if total.value is None:
        return "unknown"
    short = f" ({scaled(total.value, total.unit)})" if total.value >= 10_000 else ""
    return f"{'' if total.complete else 'at least '}{number(total.value)} {total.unit}".rstrip() + short


def rank_lines(result: Result) -> list[str]:
    lines = []
    for rank in result.details.ranks or ():
        totals = "".join(f"; {name} {headline(Total(**total))}" for name, total in rank.totals.items())
        lines.append(f"rank {rank.rank}: {rank.state}{totals}")
    return lines


def coverage_line(total: Total) -> str:
    return f"launches: {total.measured:,} measured, {total.proven_zero:,} proven zero, {total.missing:,} missing"


def _heading(result: Result) -> Iterator[str]:
    yield result.title
    facts = [f"{counted(result.launches, 'launch')} of {counted(result.kernels, 'kernel')}"]
    if result.details.scope:
        facts[0] += f" in {result.details.scope}"
    if gpu := result.details.gpu:
        facts.append(f"on {gpu}")
    yield ", ".join(facts)


def _total(name: str, total: Total, result: Result) -> Iterator[str]:
    yield f"{name}: {headline(total)}"
    parts = {part: number(value) for part, value in total.by_type.items() if value}
    yield from (f"  {part:<8} {value:>{max(map(len, parts.values()))}}" for part, value in parts.items())
    yield f"  {coverage_line(total)}"
    if name == CUDA_CORE_FLOPS and total.by_type.get("fp16"):
        yield "  fp16 also counts HFMA2 instructions that only move or convert a value"
    if total.not_collected:
        yield f"  not collected: {', '.join(total.not_collected)}"
    if name == TENSOR_FLOPS and (analytic := analytic_total(result)):
        share = f"; the tensor cores executed {total.value / analytic:.1%} of that" if total.value is not None else ""
        yield f"  analytic: {analytic:,} flop from the operators' shapes{share if total.complete else ''}"
    if not (total.value and total.complete):
        return
    if (steps := result.details.steps or 0) > 1:
        yield f"  a step: {number(total.per_step(steps))} on average over {steps} steps"
    if total.unit in ("flop", "op", "byte") and (busy := result.kernel_time):
        yield f"  achieved: {scaled(total.value * 1e9 / busy, total.unit)}/s over {scaled(busy, 'ns')} in kernels"


def _skipped(groups: Sequence[SkippedKernel]) -> Iterator[str]:
    if groups:
        yield "Not measured launch by launch:"
    for group in groups[:_LISTED]:
        state = "counted through a range" if group.in_range else "MISSING"
        share = f"{group.time_share:.1%} of GPU time"
        yield f"  {shorten(group.name)}: {counted(group.launches, 'launch')}, {share}, {state}"
        yield f"    {group.reason}"
        if group.reproduce and not group.in_range:
            yield f"    reproduce: {group.reproduce}"
    if len(groups) > _LISTED:
        yield f"  and {len(groups) - _LISTED} more; --json lists them all"


def _utilisation(result: Result) -> Iterator[str]:
    used, details = utilisation(result), result.details
    shares = {"GPU idle": used.idle, "HFU": used.hfu, "MFU": used.mfu}
    figures = [f"{scaled(used.step_seconds * 1e9, 'ns')} a step"] if used.step_seconds else []
    figures += [f"{name} {share:.1%}" for name, share in shares.items() if share is not None]
    if used.hfu is None and (so_far := hfu_so_far(result)) is not None:
        figures.append(f"HFU {so_far:.1%} in what was counted")
    if used.peaks and used.kernel_peak_share is not None:
        figures.append(f"{used.kernel_peak_share:.1%} of peak while in kernels")
    lines = []
    sizes = (
        ("token", used.tokens_per_second, used.flops_per_token),
        ("sample", used.samples_per_second, used.flops_per_sample),
    )
    for noun, rate, flops in sizes:
        parts = [f"{rate:,.{0 if rate >= 100 else 2}f} {noun}s/s"] if rate else []
        if parts := parts + ([f"{scaled(flops, 'flop')} a {noun}"] if flops else []):
            lines.append(", ".join(parts))
    if used.peaks:
        peaks = ", ".join(f"{kind} {scaled(peak, 'flop')}/s" for kind, peak in used.peaks.items())
        lines.append(f"peak: {peaks} ({used.peak_source})")
    if details.run and (unknown := [kind for kind in work_by_type(result) if kind not in used.peaks]):
        lines.append(f"no peak is known for {', '.join(unknown)} on this GPU: run with --peak {unknown[0]}=FLOPS")
    if (advice := timing_advice(result, used)) and (figures or lines):
        lines.append(advice)
    if figures or (lines and details.run):
        yield f"utilisation: {', '.join(figures) or 'unknown'}"
        yield from (f"  {line}" for line in lines)


def _findings(result: Result, width: int) -> Iterator[str]:
    if found := findings(result):
        each = "a step" if result.details.steps else "in all"
        caveat = "" if window_seconds(result) else ", unless the GPU waits for the host"
        yield f"What to fix first (the time that each could save {each}{caveat}):"
    for place, finding in enumerate(found, 1):
        text = f"{place}. About {scaled(float(f'{finding.seconds * 1e9:.2g}'), 'ns')}. {printable(finding.text)}"
        yield from textwrap.wrap(text, width, initial_indent="  ", subsequent_indent=" " * 5, break_on_hyphens=False)


def _largest_rows(result: Result, by: str, width: int) -> list[str]:
    """Returns a short table of the kernels, or of a label that has several values with totals of their own."""
    launches = result.table.launches
    if by not in launches or launches.loc[launches[by] != "", by].nunique() < (1 if by == "kernel" else 2):
        return []
    if by != "kernel" and result.formulas:
        own = result.table.per_launch(result.formulas[0])
        if np.isnan(own).all() or (np.isnan(own).any() and not np.nansum(own)):
            return []
    table = view(result, by, by_size=True)
    shown = human_readable(table.iloc[:TOP_KERNELS], result)
    lines = fitted(shown.drop(columns=[ANALYTIC] if by == "kernel" else [], errors="ignore"), width)[0]
    hidden = len(table) - TOP_KERNELS
    return [*lines, f"and {counted(hidden, 'more row')}: see --by {by}"] if hidden > 0 else lines


def _communication(kernels: Sequence[Collective]) -> Iterator[str]:
    if kernels:
        yield "Communication, outside the totals:"
    for kernel in kernels:
        time = "" if kernel.duration is None else f", {scaled(kernel.duration, 'ns')}"
        yield f"  {shorten(kernel.name)}: {counted(kernel.launches, 'launch')}{time}"
