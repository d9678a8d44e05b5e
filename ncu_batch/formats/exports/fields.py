"""Which printed metrics add up, under what name, and what their units are worth."""

import re
from dataclasses import dataclass
from functools import lru_cache

from ncu_batch.metrics.counters import NCU_DURATION, is_additive, unit_of

# Sections print these counters under a label.
LABELS = {
    "duration": NCU_DURATION,
    "executed instructions": "smsp__inst_executed.sum",
    "issued instructions": "smsp__inst_issued.sum",
}
_TIMES = {
    f"{prefix}{word}": scale
    for prefix, scale in (("n", 1), ("u", 10**3), ("µ", 10**3), ("μ", 10**3), ("m", 10**6), ("", 10**9))
    for word in ("s", "sec", "second", "seconds")
}
_PREFIXES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "p": 10**15}
_SCALED = re.compile(r"([kmgtp]?)(b|byte|inst|cycle|sector|request|warp|thread|op)s?")
_NAME = re.compile(r"(?:[^()]*\()?([\w.:]+)\)?", re.ASCII)  # `Label (name)` under --print-metric-name label-name


@dataclass(frozen=True)
class Field:
    counter: str
    unit: str  # as printed
    scale: int | None  # base units in one of `unit`; None where that cannot be told


@lru_cache(maxsize=1 << 14)
def counter_of(label: str) -> str | None:
    """The additive counter that a metric's printed name stands for."""
    label = " ".join(label.split())
    match = _NAME.fullmatch(label.lower() if label.isupper() else label)
    return match[1] if match and is_additive(match[1]) else LABELS.get(label.lower())


@lru_cache(maxsize=1 << 14)
def field_of(label: str, unit: str | None) -> Field | None:
    """`unit` is None where the file has lost its units."""
    counter = counter_of(label)
    if counter is None:
        return None
    base, word = unit_of(counter), (unit or "").strip().lower()
    scale: int | None
    if word in _TIMES:
        scale = _TIMES[word]
    elif counter == NCU_DURATION:
        scale = None
    elif match := _SCALED.fullmatch(word):
        scale = _PREFIXES[match[1]]
    else:
        # ncu scales only times and sizes.
        scale = None if base in ("ns", "byte") and (word or unit is None) else 1
    return Field(counter, word, scale)
