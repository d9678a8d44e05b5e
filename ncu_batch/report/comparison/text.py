"""What `compare` prints."""

from collections.abc import Iterator, Sequence

import pandas as pd

from ncu_batch.comparison import Comparison
from ncu_batch.comparison.verdicts import worst
from ncu_batch.model.words import counted, printable
from ncu_batch.report.comparison import wording
from ncu_batch.report.comparison.wording import letter, verdict_words
from ncu_batch.report.table import aligned

_EXAMPLES = 3


def comparison_text(comparisons: Sequence[Comparison], tolerance: float) -> str:
    """Returns the whole text. Among several models, one with nothing to explain gets only a row."""
    verdict = f"Verdict: {verdict_words(worst(each.verdict for each in comparisons))}"
    if len(comparisons) == 1:
        sections = list(_sections(comparisons[0], tolerance))
    else:
        sections = [_overview(comparisons)]
        for each in filter(_needs_explaining, comparisons):
            sections += [[f"== {each.name}"], *_sections(each, tolerance)]
        verdict += f" ({', '.join(wording.tally(comparisons))})"
    return "\n\n".join("\n".join(map(printable, lines)) for lines in [*sections, [verdict]] if lines) + "\n"


def _needs_explaining(comparison: Comparison) -> bool:
    changed = any(found.divergence or found.changes for found in comparison.differences.values())
    return changed or comparison.verdict in ("different", "incomplete") or any(wording.remarks(comparison))


def _overview(comparisons: Sequence[Comparison]) -> list[str]:
    rows = [
        {"model": each.name, "runs": len(each.members)}
        | {
            name: verdict_words(found.verdict) + (f", {wording.percent(found.spread)}" if found.spread else "")
            for name, found in each.metrics.items()
        }
        for each in comparisons
    ]
    return aligned(pd.DataFrame(rows, dtype=object))


def _sections(comparison: Comparison, tolerance: float) -> Iterator[list[str]]:
    members = comparison.members
    width = max(len(member.label) for member in members)
    yield [
        f"{letter(place)}  {member.label:<{width}}  "
        + (counted(member.result.launches, "launch") if member.result else member.state)
        for place, member in enumerate(members)
    ]
    for name, agreement in comparison.metrics.items():
        reason = wording.verdict_reason(agreement, tolerance)
        lines = [f"{name}: {verdict_words(agreement.verdict)}" + (f" ({reason})" if reason else "")]
        totals = wording.totals(comparison, name)
        if agreement.verdict == "identical":
            yield [*lines, f"  all  {totals[0]}"]
        else:
            yield [*lines, *(f"  {letter(place)}  {total}" for place, total in enumerate(totals))]
    for place in comparison.differences:
        if lines := list(_difference(comparison, place)):
            yield [f"{letter(place)} against {letter(comparison.baseline)}", *(f"  {line}" for line in lines)]
    yield [f"Warning: {remark}" for remark in wording.remarks(comparison)]


def _difference(comparison: Comparison, place: int) -> Iterator[str]:
    yield from (f"Changed {change}" for change in wording.changes(comparison, place))
    if lines := wording.divergence(comparison, place):
        yield from (f"{lines[0]}:", *(f"  {line}" for line in lines[1:]))
    for heading, causes in wording.causes(comparison, place):
        yield f"{heading}, of which"
        width = max(len(cause["amount"]) for cause in causes)
        for cause in causes:
            yield f"  {cause['amount']:>{width}}  {cause['label']} ({cause['launches']})"
            yield from (f"  {'':>{width}}    {amount}  {text}" for amount, text in cause["examples"][:_EXAMPLES])
