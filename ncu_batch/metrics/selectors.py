"""Selectors: ncu's sets, sections, groups and patterns, each of which stands for many metrics, its members.

Only ncu's report tells which metrics those are. So a planner takes a selector for one counter, and its members replace
it once a launch has been measured.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from ncu_batch.metrics.counters import NCU_DURATION, is_additive, unit_of
from ncu_batch.metrics.formulas import plain
from ncu_batch.model.formula import Formula
from ncu_batch.model.request import Request

SET, SECTION, GROUP, REGEX = "set:", "section:", "group:", "regex:"
# Every report has these, whatever was asked for.
_OF_THE_MACHINE = ("device__", "profiler__", "nvlink__", "c2clink__", "numa__")
_OF_THE_LAUNCH = ("launch__", "sm__maximum_warps", "smsp__maximum_warps")
# The members that lead a table, where a run has them.
_LEADING = (
    "sm__throughput.avg.pct_of_peak_sustained_elapsed",
    "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed",
    "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed",
    "sm__warps_active.avg.pct_of_peak_sustained_active",
    NCU_DURATION,
)


def is_selector(name: str) -> bool:
    return name.startswith((SET, SECTION, GROUP, REGEX))


def has_selector(names: Iterable[str]) -> bool:
    return any(map(is_selector, names))


def values_of(kind: str, names: Iterable[str]) -> list[str]:
    """Returns the selectors of one kind, without their prefix."""
    return [name.removeprefix(kind) for name in names if name.startswith(kind)]


def requested(request: Request) -> tuple[str, ...]:
    """Returns a request's metrics, and its sets and sections as selectors."""
    return (*request.metrics, *(SET + name for name in request.sets), *(SECTION + name for name in request.sections))


def is_attribute(metric: str) -> bool:
    """True for a metric that ncu knows without reading a counter."""
    return metric.startswith((*_OF_THE_MACHINE, *_OF_THE_LAUNCH))


def is_member(counters: Collection[str], metric: str) -> bool:
    """True if a metric in the report of an attempt with these counters belongs to one of their selectors."""
    if is_selector(metric) or "_" not in metric:
        return False
    if any(re.search(pattern, metric) for pattern in values_of(REGEX, counters)):
        return True
    if any(name.startswith((SET, SECTION)) for name in counters):
        return not metric.startswith(_OF_THE_MACHINE)
    return bool(values_of(GROUP, counters)) and not is_attribute(metric)


def expanded(formulas: tuple[Formula, ...], members: Sequence[str]) -> tuple[Formula, ...]:
    """Returns the formulas with the members in place of the selectors. Without a member, the selectors stay."""
    if not members:
        return formulas
    named = {formula.name: formula for formula in formulas if not is_selector(formula.name)}
    source = ", ".join(formula.name for formula in formulas if formula.name not in named)
    return (*named.values(), *(_member(name, source) for name in sorted(members, key=_rank) if name not in named))


def _member(name: str, source: str) -> Formula:
    # A name without a suffix follows no scheme, and a sampled metric, which has a prefix, is an estimate.
    unit = unit_of(name) if "." in name else "%" if name.endswith("_pct") else ""
    return replace(plain(name, unit), additive=is_additive(name) and name.count(".") == 1, source=source)


def _rank(name: str) -> tuple[int, bool, bool, bool, str]:
    """The sort key of members: the leading ones, then sums, then means, then the extremes among a chip's units."""
    place = _LEADING.index(name) if name in _LEADING else len(_LEADING)
    return place, not is_additive(name), bool(re.search(r"\.(min|max)\b", name)), is_attribute(name), name
