"""Makes the module tree smaller: cuts it at a depth, or folds identical blocks into one."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cache
from typing import Any

import pandas as pd

from ncu_batch.model.launch import text_column
from ncu_batch.totals.breakdown import ANALYTIC
from ncu_batch.totals.module_tree import PEAK, children_of, module_classes
from ncu_batch.totals.table import Result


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
    return replace(
        result, table=replace(result.table, launches=launches), details=replace(result.details, modules=facts)
    )
