"""Says which counter a printed metric name stands for, and what its unit is worth."""

import re
from functools import lru_cache
from typing import NamedTuple

from ncu_batch.metrics.counters import NCU_DURATION, is_additive, unit_of
from ncu_batch.metrics.rates import is_rate_input

# Sections print these counters under a label.
LABELS = {
    "duration": NCU_DURATION,
    "executed instructions": "smsp__inst_executed.sum",
    "issued instructions": "smsp__inst_issued.sum",
    "elapsed cycles": "gpc__cycles_elapsed.max",
    "sm frequency": "sm__cycles_elapsed.avg.per_second",
}
# The roofline's labels. `Operations` are instructions times their FLOPs.
RATE_LABEL = r"Predicated-On ([DFH](?:ADD|MUL|FMA)2?) (Operations|Thread Instructions Executed) Per Cycle"
_HERTZ = re.compile(r"([kmg]?)hz")
_TIME = re.compile(r"([nuµμm]?)s(?:ec|econds?)?")
_NANOSECONDS = {"n": 1, "u": 10**3, "µ": 10**3, "μ": 10**3, "m": 10**6, "": 10**9}
_AMOUNT = re.compile(r"([kmgtp]?)(?:b|byte|inst|cycle|sector|request|warp|thread|op)s?")
_PREFIXES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "p": 10**15}
_NAME = re.compile(r"(?:[^()]*\()?([\w.:]+)\)?", re.ASCII)  # `Label (name)` under --print-metric-name label-name


class Field(NamedTuple):
    counter: str
    unit: str  # as printed
    scale: int | None  # base units in one of `unit`; None where that cannot be told
    whole: bool = True  # False for a rate, which has decimals


@lru_cache(maxsize=1 << 14)
def field_of(label: str, unit: str | None = None) -> Field | None:
    """Returns None for a metric that is of no use for a total. `unit` is None where the file has lost its units."""
    label, word = " ".join(label.split()), (unit or "").strip().lower()
    name = _NAME.fullmatch(label.lower() if label.isupper() else label)
    counter = name[1] if name and (is_additive(name[1]) or is_rate_input(name[1])) else _labelled(label, word)
    if not counter:
        return None
    if counter.endswith("per_second"):
        return Field(counter, word, _per_second(word), whole=False)
    if not counter.endswith((".sum", ".max")):
        return Field(counter, word, 1, whole=False)
    if time := _TIME.fullmatch(word):
        return Field(counter, word, _NANOSECONDS[time[1]])
    if counter != NCU_DURATION and (amount := _AMOUNT.fullmatch(word)):
        return Field(counter, word, _PREFIXES[amount[1]])
    # ncu scales only times and sizes.
    unknown = counter == NCU_DURATION or (unit_of(counter) in ("ns", "byte") and (word or unit is None))
    return Field(counter, word, None if unknown else 1)


def _labelled(label: str, unit: str) -> str | None:
    if not (rate := re.fullmatch(RATE_LABEL, label, re.IGNORECASE)):
        return LABELS.get(label.lower())
    opcode = rate[1].lower()
    counter = f"smsp__sass_thread_inst_executed_op_{opcode}_pred_on"
    if rate[2].lower() == "operations":
        # For HFMA, the same label stands for two FLOPs in some releases and for four in others.
        return None if opcode == "hfma" else f"derived__{counter}_x{4 if opcode == 'ffma2' else 2}"
    # Some sections give HADD and HMUL doubled under the plain label. Only the unit shows it.
    return f"derived__{counter}_x2" if opcode[0] == "h" and "/" not in unit else f"{counter}.sum.per_cycle_elapsed"


def _per_second(unit: str) -> int | None:
    """Returns what a unit such as `Ghz` or `inst/ns` is worth in one a second."""
    if hertz := _HERTZ.fullmatch(unit):
        return _PREFIXES[hertz[1]]
    above, _, below = unit.partition("/")
    amount, time = _AMOUNT.fullmatch(above), _TIME.fullmatch(below)
    if not time or not (amount or above in ("", "1")):
        return None
    return _PREFIXES[amount[1] if amount else ""] * 10**9 // _NANOSECONDS[time[1]]
