"""ncu's console output. Rows are read by their words, not their columns, since forums collapse the spaces."""

import re

from ncu_batch.formats.exports.fields import LABELS, field_of
from ncu_batch.formats.exports.heading import headings
from ncu_batch.formats.exports.sheet import UNNAMED, Head, Sheet
from ncu_batch.formats.exports.table import Sheets
from ncu_batch.model.errors import BadInput

_PROCESS = re.compile(r"\[(\d+)\] \S[^@]*@\S+$")
_DEVICE = re.compile(r"Device (\d+), CC (\d+[.,]\d)")  # above the kernels of a summary per GPU
_RULE = re.compile(r"[-—–]{3}[-—– ]*")
_LABEL = "|".join(label.title() for label in LABELS)
_ROW = re.compile(rf"(?:[A-Z#][^()]{{0,80}} \(([\w.:]+\.sum)\)|([\w.:]+\.sum|(?:{_LABEL})(?! \(\w+__)))(?: (.*))?")
_VALUE = r"(?:(?:\(!\) )?(?:n/a|-?nan|inf|-?\d[\d.,'’\xa0\u202f]*(?:[eE][-+]?\d+)?))"
_UNIT = r"(?:(?!nan\b|inf\b)([^\W\d]+) )?"
_ONE_VALUE = re.compile(rf"{_UNIT}(\d{{1,3}}(?: \d{{3}})+(?:[.,]\d+)?|{_VALUE})(?: \(.*)?")
_THREE_VALUES = re.compile(rf"{_UNIT}({_VALUE}) ({_VALUE}) ({_VALUE})")
_SPACES = re.compile(r"(?:[ \t]|(?<!\d)\xa0|\xa0(?!\d))+")
_NUMBER_AT_END = re.compile(r" \d[\d.,]*$")
_ENDS_IN_COUNT = re.compile(r"ations [\d,.]+$")
_PARAGRAPH = 200
_PIECES = 20
_NOTICED = 2000
_HEADLESS = "some values have no kernel heading above them; each repeat counts as a launch of `(unnamed)`"


class Console:
    def __init__(self, sheets: Sheets) -> None:
        self._sheets = sheets
        self._sheet: Sheet | None = None
        self._process = ""
        self._device: dict[str, str] = {}
        self._row = 0
        self._times: int | None = None
        self._named = False
        self._labels: list[str] = []  # the current launch's sections and counters
        self._earlier_labels: list[str] = []
        self._seen: set[str] = set()
        self._paragraph: list[str] = []
        self._rule: list[str] = []  # the last rule of dashes, in as many pieces as the terminal made of it
        self._after_rule = False
        self._width = -1  # the terminal's, if it wrapped that rule
        self._titled = self._in_advice = False
        self._unclosed = False  # a table that began with a rule ends with one
        self._longest = 0
        self._wrapped_count: tuple[int, int] | None = None  # a line that may end inside its invocations, and its length
        self._held: list[str] = []  # a line that the next may continue
        self._held_at = 0
        self._noticed = 0

    def take(self, line: str, number: int) -> None:
        text = line.strip()
        self._longest = max(self._longest, len(line))
        if text[:1].isdigit() and self._held and _ENDS_IN_COUNT.search(self._held[-1][-40:]):
            self._wrapped_count = number - 1, len(self._held[-1])
        if self._after_rule and text and not text.strip("- ") and line != self._rule[0] and len(self._rule) < _PIECES:
            self._rule.append(line)
            # A mailer breaks a line between columns, and drops the space; a terminal breaks it anywhere.
            intact = len("".join(self._rule).split()) == (3 if self._times is None else 5)
            self._width = len(self._rule[0]) if intact else -1
            return
        if self._held and self._continues(line):
            self._held.append(line)
            self._paragraph.append(line)
            return
        self._release()
        self._after_rule = False
        if not text:
            self._end_paragraph()
        elif _RULE.fullmatch(text):
            self._end_paragraph()
            # A rule opens a table, follows its titles, or closes it.
            self._unclosed ^= not self._titled
            self._rule, self._width, self._after_rule, self._titled = [line], -1, True, False
        elif text.startswith("Section:"):
            self._end_paragraph()
            self._unclosed = False
            self._label(" ".join(text.split()))
        elif process := _PROCESS.match(text):
            self._end_paragraph()
            self._process = process[1]
        elif line.startswith("  ") and (device := _DEVICE.fullmatch(text)):
            self._end_paragraph()
            self._device = {"device": device[1], "capability": device[2]}
        else:
            if text.startswith("Metric Name"):
                # A rule's advice repeats metrics without their units, and has no closing rule.
                self._titled, self._in_advice = True, "Guidance" in text
                self._unclosed &= not self._in_advice
            if len(self._paragraph) >= _PARAGRAPH:
                self._end_paragraph()
            self._paragraph.append(line)
            self._held, self._held_at = [line], number

    def finish(self, last_line: str, number: int) -> tuple[bool, bool]:
        """Given a last line without a newline, or none: whether the file was cut, and whether it merely may be."""
        cut = at_risk = False
        if last_line.strip().startswith("Section:"):
            cut = True
        elif last_line.strip():
            self.take(last_line, number)
            if _ROW.fullmatch(self._held_text()):
                # Values are aligned to the right, so a whole row is as wide as its rule.
                cut = bool(self._rule) and sum(map(len, self._held)) < sum(map(len, self._rule))
                at_risk = not self._rule
                self._held = [] if cut else self._held
            else:
                cut = bool(self._held) and last_line.startswith("  ") and not last_line.startswith("      ")
        whole = self._release(at_end=True)
        self._end_paragraph()
        if self._sheet is None:
            return False, False
        if self._wrapped_count and self._wrapped_count[1] < self._longest:
            raise BadInput(
                f"line {self._wrapped_count[0]} ends in a number of invocations and the next line begins with digits, "
                "which may or may not belong to it. Join the two lines, or remove the second."
            )
        labels, earlier = self._labels, self._earlier_labels
        cut |= self._unclosed or not whole
        if earlier:
            partial = len(labels) < len(earlier) and labels == earlier[: len(labels)]
        else:
            partial = self._unclosed or not labels
        if partial:
            self._sheet.drop_last()
        return cut or partial, at_risk

    def _continues(self, line: str) -> bool:
        if len(self._held) < len(self._rule) and len(self._held[-1]) == self._width:
            return True
        if len(self._held) > 4 or not (row := _ROW.fullmatch(self._held_text())) or self._values(row[3] or ""):
            return False
        # A row that has no value yet was wrapped between its words.
        return (
            not line.strip()
            or re.fullmatch(rf"(?:[a-zA-Z]+)?(?: ?{_VALUE}){{0,1}}(?: {_VALUE}){{0,2}}", _words(line)) is not None
        )

    def _held_text(self) -> str:
        return _words("".join(piece if len(piece) == self._width else piece + " " for piece in self._held))

    def _values(self, text: str) -> re.Match[str] | None:
        return (_ONE_VALUE if self._times is None else _THREE_VALUES).fullmatch(text)

    def _release(self, at_end: bool = False) -> bool:
        """Read the held line, now that nothing more belongs to it. False if it is a row that lacks its value."""
        if not self._held:
            return True
        text, pieces, self._held = self._held_text(), len(self._held), []
        if self._in_advice or not (row := _ROW.fullmatch(text)):
            if self._sheet is not None and self._rule and self._noticed < _NOTICED:
                self._noticed += 1
                if number := _NUMBER_AT_END.search(text):
                    self._sheet.convention.notice(number[0])
            return True
        del self._paragraph[-pieces:]
        self._end_paragraph()
        label, values = row[1] or row[2], self._values(row[3] or "")
        if values is None:
            if label.endswith(".sum") and self._unclosed and not at_end:
                raise BadInput(
                    f"line {self._held_at}: {label} is followed by {(row[3] or '')[:40]!r}, not by a unit and a "
                    "value. Correct it, or write n/a to have that launch counted as missing."
                )
            return not label.endswith(".sum")
        field = field_of(label, values[1] or "")
        # A program may print `Duration 5` itself, but a section's row has a unit and comes in a launch.
        if field is None or not (label.endswith(".sum") or (values[1] and field.scale)):
            return True
        self._label(label)
        assert self._sheet is not None
        if self._times is None:
            self._sheet.put(self._row, field, values[2], self._held_at)
        else:
            self._sheet.put(self._row, field, values[4], self._held_at, self._times, values[2] == values[3])
        return True

    def _label(self, label: str) -> None:
        """Note a section or a counter. Where headings are gone, as after grep, its return begins a launch."""
        is_section = label.startswith("Section:")
        sectioned = bool(self._labels) and self._labels[0].startswith("Section:")
        if self._sheet is None or (label in self._seen and (is_section or not (self._named and sectioned))):
            if self._times is not None:
                raise BadInput(
                    f"after line {self._held_at}, a summary has lost the heading that gives its invocations. "
                    "Put it back, or export again with `ncu --import REPORT --csv`."
                )
            self._begin(Head(UNNAMED), None).warnings[_HEADLESS] = None
            self._named = False
        self._labels.append(label)
        self._seen.add(label)

    def _end_paragraph(self) -> None:
        if self._paragraph:
            for head, times in headings(self._paragraph):
                self._begin(head, times)
                self._named, self._unclosed = True, False
            self._paragraph = []

    def _begin(self, head: Head, times: int | None) -> Sheet:
        self._sheet = self._sheets("ncu console log" if times is None else "ncu console summary")
        head = head._replace(process=self._process, **({} if head.device else self._device))
        self._row = self._sheet.add(self._sheet.code(head), times or 1)
        self._times, self._earlier_labels, self._labels, self._seen = times, self._labels, [], set()
        return self._sheet


def _words(line: str) -> str:
    return " ".join(line.split()) if line.isascii() else _SPACES.sub(" ", line).strip()
