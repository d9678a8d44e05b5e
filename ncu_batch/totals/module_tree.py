"""Splits a result into a tree of modules, which can be cut at a depth or have identical blocks folded into one."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import pandas as pd

from ncu_batch.model.launch import Floats, text_column
from ncu_batch.totals.breakdown import ANALYTIC, IN_RANGE, NO_LABEL, UNLISTED, grouped
from ncu_batch.totals.table import Result

PEAK = "peak_bytes"
INCLUSIVE = " inclusive"


def inclusive_column(name: str) -> str:
    return name + INCLUSIVE


def children_of(paths: Iterable[str]) -> dict[str, dict[str, None]]:
    """Returns the children of each module, in order. The roots are the children of the empty path."""
    children: dict[str, dict[str, None]] = {}
    for path in paths:
        while path:
            parent = path.rpartition(".")[0]
            children.setdefault(parent, {})[path] = None
            path = parent
    return children


def module_classes(result: Result) -> dict[str, str]:
    launches = result.table.launches.drop_duplicates("module")
    labelled = dict(zip(launches["module"], launches["class"], strict=True)) if "class" in launches else {}
    return labelled | {
        path: facts["class"] for path, facts in (result.details.modules or {}).items() if "class" in facts
    }


def module_tree(result: Result, summed: Mapping[str, Floats] | None = None) -> pd.DataFrame:
    """Returns a row for each module. Plain columns are its own launches, and `inclusive` ones add its children.

    Parents that launch nothing themselves have a row too. Children follow in order of first launch.
    """
    table = grouped(result, "module", summed=summed)
    rows: list[dict[Any, Any]] = table.to_dict("records")
    outside = [row for row in rows if row["module"] in (NO_LABEL, IN_RANGE, UNLISTED)]
    own = {row["module"]: row for row in rows if row not in outside}
    if not own:
        return table
    means = [formula.name for formula in result.formulas if not formula.additive]
    figures = ("launches", "duration", *result.totals, ANALYTIC, *(summed or ()))
    adding = [name for name in figures if name in table and name not in means]
    nothing: dict[str, Any] = dict.fromkeys(table.columns, 0) | dict.fromkeys([*means, ANALYTIC])
    children, classes, facts = children_of(own), module_classes(result), result.details.modules or {}

    def branch(path: str, depth: int) -> Iterator[dict[str, Any]]:
        below = [row for child in children.get(path, ()) for row in branch(child, depth + 1)]
        row = own.get(path, nothing) | {"module": path, "depth": depth, PEAK: facts.get(path, {}).get(PEAK)}
        row["class"] = classes.get(path, "")
        for name in adding:
            parts = [each[name] for each in (row, *below) if each["launches"] and each[name] is not None]
            row[inclusive_column(name)] = sum(parts) if parts else None
        yield row
        yield from below

    tree = [row for root in children[""] for row in branch(root, 0)]
    for row in outside:
        tree.append(row | {"depth": 0, "class": "", PEAK: None} | {inclusive_column(n): row[n] for n in adding})
    columns = ["module", "class", "depth", *table.columns[1:], *map(inclusive_column, adding)]
    columns += [PEAK] * any(row[PEAK] for row in tree)
    return pd.DataFrame(tree, dtype=object)[columns]


def cut_at(result: Result, depth: int) -> Result:
    """Gives each launch below `depth` levels of modules to its ancestor at that level."""
    return _renamed(result, lambda path: ".".join(path.split(".")[:depth]))


def folded(result: Result) -> Result:
    """Joins numbered siblings that have the same class, products and children, as `layers.*`."""
    launches = result.table.launches
    if "module" not in launches:
        return result
    classes, children = module_classes(result), children_of(launches["module"].dropna().unique())
    products: dict[str, set[str]] = defaultdict(set)
    if {ANALYTIC, "shapes", "phase"} <= set(launches):
        # Backward is left out, since the first block often needs no gradient for its input.
        rows = launches.loc[(launches[ANALYTIC] > 0) & (launches["phase"] != "backward"), ["module", "shapes"]]
        for path, shapes in rows.drop_duplicates().itertuples(index=False):
            products[path].add(shapes)

    @cache
    def structure(path: str) -> Hashable:
        below = frozenset((child.rpartition(".")[2], structure(child)) for child in children.get(path, ()))
        return classes.get(path), frozenset(products[path]), below

    names = {"": ""}
    for parent in sorted(children, key=len):
        for path, name in _folded_names(list(children[parent]), structure).items():
            names[path] = f"{names[parent]}.{name}" if parent else name
    return _renamed(result, lambda path: names.get(path, path))


def _folded_names(siblings: list[str], structure: Callable[[str], Hashable]) -> dict[str, str]:
    """Returns each sibling's new name. Where several kinds of block share a name, each lists its numbers."""
    names = {path: path.rpartition(".")[2] for path in siblings}
    kinds: dict[tuple[str, Hashable], dict[str, int]] = defaultdict(dict)
    for path, name in names.items():
        if "." in path and (match := re.fullmatch(r"(.*?)(\d+)", name)):
            kinds[match[1], structure(path)][path] = int(match[2])
    repeated = [(stem, members) for (stem, _), members in kinds.items() if len(members) > 1]
    for stem, members in repeated:
        alone = sum(other == stem for other, _ in repeated) == 1
        numbers = "*" if alone else "{" + ",".join(map(str, sorted(members.values()))) + "}"
        names |= dict.fromkeys(members, stem + numbers)
    return names


def _renamed(result: Result, rename: Callable[[str], str]) -> Result:
    launches = result.table.launches
    if "module" not in launches:
        return result
    places, paths = pd.factorize(launches["module"])
    launches = launches.assign(module=text_column([*map(rename, paths), ""], places))
    facts: dict[str, dict[str, Any]] = {}
    for path, kind in module_classes(result).items():
        if rename(path).count(".") == path.count("."):  # else it was cut off, and its ancestor has facts of its own
            known = facts.setdefault(rename(path), {"class": kind})
            if peak := (result.details.modules or {}).get(path, {}).get(PEAK):
                known[PEAK] = max(peak, known.get(PEAK, 0))
    facts |= {path: {"class": ""} for path in map(rename, paths) if path not in facts}
    return replace(result.with_launches(launches), details=replace(result.details, modules=facts))
