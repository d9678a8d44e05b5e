"""Says which counter a printed metric name stands for, and what its unit is worth."""

import re
from functools import lru_cache
from typing import NamedTuple

from ncu_batch.metrics.counters import NCU_DURATION, is_additive, unit_of

# Sections print these counters under a label.
LABELS = {
    "duration": NCU_DURATION,
    "executed instructions": "smsp__inst_executed.sum",
    "issued instructions": "smsp__inst_issued.sum",
}
_TIME = re.compile(r"([nuµμm]?)s(?:ec|econds?)?")
_NANOSECONDS = {"n": 1, "u": 10**3, "µ": 10**3, "μ": 10**3, "m": 10**6, "": 10**9}
_AMOUNT = re.compile(r"([kmgtp]?)(?:b|byte|inst|cycle|sector|request|warp|thread|op)s?")
_PREFIXES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "p": 10**15}
_NAME = re.compile(r"(?:[^()]*\()?([\w.:]+)\)?", re.ASCII)  # `Label (name)` under --print-metric-name label-name


class Field(NamedTuple):
    counter: str
    unit: str  # as printed
    scale: int | None  # base units in one of `unit`; None where that cannot be told


@lru_cache(maxsize=1 << 14)
def field_of(label: str, unit: str | None = None) -> Field | None:
    """Returns None for a metric that does not add up. `unit` is None where the file has lost its units."""
    label, word = " ".join(label.split()), (unit or "").strip().lower()
    name = _NAME.fullmatch(label.lower() if label.isupper() else label)
    if not (counter := name[1] if name and is_additive(name[1]) else LABELS.get(label.lower())):
        return None
    if time := _TIME.fullmatch(word):
        return Field(counter, word, _NANOSECONDS[time[1]])
    if counter != NCU_DURATION and (amount := _AMOUNT.fullmatch(word)):
        return Field(counter, word, _PREFIXES[amount[1]])
    # ncu scales only times and sizes.
    unknown = counter == NCU_DURATION or (unit_of(counter) in ("ns", "byte") and (word or unit is None))
    return Field(counter, word, None if unknown else 1)
