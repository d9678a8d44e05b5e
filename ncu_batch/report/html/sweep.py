"""The views of a sweep: its models side by side, then each by itself."""

from collections.abc import Iterator, Sequence

from ncu_batch.comparison.verdicts import amount, worst
from ncu_batch.model.words import counted
from ncu_batch.report.comparison.wording import verdict_words
from ncu_batch.report.html import blocks
from ncu_batch.report.html.blocks import Block, notice, notices, numbers, section, table, texts
from ncu_batch.report.html.comparison import spread_table
from ncu_batch.report.html.roofline import model_roofline
from ncu_batch.report.html.run import MOST_LAUNCHES, run_view
from ncu_batch.report.sweep.models import Model, coverage, sweep_metrics, sweep_sizes, worst_state
from ncu_batch.report.tensor_cores import TENSOR_FLOPS


def sweep_views(title: str, models: Sequence[Model]) -> list[Block]:
    results = {model.name: model.shown.result for model in models if model.shown.result}
    limits = _shared_out([len(result.table.launches) for result in results.values()], MOST_LAUNCHES)
    listed = dict(zip(results, limits, strict=True))
    links = {name: place for place, name in enumerate(results, 1)}
    metrics = sweep_metrics(models)

    by_type = [
        (model.name, total.by_type, not model.shown.settled(TENSOR_FLOPS))
        for model in models
        if (total := model.shown.total(TENSOR_FLOPS))
    ]
    sections = [
        section("Missing, and why", notices(_missing(models))),
        section(
            "Models", _side_by_side(models, metrics, links), hint="A model's name leads to its kernels and modules."
        ),
        section("Tensor FLOPs by type", blocks.stacks(by_type, "flop")),
        model_roofline({m.name: m.shown.result for m in models if m.shown.result and m.shown.trusted}),
        section("Spread over repeats", _spread(models, metrics)),
    ]
    complete = sum(model.state == "complete" for model in models)
    gpus = dict.fromkeys(result.details.gpu for result in results.values())
    runs = sum(len(model.repeats) for model in models)
    facts = [f"{complete:,} of {counted(len(models), 'model')} complete", counted(runs, "run"), *gpus]
    views = [blocks.view("Sweep", title, worst_state(m.state for m in models), facts, sections)]
    for model in models:
        if result := model.shown.result:
            hint = f"The rest of this view is of repeat {model.chosen + 1}."
            repeats = section("Repeats", _spread([model], metrics), hint=hint)
            views.append(run_view(result, listed[model.name], model.name, [repeats]))
    return views


def _shared_out(sizes: list[int], room: int) -> list[int]:
    """Small models are listed whole, and the large ones share what is left."""
    limits = list(sizes)
    for done, place in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        limits[place] = min(sizes[place], room // (len(sizes) - done))
        room -= limits[place]
    return limits


def _missing(models: Sequence[Model]) -> Iterator[Block]:
    for model in models:
        if troubles := list(model.troubles()):
            yield notice(blocks.tone(model.state), f"{model.name}: {model.state}", "\n".join(troubles))
        agreed = {name: model.agreement(name) for name in sweep_metrics([model])}
        if differing := [name for name, found in agreed.items() if found and found.verdict == "different"]:
            advice = "`ncu-batch compare` of this sweep says why."
            yield notice("warn", f"{model.name}: its repeats differ in {', '.join(differing)}", advice)
        if model.state == "complete" and model.shown.result:
            yield from (notice("warn", model.name, warning) for warning in model.shown.result.warnings)


def _side_by_side(models: Sequence[Model], metrics: list[str], links: dict[str, int]) -> Block | None:
    columns = [texts("model", [m.name for m in models]), texts("state", [m.state for m in models], "badge")]
    for place, name in enumerate(metrics):
        totals = [model.shown.total(name) for model in models]
        unit = next(total.unit for total in totals if total)
        values = [total.value if total else None for total in totals]
        bounds = [value is not None and not m.shown.settled(name) for m, value in zip(models, values, strict=True)]
        columns.append(numbers(name, map(amount, totals), unit, bounds=bounds, bar=not place))
        if place:
            continue
        for what in sweep_sizes(models):
            each = [model.per(value, what) for model, value in zip(models, values, strict=True)]
            columns.append(numbers(f"per {what}", each, unit, bounds=bounds, absent=""))
        if any(model.analytic for model in models):
            columns.append(numbers("analytic", [model.analytic for model in models], "flop", absent=""))
    shares = [[coverage(model.shown.total(name)) for name in metrics] for model in models]
    least = [min((share for share in row if share is not None), default=None) for row in shares]
    agreed = [[found.verdict for name in metrics if (found := model.agreement(name))] for model in models]
    return table(
        *columns,
        numbers("launches", [model.shown.result.launches if model.shown.result else None for model in models]),
        numbers("coverage", [share and int(share * 1000) / 10 for share in least], "%", absent=""),
        texts("repeats", [verdict_words(worst(verdicts)) if verdicts else "" for verdicts in agreed], "badge"),
        links=[links.get(model.name) for model in models],
        rows=50,
    )


def _spread(models: Sequence[Model], metrics: list[str]) -> Block | None:
    return spread_table(
        [
            (model.name if len(models) > 1 else "", name, model.repeats, found)
            for model in models
            for name in metrics
            if (found := model.agreement(name))
        ]
    )
