"""Numbers as locales and spreadsheets spell them.

Nearly every number explains itself. Only the likes of `1,234` and `1.234` need the rest of the file.
"""

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal

DECIMAL_MARKS = {"point": ".", "comma": ","}
_OTHER = {".": ",", ",": "."}
_MISSING = re.compile(r"(?:\(!\)\s*)?(?:#?n/?a|[-+]?nan(?:\(ind\))?|[-+]?inf|null|none|no data|[-–—?]|)", re.IGNORECASE)
_SPACED = re.compile(r"[0-9]{1,3}(?:[ '’_\xa0\u2009\u202f][0-9]{3})+(?:[.,][0-9]+)?")
_TWO_WAYS = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
_UNGROUPED = re.compile(r"(?=[.,]?[0-9])[0-9]*(?:([.,])[0-9]*)?(?:[eE][-+]?[0-9]{1,2})?")
# Groups of two are India's.
_GROUPED = re.compile(r"[1-9][0-9]{0,2}(?:([.,])(?:[0-9]{2,3}\1)*[0-9]{3})(?:(?!\1)[.,][0-9]+)?")
_IN_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}(?:,[0-9]{3})+").fullmatch
_COUNTS = re.compile(r"(?:(?:[1-9][0-9]{0,2}(?:,[0-9]{3}){1,4}|[0-9]{1,15})\n)*").fullmatch
_LONGEST = 60


def bare(text: str) -> str:
    """Without a spreadsheet's guards, the instances that may follow a value, or separators that are never decimal."""
    text = text.partition(" (")[0].strip().strip("'=\"").lstrip("+")
    return re.sub(r"[^0-9.,]", "", text) if _SPACED.fullmatch(text) else text


def is_missing(text: str) -> bool:
    return _MISSING.fullmatch(text) is not None


def reads_two_ways(text: str) -> bool:
    return _TWO_WAYS.fullmatch(text) is not None


def whole_number(text: str) -> int | None:
    """A count of launches or an id, where three digits after a mark can only be thousands."""
    text = bare(text)
    value = Decimal(text[:-4] + text[-3:]) if reads_two_ways(text) else Convention().read(text)
    return int(value) if value is not None and value == int(value) and value < 10**12 else None


class Convention:
    """What one file's numbers show of its marks. ncu mixes conventions under some locales, so a mark can be both."""

    def __init__(self, decimal: str | None = None) -> None:
        self._told = DECIMAL_MARKS[decimal] if decimal else None
        self._groups: set[str] = set()
        self._decimals: set[str] = set()
        self.usual: str | None = "."  # the decimal mark to assume when nothing speaks against it

    def read(self, text: str) -> Decimal | None:
        """A `bare` number that reads one way only; None if it is no number."""
        if len(text) > _LONGEST:
            return None
        if match := _UNGROUPED.fullmatch(text):
            self._decimals.update(match[1] or "")
            return Decimal(text.replace(",", "."))
        if match := _GROUPED.fullmatch(text):
            self._groups.add(match[1])
            self._decimals.update(_OTHER[match[1]] if _OTHER[match[1]] in text else "")
            return Decimal(text.replace(match[1], "").replace(",", "."))
        return None

    def quickly(self, text: str, scale: int) -> float | None:
        """The number times `scale`, if it is as ncu prints it in English and reads one way only."""
        whole, point, fraction = text.partition(".")
        if "," in whole:
            # `1,234` is left to `at_once`, unless it is a count in a file known to group that way.
            sure = point or len(whole) > 7 or (scale == 1 and "," in self._groups and not self._told)
            if not (sure and _IN_THOUSANDS(whole)):
                return None
            self._groups.add(",")
            whole = whole.replace(",", "")
        if len(whole) > 15 or not whole.isdecimal():
            return None
        if not point:
            return float(whole) * scale
        if len(fraction) not in (2, 6) or not fraction.isdecimal():
            return None
        self._decimals.add(".")
        return int(whole + fraction) * scale / (100 if len(fraction) == 2 else 1_000_000)

    def counts(self, texts: Sequence[str]) -> Iterable[float] | None:
        """`quickly` for many whole numbers at once; None unless it is sure of them all."""
        joined = "\n".join(texts) + "\n"
        if not _COUNTS(joined) or ("," in joined and ("," not in self._groups or self._told)):
            return None
        return map(float, joined.replace(",", "").split())

    def notice(self, text: str) -> None:
        """Learn from a value that is not totalled, such as a percentage."""
        if not reads_two_ways(text := bare(text)):
            self.read(text)

    def at_once(self, text: str, whole: bool) -> Decimal | None:
        """A number that reads two ways, if the rest of the file cannot change its reading."""
        mark = text[-4]
        if self._told:
            return _reading(text, mark != self._told)
        if whole and not text.endswith("000"):
            self._groups.add(mark)
            return _reading(text, True)
        return None

    def at_last(self, text: str, whole: bool) -> Decimal | None:
        """A number that reads two ways, by all that the file has shown; None if that does not settle it."""
        mark = text[-4]
        groups = mark in self._groups or _OTHER[mark] in self._decimals
        decimal = mark in self._decimals or _OTHER[mark] in self._groups
        if whole:
            # Neither ncu nor a spreadsheet gives a count three decimals unasked, so `8.000` is never taken for 8.
            return _reading(text, True) if mark in self._groups or (not decimal and (groups or mark == ",")) else None
        if groups != decimal:
            return _reading(text, groups)
        return _reading(text, False) if not groups and mark == self.usual else None


def _reading(text: str, thousands: bool) -> Decimal:
    return Decimal(text[:-4] + ("" if thousands else ".") + text[-3:])
