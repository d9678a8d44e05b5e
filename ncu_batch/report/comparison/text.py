"""What `compare` prints."""

from collections import Counter
from collections.abc import Iterator, Sequence

import pandas as pd

from ncu_batch.comparison import Comparison, Difference
from ncu_batch.comparison.causes import Split
from ncu_batch.comparison.verdicts import worst
from ncu_batch.model.words import counted, printable
from ncu_batch.report.comparison import wording
from ncu_batch.report.comparison.wording import Letters, letter, signed, verdict_words
from ncu_batch.report.table import aligned
from ncu_batch.report.text import headline

_EXAMPLES = 3


def comparison_text(comparisons: Sequence[Comparison], tolerance: float) -> str:
    """Of several models, only those with something to explain get more than a row."""
    verdict = f"Verdict: {verdict_words(worst(each.verdict for each in comparisons))}"
    if len(comparisons) == 1:
        sections = list(_sections(comparisons[0], tolerance))
    else:
        sections = [_overview(comparisons)]
        for each in filter(_has_news, comparisons):
            sections += [[f"== {each.name}"], *_sections(each, tolerance)]
        tally = Counter(each.verdict for each in comparisons)
        verdict += f" ({', '.join(f'{count} {verdict_words(word)}' for word, count in tally.items())})"
    return "\n\n".join("\n".join(map(printable, lines)) for lines in [*sections, [verdict]] if lines) + "\n"


def _has_news(comparison: Comparison) -> bool:
    parted = any(found.parting or found.changes for found in comparison.differences.values())
    return parted or comparison.verdict in ("different", "incomplete") or any(wording.remarks(comparison))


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
        grounds = wording.judgement(agreement, tolerance)
        lines = [f"{name}: {verdict_words(agreement.verdict)}" + (f" ({grounds})" if grounds else "")]
        totals = [headline(total) if (total := member.total(name)) else "unknown" for member in members]
        if agreement.verdict == "identical":
            yield [*lines, f"  all  {totals[0]}"]
        else:
            yield [*lines, *(f"  {letter(place)}  {total}" for place, total in enumerate(totals))]
    for place, found in comparison.differences.items():
        letters = (letter(comparison.baseline), letter(place))
        if lines := list(_difference(comparison, place, found, letters)):
            yield [f"{letters[1]} against {letters[0]}", *(f"  {line}" for line in lines)]
    yield [f"Warning: {remark}" for remark in wording.remarks(comparison)]


def _difference(comparison: Comparison, place: int, found: Difference, letters: Letters) -> Iterator[str]:
    yield from (f"Changed {wording.change_words(change)}" for change in found.changes)
    if found.parting:
        yield wording.parting_words(found.parting, letters) + ":"
        for side, launch in zip(letters, found.parting.launches, strict=True):
            if launch:
                yield f"  {side}  {wording.launch_words(launch)}"
    for name, split in wording.worth_explaining(comparison, place).items():
        yield f"{wording.split_words(comparison, place, name)}, of which"
        yield from _shares(split, letters)


def _shares(split: Split, letters: Letters) -> Iterator[str]:
    width = max(len(signed(share.difference)) for share in split.shares)
    for share in split.shares:
        launches = wording.share_words(share, letters)
        yield f"  {signed(share.difference):>{width}}  {wording.CAUSES[share.cause]} ({launches})"
        for example in share.largest[:_EXAMPLES]:
            yield f"  {'':>{width}}    {wording.example_amount(example)}  {wording.example_words(example, letters)}"
