"""The summary that `run`, `report` and `sum` print."""

from collections.abc import Iterator, Sequence

from ncu_batch.model.details import Collective, SkippedKernel
from ncu_batch.model.words import counted, number, printable, scaled, shorten
from ncu_batch.report.table import aligned
from ncu_batch.report.tensor_cores import TENSOR_FLOPS, findings
from ncu_batch.report.views import human_readable, view
from ncu_batch.totals.breakdown import ANALYTIC, analytic_total
from ncu_batch.totals.table import Result, Total

TOP_KERNELS = 8
_LISTED = 10


def summary(result: Result) -> str:
    sections = [
        list(_heading(result)),
        *(list(_total(name, total, result)) for name, total in result.totals.items()),
        findings(result),
        list(_skipped(result.details.skipped or ())),
        *(_largest_rows(result, by) for by in ("phase", "step", "process", "kernel")),
        list(_communication(result.details.communication or ())),
        remarks(result),
    ]
    return "\n\n".join("\n".join(map(printable, lines)) for lines in sections if lines) + "\n"


def remarks(result: Result) -> list[str]:
    return [
        *(f"Note: {note}" for note in result.notes),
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
    if total.not_collected:
        yield f"  not collected: {', '.join(total.not_collected)}"
    if name == TENSOR_FLOPS and (analytic := analytic_total(result)):
        share = f"; the tensor cores executed {total.value / analytic:.1%} of that" if total.value is not None else ""
        yield f"  analytic: {analytic:,} flop from the operators' shapes{share if total.complete else ''}"
    if not (total.value and total.complete):
        return
    if (steps := result.details.steps or 0) > 1:
        whole, rest = divmod(total.value, steps)
        yield f"  a step: {number(total.value / steps if rest else whole)} on average over {steps} steps"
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


def _largest_rows(result: Result, by: str) -> list[str]:
    """Returns a short table of the kernels, or of a label that has several values with totals of their own."""
    launches = result.table.launches
    if by not in launches or launches.loc[launches[by] != "", by].nunique() < (1 if by == "kernel" else 2):
        return []
    table = view(result, by)
    if by == "kernel":
        table = table.drop(columns=ANALYTIC, errors="ignore")
    elif result.formulas and table[result.formulas[0].name].iloc[: launches[by].nunique()].isna().all():
        return []
    # Imported files can hold hundreds of metrics, more than a terminal has room for.
    shown, hidden = human_readable(table, result).iloc[:TOP_KERNELS, :6], len(table) - TOP_KERNELS
    return aligned(shown) + [f"and {counted(hidden, 'more row')}: see --by {by}"] * (hidden > 0)


def _communication(kernels: Sequence[Collective]) -> Iterator[str]:
    if kernels:
        yield "Communication, outside the totals:"
    for kernel in kernels:
        yield f"  {shorten(kernel.name)}: {counted(kernel.launches, 'launch')}, {scaled(kernel.duration, 'ns')}"
