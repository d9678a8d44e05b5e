"""Reads what ran inside a report's ranges. A range's `launch__` metrics have an instance for each launch."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import IO

import pandas as pd

from ncu_batch.formats.report import code_of
from ncu_batch.formats.report_format import CutOff, blocks, parse

_NAME = b"launch__kernel_name"
_SIZES = {size: [f"launch__{size}_dim_{axis}".encode() for axis in "xyz"] for size in ("grid", "block")}
_SERIES = {_NAME, *_SIZES["grid"], *_SIZES["block"]}
_FUNCTION = re.compile(rb"\.text\.([^\0]+)")  # a cubin is an ELF file, with a section for each


@dataclass(frozen=True)
class Cubins:
    """All the code that ran inside a report's ranges."""

    codes: tuple[str, ...]
    namesakes: tuple[str, ...] = ()  # kernels that more than one of them holds


def read_contents(stream: IO[bytes]) -> tuple[pd.DataFrame | None, Cubins | None]:
    """Returns the launches and the code. Either is None unless the report has all of it, as in newer releases."""
    strings: list[bytes] = []
    cubins: dict[tuple[int, int], tuple[str, set[bytes]]] = {}
    used: set[tuple[int, int]] = set()
    listings: list[pd.DataFrame | None] = []
    with suppress(CutOff):
        for block in blocks(stream):
            pid = block.header.process.pid
            strings += block.header.table.strings
            for source in (parse("Source", data) for data in block.sources):
                if functions := set(_FUNCTION.findall(binary := source.binary)):
                    cubins[pid, source.reference] = code_of(binary), functions
            for contents in (parse("Contents", data) for data in block.ranges):
                used |= {(pid, reference) for reference in contents.references}
                # A range that ran no code has nothing to list.
                if (listing := _launches(contents.metrics, strings)) is not None or contents.references:
                    listings.append(listing)
    whole = [listing for listing in listings if listing is not None]
    launches = pd.concat(whole, ignore_index=True).astype("category") if 0 < len(whole) == len(listings) else None
    if not used or not used <= cubins.keys():
        return launches, None
    ran = dict(cubins[key] for key in used)
    holders = Counter(function for functions in ran.values() for function in functions)
    namesakes = sorted(function.decode(errors="replace") for function, count in holders.items() if count > 1)
    return launches, Cubins(tuple(sorted(ran)), tuple(namesakes))


def _launches(metrics: list[bytes], strings: list[bytes]) -> pd.DataFrame | None:
    wanted = {place: string for place, string in enumerate(strings) if string in _SERIES}
    series = {
        wanted[place]: [instance.value for instance in parse("Series", data).instances]
        for data in metrics
        if (place := parse("Metric", data).name) in wanted
    }
    if len(series) < len(_SERIES) or {len(values) for values in series.values()} != {len(series[_NAME]) or None}:
        return None
    sizes = {
        size: [f"{x.ul}x{y.ul}x{z.ul}" for x, y, z in zip(*(series[name] for name in names), strict=True)]
        for size, names in _SIZES.items()
    }
    return pd.DataFrame({"name": [value.text.decode(errors="replace") for value in series[_NAME]], **sizes})
