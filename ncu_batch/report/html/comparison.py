"""The views of a comparison: one for each model, behind an overview if there are several."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ncu_batch.comparison import Comparison, Difference, Member
from ncu_batch.comparison.causes import Split
from ncu_batch.comparison.verdicts import Agreement, amount, worst
from ncu_batch.model.words import counted, printable
from ncu_batch.report.comparison import wording
from ncu_batch.report.comparison.wording import Letters, letter, signed, verdict_words
from ncu_batch.report.html import blocks
from ncu_batch.report.html.blocks import Block, notice, notices, numbers, section, table, texts
from ncu_batch.report.tensor_cores import TENSOR_FLOPS
from ncu_batch.report.text import headline

_MOST_CARDS = 6  # runs whose totals a card lists


def comparison_views(title: str, comparisons: Sequence[Comparison], tolerance: float) -> list[Block]:
    if len(comparisons) == 1:
        return [_view(title, comparisons[0], tolerance)]
    rows = [(each.name, name, each.members, found) for each in comparisons for name, found in each.metrics.items()]
    links = {each.name: place for place, each in enumerate(comparisons, 1)}
    lacking = [
        notice("warn", each.name, "\n".join(remarks))
        for each in comparisons
        if (remarks := list(wording.remarks(each)))
    ]
    sections = [
        section("Missing, and why", notices(lacking)),
        section("Models", spread_table(rows, links), hint="A model's name leads to the causes of its differences."),
    ]
    tally = Counter(each.verdict for each in comparisons)
    facts = [counted(len(comparisons), "model"), *(f"{count} {verdict_words(word)}" for word, count in tally.items())]
    overview = blocks.view("Comparison", title, verdict_words(worst(tally)), facts, sections)
    return [overview, *(_view(each.name, each, tolerance) for each in comparisons)]


def spread_table(
    rows: Sequence[tuple[str, str, Sequence[Member], Agreement]], links: dict[str, int] | None = None
) -> Block | None:
    """A row for each (model, metric, runs, their agreement). Only complete totals enter it."""
    whole = [
        [value for member in members if member.settled(metric) and (value := amount(member.total(metric))) is not None]
        for _, metric, members, _ in rows
    ]
    found = [agreement for *_, agreement in rows]
    units = [agreement.unit for agreement in found]
    above = [[(value - min(values)) / (abs(min(values)) or 1) for value in values] for values in whole]
    return table(
        texts("model", [name for name, *_ in rows]),
        texts("metric", [metric for _, metric, *_ in rows]),
        texts("verdict", [verdict_words(agreement.verdict) for agreement in found], "badge"),
        numbers("smallest", [min(values, default=None) for values in whole], units=units),
        numbers("largest", [max(values, default=None) for values in whole], units=units),
        numbers("spread", [each.spread and each.spread * 100 for each in found], "%", absent="", dots=above),
        texts("complete runs", [f"{len(values)} of {len(row[2])}" for values, row in zip(whole, rows, strict=True)]),
        links=links and [links[name] for name, *_ in rows],
        rows=30,
    )


def _view(title: str, comparison: Comparison, tolerance: float) -> Block:
    members = comparison.members
    by_type = [
        (f"{letter(place)}: {member.label}", total.by_type, not member.settled(TENSOR_FLOPS))
        for place, member in enumerate(members)
        if (total := member.total(TENSOR_FLOPS))
    ]
    sections = [
        section("Missing, and why", notices(notice("warn", "", remark) for remark in wording.remarks(comparison))),
        section("Verdicts", blocks.cards(list(_cards(comparison, tolerance)))),
        *(_difference(comparison, place, found) for place, found in comparison.differences.items()),
        section("Runs", _runs(comparison)),
        section("Tensor FLOPs by type", blocks.stacks(by_type, "flop")),
    ]
    facts = [comparison.name * (comparison.name != title), counted(len(members), "run")]
    return blocks.view("Comparison", title, verdict_words(comparison.verdict), facts, sections)


def _cards(comparison: Comparison, tolerance: float) -> Iterator[Block]:
    for name, agreement in comparison.metrics.items():
        totals = [headline(total) if (total := member.total(name)) else "unknown" for member in comparison.members]
        lines = [f"{letter(place)}: {total}" for place, total in enumerate(totals)] * (len(totals) <= _MOST_CARDS)
        lines = totals[:1] if agreement.verdict == "identical" else [*lines, wording.judgement(agreement, tolerance)]
        word = verdict_words(agreement.verdict)
        yield {"label": name, "value": word, "tone": blocks.tone(word), "lines": lines}


def _runs(comparison: Comparison) -> Block | None:
    members = comparison.members
    figures = []
    for name, agreement in comparison.metrics.items():
        totals = [member.total(name) for member in members]
        bounds = [bool(t and t.value is not None) and not m.settled(name) for m, t in zip(members, totals, strict=True)]
        figures.append(numbers(name, map(amount, totals), agreement.unit, bounds=bounds))
    return table(
        texts("run", [f"{letter(place)}: {member.label}" for place, member in enumerate(members)]),
        texts("state", [member.state for member in members], "badge"),
        *figures,
        numbers("launches", [member.result.launches if member.result else None for member in members]),
    )


def _difference(comparison: Comparison, place: int, found: Difference) -> Block | None:
    letters = (letter(comparison.baseline), letter(place))
    news = []
    if found.parting:
        sides = zip(letters, found.parting.launches, strict=True)
        launches = [f"{side}  {wording.launch_words(launch)}" for side, launch in sides if launch]
        news.append(notice("bad", wording.parting_words(found.parting, letters), code=launches))
    if found.changes:
        news.append(notice("plain", "Changed", code=[wording.change_words(change) for change in found.changes]))
    causes = [
        _causes(wording.split_words(comparison, place, name), split, letters)
        for name, split in wording.worth_explaining(comparison, place).items()
    ]
    return section(f"{letters[1]} against {letters[0]}", notices(news), *causes)


def _causes(heading: str, split: Split, letters: Letters) -> Block:
    widest = max(abs(share.difference) for share in split.shares) or 1
    items = [
        {
            "label": wording.CAUSES[share.cause],
            "launches": wording.share_words(share, letters),
            "amount": signed(share.difference),
            "size": share.difference / widest,
            "examples": [
                [wording.example_amount(example), printable(wording.example_words(example, letters))]
                for example in share.largest
            ],
        }
        for share in split.shares
    ]
    return {"type": "causes", "heading": heading, "items": items}
