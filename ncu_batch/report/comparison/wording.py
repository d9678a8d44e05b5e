"""The phrases that the text and the page share."""

from collections.abc import Iterator

from ncu_batch.comparison import Comparison, Member
from ncu_batch.comparison.causes import Example, Launch, Share, Split
from ncu_batch.comparison.changes import Change
from ncu_batch.comparison.pairing import Cause
from ncu_batch.comparison.parting import Parting
from ncu_batch.comparison.verdicts import Agreement, Verdict
from ncu_batch.model.words import counted, number, shorten
from ncu_batch.totals.table import Number

CAUSES = {
    Cause.KERNELS: "other kernels chosen",
    Cause.COUNTS: "other launch counts",
    Cause.SHAPES: "other shapes",
    Cause.VALUES: "same launches, other values",
    Cause.MISSING: "launches missing on one side",
    Cause.RANGE: "measured only as a range",
}
Letters = tuple[str, str]


def letter(place: int) -> str:
    """A to Z, then AA."""
    return (letter(place // 26 - 1) if place >= 26 else "") + chr(ord("A") + place % 26)


def signed(value: Number) -> str:
    return ("+" if value > 0 else "-" if value < 0 else "") + number(abs(value))


def percent(share: float) -> str:
    """A share above zero never reads as 0%."""
    return f"{share * 100:,.0f}%" if share >= 1 else f"{share * 100:.3g}%"


def verdict_words(verdict: Verdict) -> str:
    return verdict.replace("_", " ")


def judgement(agreement: Agreement, tolerance: float) -> str:
    """What a verdict rests on."""
    facts = [f"spread {percent(agreement.spread)}"] if agreement.spread else []
    if agreement.verdict == "incomplete":
        facts.append("agreement needs every total complete")
    elif agreement.verdict != "identical":
        facts.append("a count, held to equality" if agreement.exact else f"tolerance {percent(tolerance)}")
    return "; ".join(facts)


def shortfall(member: Member, metrics: list[str]) -> str:
    """Why not all of its totals can be compared; empty if they can."""
    if member.reason or not member.result:
        return member.reason or "It has no result."
    for name in metrics:
        total = member.total(name)
        if total is None:
            return f"It has no {name}."
        if total.missing:
            return f"{name} lacks {total.missing:,} of {counted(member.result.launches, 'launch')}."
        if total.not_collected:
            return f"{name} lacks the counters for {', '.join(total.not_collected)}."
        if not member.settled(name):
            return f"{name} lacks an unknown number of launches."
    return ""


def remarks(comparison: Comparison) -> Iterator[str]:
    members = comparison.members
    if comparison.left_out:
        some = ", ".join(comparison.left_out[:6]) + ", ..." * (len(comparison.left_out) > 6)
        yield f"Not compared, since not every run has them: {some}."
    for place, member in enumerate(members):
        if why := shortfall(member, list(comparison.metrics)):
            yield f"{letter(place)}: {why}"
        for warning in member.result.warnings if member.result else ():
            yield f"{letter(place)}: {warning}"


def worth_explaining(comparison: Comparison, place: int) -> dict[str, Split]:
    """Time and traffic always vary a little, which needs no explaining."""
    found, metrics = comparison.differences[place], comparison.metrics
    return {
        name: split
        for name, split in found.splits.items()
        if split.shares
        and (metrics[name].verdict in ("different", "incomplete") or (metrics[name].exact and found.parting))
    }


def split_words(comparison: Comparison, place: int, metric: str) -> str:
    whole = all(comparison.members[at].settled(metric) for at in (comparison.baseline, place))
    amount = f"{signed(comparison.differences[place].splits[metric].difference)} {comparison.metrics[metric].unit}"
    return f"{metric}: {amount.rstrip()}{'' if whole else ' in what was measured'}"


def share_words(share: Share, letters: Letters) -> str:
    return f"{counted(share.launches[0], 'launch')} in {letters[0]}, {share.launches[1]:,} in {letters[1]}"


def example_amount(example: Example) -> str:
    known = all(launch is None or launch["value"] is not None for launch in example.launches)
    return signed(example.difference) if known else "?"


def change_words(change: Change) -> str:
    return f"{change.what}: {change.values[0] or '(none)'} -> {change.values[1] or '(none)'}"


def launch_words(launch: Launch) -> str:
    count = launch.get("count", 1)
    # The index has no separators, as `capture --launch` takes it.
    which = f"launch {launch['index']}" if count == 1 else counted(count, "launch")
    facts = [f"{which}: {shorten(launch['name'])}"]
    facts += [f"{key} {launch[key]}" for key in ("grid", "block") if key in launch]
    if "op" in launch:
        facts.append(f"{launch['op']} {launch.get('shapes', '')}".strip())
    if place := launch.get("module") or launch.get("nvtx"):
        facts.append(f"in {place}")
    if "line" in launch:
        facts.append(f"at {launch['line']}")
    return ", ".join(facts)


def example_words(example: Example, letters: Letters) -> str:
    one, other = example.launches
    if one is None or other is None:
        launch = one or other
        assert launch
        return f"only in {letters[one is None]}, {launch_words(launch)}"
    differing = [key for key in ("grid", "block", "shapes", "count") if one.get(key, other.get(key)) != other.get(key)]
    was = [f"{key} {one[key]}" for key in differing if key in other]
    was += [f"launch {one['index']}"] * (one["index"] != other["index"] and one["count"] == 1)
    values = f"{number(one['value'])} -> {number(other['value'])}"
    before = f" (in {letters[0]}: {', '.join(was)})" if was else ""
    return f"{launch_words(other)}{before}: {values}"


def parting_words(parting: Parting, letters: Letters) -> str:
    one, other = parting.launches
    launch = other or one
    assert launch
    where = f"The runs part at launch {launch['index']} of {letters[other is not None]}"
    if one is None or other is None:
        alike = " (or at any of launches {} to {}, which are alike)".format(*parting.alike) if parting.alike else ""
        return f"{where}, which {letters[other is None]} does not have{alike}"
    how = {Cause.KERNELS: "another kernel", Cause.SHAPES: "another shape", Cause.VALUES: "another value"}
    return f"{where}, which has {how[parting.cause]}"
