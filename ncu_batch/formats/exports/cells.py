"""Reads the cells of a profiler's table: a metric's name and unit, and numbers as locales and sheets write them."""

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

_OTHER = {".": ",", ",": "."}
_NUMBER = re.compile(
    r"""[\s'="+]*(?P<digits>"""  # a spreadsheet's guards
    r"[1-9][0-9]{0,2}(?P<group>[.,'’_ \xa0\u2009\u202f\ufffd])(?:[0-9]{2,3}(?P=group)){0,12}[0-9]{3}"
    r"(?:(?!(?P=group))(?P<point>[.,])[0-9]+)?"  # groups of two are India's
    r"|(?=[.,]?[0-9])[0-9]{0,40}(?:(?P<lone_point>[.,])[0-9]*)?(?:[eE][-+]?[0-9]{1,2})?"
    r""")[\s'"]*(?: *[({].*)?"""  # ncu may list a metric's instances after its value
)
_DIGITS = re.compile(r"[0-9]{1,15}").fullmatch
_ENGLISH_COUNT = re.compile(r"[1-9][0-9]{0,2}(?:,[0-9]{3}){0,4}|[0-9]{1,15}").fullmatch
is_missing = re.compile(
    r"""[\s'="]*(?:\(!\)\s*)?(?:#?n/?a|[-+]?nan(?:\(ind\))?|[-+]?inf|null|none|no data|[-–—?]|)[\s'"]*(?: *[({].*)?""",
    re.I,
).fullmatch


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


class Ambiguous(Exception):
    """A number's only mark may set off thousands or decimals."""


def whole_number(text: str) -> int | None:
    """Reads a count of launches or an ID, where three digits after a mark can only be thousands."""
    plain = text if text.isascii() and text.isdecimal() else Numbers().read(text, grouped=True)
    return int(float(plain)) if plain and float(plain) < 10**12 and float(plain).is_integer() else None


class Numbers:
    """Learns one file's marks, for `1,234` and `1.234`. Under some locales, ncu uses one mark in both ways."""

    def __init__(self, decimal: str | None = None) -> None:
        self._told = {"point": ".", "comma": ","}.get(decimal or "")
        self._groups: set[str | None] = set()
        self._points: set[str | None] = set()
        self.usual_point: str | None = "."  # the decimal mark to assume when nothing speaks against it
        self.is_plain_count = _DIGITS  # matches a count that is exact as a float once its commas are removed

    def read(self, text: str, whole: bool = False, at_end: bool = False, grouped: bool = False) -> str | None:
        """Returns the number as Python writes it, or None if it is no number. `whole` says that it is a count."""
        if not (match := _NUMBER.fullmatch(text)):
            return None
        digits, group, point, lone_point = match.groups()
        if group in _OTHER and not point and digits.count(group) == 1:
            if not (grouped or self._sets_off_thousands(digits, whole, at_end)):
                return digits.replace(",", ".")
        else:
            self._groups.add(group)
            self._points.add(point or lone_point)
        if "," in self._groups and not self._told:
            self.is_plain_count = _ENGLISH_COUNT
        return (digits.replace(group, "") if group else digits).replace(",", ".")

    def learn(self, text: str) -> None:
        """Notes the marks of a value that is not totalled, such as a percentage."""
        self.read(text, grouped=True)

    def _sets_off_thousands(self, digits: str, whole: bool, at_end: bool) -> bool:
        mark = digits[-4]
        if self._told:
            return mark != self._told
        if whole and (mark in self._groups or not digits.endswith("000")):
            self._groups.add(mark)
            return True
        groups = mark in self._groups or _OTHER[mark] in self._points
        decimal = mark in self._points or _OTHER[mark] in self._groups
        # Neither ncu nor a spreadsheet gives a count three decimals unasked, so `8.000` is never taken for 8.
        if at_end and whole and not decimal and (groups or mark == ","):
            return True
        if at_end and not whole and (groups != decimal or (not groups and mark == self.usual_point)):
            return groups
        raise Ambiguous
