"""Reads numbers as locales and spreadsheets write them. Only `1,234` and `1.234` need the rest of the file."""

import re

_OTHER = {".": ",", ",": "."}
_NUMBER = re.compile(
    r"""[\s'="+]*(?P<digits>"""  # a spreadsheet's guards
    r"[1-9][0-9]{0,2}(?P<group>[.,'’_ \xa0\u2009\u202f\ufffd])(?:[0-9]{2,3}(?P=group)){0,12}[0-9]{3}"
    r"(?:(?!(?P=group))(?P<point>[.,])[0-9]+)?"  # groups of two are India's
    r"|(?=[.,]?[0-9])[0-9]{0,40}(?:(?P<lone_point>[.,])[0-9]*)?(?:[eE][-+]?[0-9]{1,2})?"
    r""")[\s'"]*(?: *[({].*)?"""  # ncu may list a metric's instances after its value
)
_ENGLISH_COUNT = re.compile(r"[1-9][0-9]{0,2}(?:,[0-9]{3}){0,4}").fullmatch
is_missing = re.compile(
    r"""[\s'="]*(?:\(!\)\s*)?(?:#?n/?a|[-+]?nan(?:\(ind\))?|[-+]?inf|null|none|no data|[-–—?]|)[\s'"]*(?: *[({].*)?""",
    re.I,
).fullmatch


class Ambiguous(Exception):
    """A number's only mark may set off thousands or decimals."""


def whole_number(text: str) -> int | None:
    """Reads a count of launches or an ID, where three digits after a mark can only be thousands."""
    plain = text if text.isascii() and text.isdecimal() else Numbers().read(text, grouped=True)
    return int(float(plain)) if plain and float(plain) < 10**12 and float(plain).is_integer() else None


class Numbers:
    """Learns one file's marks from its numbers. ncu mixes conventions under some locales, so a mark can be both."""

    def __init__(self, decimal: str | None = None) -> None:
        self._told = {"point": ".", "comma": ","}.get(decimal or "")
        self._groups: set[str | None] = set()
        self._points: set[str | None] = set()
        self.usual_point: str | None = "."  # the decimal mark to assume when nothing speaks against it

    def read(self, text: str, whole: bool = False, at_end: bool = False, grouped: bool = False) -> str | None:
        """Returns the number as Python writes it, or None if it is no number. `whole` says that it is a count."""
        if whole and "," in self._groups and not self._told and _ENGLISH_COUNT(text):
            return text.replace(",", "")  # most values of a large file
        if not (match := _NUMBER.fullmatch(text)):
            return None
        digits, group, point, lone_point = match.groups()
        if group in _OTHER and not point and digits.count(group) == 1:
            if not (grouped or self._sets_off_thousands(digits, whole, at_end)):
                return digits.replace(",", ".")
        else:
            self._groups.add(group)
            self._points.add(point or lone_point)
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
