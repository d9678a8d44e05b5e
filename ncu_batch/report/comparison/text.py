"""What `compare` prints."""

from collections.abc import Iterator, Sequence

from ncu_batch.comparison import Comparison
from ncu_batch.model.words import counted, printable
from ncu_batch.report.comparison import slower, tables, wording
from ncu_batch.report.comparison.wording import letter, verdict_words
from ncu_batch.report.table import aligned, fitted
from ncu_batch.report.text import WIDTH

_EXAMPLES = 3


def comparison_text(
    comparisons: Sequence[Comparison],
    tolerance: float,
    by: str | None = None,
    top: int = tables.TOP,
    width: int = WIDTH,
) -> str:
    """Returns the whole text. Among several models, one with nothing to explain gets only a row."""
    if len(comparisons) == 1:
        sections = list(_sections(comparisons[0], tolerance, by, top, width))
    else:
        sections = [aligned(tables.overview(comparisons))]
        for each in comparisons:
            if by or slower.needs_explaining(each):
                sections += [[f"== {each.name}"], *_sections(each, tolerance, by, top, width)]
    sections.append(slower.conclusion(comparisons))
    return "\n\n".join("\n".join(map(printable, lines)) for lines in sections if lines) + "\n"


def _sections(comparison: Comparison, tolerance: float, by: str | None, top: int, width: int) -> Iterator[list[str]]:
    yield from explanation(comparison, tolerance)
    for place in comparison.differences if by else ():
        heading, table = tables.by_view(comparison, place, str(by), top)
        yield [heading, *(fitted(table, width)[0] if len(table) else ())]
    for _, sentence, change in slower.highlights(comparison):
        causes = tables.largest(comparison, change) if change else ()
        yield [sentence, *(f"  {line}" for table in causes for line in fitted(table, width - 2)[0])]
    yield [f"Warning: {remark}" for remark in wording.remarks(comparison)]


def explanation(comparison: Comparison, tolerance: float) -> Iterator[list[str]]:
    """Yields the paragraphs on the runs, each metric's verdict, and the causes of each difference."""
    runs = comparison.runs
    width = max(len(run.label) for run in runs)
    yield [
        f"{letter(place)}  {run.label:<{width}}  "
        + (counted(run.result.launches, "launch") if run.result else run.state)
        for place, run in enumerate(runs)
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
