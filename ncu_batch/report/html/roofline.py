"""Arithmetic against memory traffic."""

from collections.abc import Iterable

import numpy as np

from ncu_batch.model.words import printable, shorten
from ncu_batch.report.html.blocks import Block, section
from ncu_batch.totals.table import Result

_ARITHMETIC = ("tensor_flops", "cuda_core_flops")
_TRAFFIC = {"dram_bytes": "DRAM", "l2_bytes": "L2"}
_MOST_POINTS = 400


def axes(result: Result) -> tuple[tuple[str, ...], str] | None:
    """The metrics that a roofline of this result is made of."""
    arithmetic = tuple(name for name in _ARITHMETIC if name in result.totals)
    traffic = [name for name in _TRAFFIC if name in result.totals]
    return (arithmetic, traffic[0]) if arithmetic and traffic and "duration" in result.table.launches else None


def kernel_roofline(result: Result) -> Block | None:
    """Of the launches that have every value, so that no point sets the work of some against the time of others."""
    if not (found := axes(result)):
        return None
    launches, values = result.table.launches, {f.name: result.table.per_launch(f) for f in result.formulas}
    table = launches[["name"]].assign(
        work=np.sum([values[name] for name in found[0]], axis=0), traffic=values[found[1]], time=launches["duration"]
    )
    sums = table.dropna().groupby("name", observed=True).sum()
    points = [(shorten(str(name)), work, traffic, time) for name, work, traffic, time in sums.itertuples()]
    return _section(points, found, "kernel that has both", labelled=False)


def model_roofline(results: dict[str, Result]) -> Block | None:
    """Of the models whose totals are complete, since a ratio of lower bounds bounds nothing."""
    if not (found := next(filter(None, map(axes, results.values())), None)):
        return None
    points = []
    for name, result in results.items():
        if axes(result) == found and all(result.totals[metric].complete for metric in (*found[0], found[1])):
            work = sum(result.totals[metric].value or 0 for metric in found[0])
            points.append((name, work, result.totals[found[1]].value or 0, result.table.launches["duration"].sum()))
    return _section(points, found, "complete model", labelled=True)


def _section(
    points: Iterable[tuple[str, float, float, float]], found: tuple[tuple[str, ...], str], noun: str, labelled: bool
) -> Block | None:
    timed = sorted((point for point in points if point[3] > 0), key=lambda point: -point[3])
    drawn = [point for point in timed if point[1] > 0 and point[2] > 0][:_MOST_POINTS]
    if not drawn:
        return None
    block = {
        "type": "roofline",
        "memory": _TRAFFIC[found[1]],
        "labelled": labelled,
        "bandwidth": max(traffic / time for _, _, traffic, time in timed) * 1e9,
        "points": [
            {"label": printable(label), "x": work / traffic, "y": work / time * 1e9, "time": float(time)}
            for label, work, traffic, time in drawn
        ],
    }
    hint = (
        f"{' + '.join(found[0])} against {found[1]}: a circle for each {noun}, sized by its time. "
        "The roof is the best that was reached here, not the GPU's peak."
    )
    return section("Roofline", block, hint=hint)
