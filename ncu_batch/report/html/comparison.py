"""The page of a comparison: a view for each model, and an overview if there are several."""

from collections.abc import Iterator, Sequence

from ncu_batch.comparison import Comparison, Member
from ncu_batch.comparison.verdicts import Agreement, amount, worst
from ncu_batch.model.words import counted
from ncu_batch.report.comparison import wording
from ncu_batch.report.comparison.wording import letter, verdict_words
from ncu_batch.report.html import blocks
from ncu_batch.report.html.blocks import Block, notice, notices, numbers, section, table, texts
from ncu_batch.report.html.document import document
from ncu_batch.report.tensor_cores import TENSOR_FLOPS

_MOST_CARDS = 6  # runs whose totals a card lists


def comparison_page(sources: Sequence[str], comparisons: Sequence[Comparison], tolerance: float) -> str:
    title = " vs ".join(sources)
    if len(comparisons) == 1:
        return document([_view(title, comparisons[0], tolerance)])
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
    facts = [counted(len(comparisons), "model"), *wording.tally(comparisons)]
    overview = blocks.view("Comparison", title, verdict_words(worst(c.verdict for c in comparisons)), facts, sections)
    return document([overview, *(_view(each.name, each, tolerance) for each in comparisons)])


def spread_table(
    rows: Sequence[tuple[str, str, Sequence[Member], Agreement]], links: dict[str, int] | None = None
) -> Block | None:
    """Returns a table with a row for each (model, metric, runs, agreement). It uses only complete totals."""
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


def flops_by_type(runs: Sequence[tuple[str, Member]]) -> Block | None:
    totals = [(label, run.total(TENSOR_FLOPS), not run.settled(TENSOR_FLOPS)) for label, run in runs]
    rows = [(label, total.by_type, bound) for label, total, bound in totals if total]
    return section("Tensor FLOPs by type", blocks.stacks(rows, "flop"))


def totals_column(metric: str, runs: Sequence[Member], **options: bool) -> Block:
    totals = [run.total(metric) for run in runs]
    bounds = [bool(t and t.value is not None) and not run.settled(metric) for run, t in zip(runs, totals, strict=True)]
    return numbers(metric, map(amount, totals), next(total.unit for total in totals if total), bounds=bounds, **options)


def _view(title: str, comparison: Comparison, tolerance: float) -> Block:
    members = comparison.members
    labelled = [(f"{letter(place)}: {member.label}", member) for place, member in enumerate(members)]
    sections = [
        section("Missing, and why", notices(notice("warn", "", remark) for remark in wording.remarks(comparison))),
        section("Verdicts", blocks.cards(list(_cards(comparison, tolerance)))),
        *(_difference(comparison, place) for place in comparison.differences),
        section("Runs", _runs(comparison, [label for label, _ in labelled])),
        flops_by_type(labelled),
    ]
    facts = [comparison.name * (comparison.name != title), counted(len(members), "run")]
    return blocks.view("Comparison", title, verdict_words(comparison.verdict), facts, sections)


def _cards(comparison: Comparison, tolerance: float) -> Iterator[Block]:
    for name, agreement in comparison.metrics.items():
        totals, reason = wording.totals(comparison, name), wording.verdict_reason(agreement, tolerance)
        lines = [f"{letter(place)}: {total}" for place, total in enumerate(totals)] * (len(totals) <= _MOST_CARDS)
        lines = totals[:1] if agreement.verdict == "identical" else [*lines, reason]
        word = verdict_words(agreement.verdict)
        yield {"label": name, "value": word, "tone": blocks.tone(word), "lines": lines}


def _runs(comparison: Comparison, labels: list[str]) -> Block | None:
    members = comparison.members
    return table(
        texts("run", labels),
        texts("state", [member.state for member in members], "badge"),
        *(totals_column(name, members) for name in comparison.metrics),
        numbers("launches", [member.result.launches if member.result else None for member in members]),
    )


def _difference(comparison: Comparison, place: int) -> Block | None:
    news = []
    if lines := wording.divergence(comparison, place):
        news.append(notice("bad", lines[0], code=lines[1:]))
    if changes := wording.changes(comparison, place):
        news.append(notice("plain", "Changed", code=changes))
    causes = [{"type": "causes", "heading": text, "items": items} for text, items in wording.causes(comparison, place)]
    return section(f"{letter(place)} against {letter(comparison.baseline)}", notices(news), *causes)
