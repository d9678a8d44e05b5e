"""The line that opens a launch in ncu's console output, in the layouts from 2019 on.

name, 2020-Jul-16 18:09:58, Context 7, Stream 166
name (2, 1, 1)x(32, 1, 1), Context 1, Stream 13, Device 0, CC 9.0
name (2, 1, 1)x(32, 1, 1), Device 0, CC 9.0, Invocations 2
name, Block Size 32, Grid Size 2, Device 0, 2 invocations
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import accumulate

from ncu_batch.formats.exports.numbers import whole_number
from ncu_batch.formats.exports.sheet import Head

_SIZE = r"\( ?\d+, ?\d+, ?\d+\)"
_COUNT = r"\d{1,12}(?:[,.'\xa0\u202f]\d{3}){0,3}"
_TAIL = re.compile(
    rf"(?:(?P<grid>{_SIZE})x(?P<block>{_SIZE})|(?=,))"
    r"(?:, ?\d{4}-\w{2,9}\.?-\d\d ?\d\d:\d\d:\d\d)?"
    rf"(?:, ?Block ?Size ?(?:{_SIZE}|\d+), ?Grid ?Size ?(?:{_SIZE}|\d+))?"
    rf"(?:, ?(?:Green ?)?Context ?(?P<context>{_COUNT}))?(?:, ?Stream ?(?P<stream>{_COUNT}))?"
    r"(?:, ?Device ?(?P<device>\d+))?(?:, ?CC ?(?P<capability>\d+[.,]\d))?"
    rf"(?:, ?Invocations ?(?P<times>{_COUNT})|, ?(?P<old_times>{_COUNT}) ?invocations?)?"
    r"(?(context)|(?(times)|(?(old_times)|(?!))))"
)
_NARROWEST_TERMINAL = 40


def headings(lines: list[str]) -> Iterator[tuple[Head, int | None]]:
    """The launches that these adjacent lines open, each with its invocations if it is a summary.

    A terminal may have wrapped a heading anywhere, so the lines are searched as one.
    """
    text = "".join(lines)
    if "Context" not in text and "nvocation" not in text:
        return
    ends = list(accumulate(map(len, lines)))
    earliest = 0
    for match in _TAIL.finditer(text):
        first, last = bisect_right(ends, match.start()), bisect_left(ends, match.end())
        if first < earliest:
            continue  # a line holds one heading
        if last > first and text[match.end() : ends[last]].strip():
            # The next line is another's, and its first digits are not this heading's last.
            match = _TAIL.match(text, match.start(), ends[last - 1]) or match
        start = _first_line(lines, earliest, first, match.start() - ends[first] + len(lines[first]))
        name = " ".join(text[ends[start] - len(lines[start]) : match.start()].split())
        earliest = bisect_left(ends, match.end()) + 1
        times = match["times"] or match["old_times"]
        # Program output can mention a context too, but not with a stream or a device.
        if name and (times or match["stream"] or match["device"] or name == "range"):
            parts = (match[part] or "" for part in ("device", "stream", "grid", "block", "capability"))
            yield Head(name, "", *parts), (whole_number(times) or 1) if times else None


def _first_line(lines: list[str], earliest: int, last: int, length: int) -> int:
    """Where a name begins that ends `length` characters into line `last`."""
    for start in range(last, earliest - 1, -1):
        # ncu indents a heading by two or four, and a terminal fills each line that it wraps.
        if re.match(r" {2}(?: {2})?\S", lines[start]):
            return start
        if start == earliest or len(lines[start - 1]) < _NARROWEST_TERMINAL:
            break
    start, name = last, lines[last][:length]
    while start > earliest and (not name.strip() or any(name.count(a) < name.count(b) for a, b in ("()", "<>"))):
        start -= 1
        name = lines[start] + name
    return start
