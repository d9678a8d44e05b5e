"""Removes what a launcher or logger put before each line, and sorts the lines by the rank that printed them.

No launcher is known by name. A prefix is whatever stands before a line that a profiler begins in a known way, if
another line of that output has it too: `0: ` of srun, `[1,0]<stdout>:` of mpirun, a host, a time, and so on.
"""

import re
from collections.abc import Sequence

# A word that calls for a search; how a known line begins; how another line of the same output begins.
_KNOWN_LINES = (
    ('"Process ID"', r'(?<!,)"\d+","', r'.*"Process ID"'),
    ("Section: ", r"Section: ", r"\s*---"),
    ("Metric Name ", r"Metric Name ", r"\s*---"),
    (".sum ", r"(?<=[:|>\])]    )\w+__\S+\.sum ", r"\s*\w+__\S+\.sum +\S* +\d"),
    ("Instances", r"Time ?\(%\)[, ]", r"\s*\d+[.,]\d"),
    ("GrdX", r"Start ?\(\w+\)[, ]", r"\s*\d+[, ]"),
)
_TIME = re.compile(
    r"\d{4}[-/]\d\d[-/]\d\d|(?:[A-Z][a-z]{2} +)*(?:\d+ )?\d+:\d\d:\d\d[.,\d]*|(?<![.\d])\d+\.\d{3,}(?![.\d])|\d{9,}"
)
Lines = tuple[str, Sequence[int]]  # a text, and the number of each of its lines


class Prefixes:
    def __init__(self) -> None:
        self._patterns: dict[str, None] = {}
        self._numbered: bool | None = None  # whether the prefixes count lines, as under `grep -n`

    def split(self, block: str, numbers: Sequence[int]) -> dict[str, Lines]:
        """Returns the block's lines without their prefixes, by who printed them."""
        if not (numbers[0] > 1 and block.startswith('"')):  # in the middle of a plain CSV there is nothing to learn
            self._learn("\n" + block)
        if not self._patterns:
            return {"": (block, numbers)}
        prefix = re.compile("|".join([*sorted(self._patterns, key=len, reverse=True), ""]))
        lines = [(match[0], line[match.end() :]) for line in block.split("\n") if (match := prefix.match(line))]
        ranks = {text: _TIME.sub("", text).strip() for text in {text for text, _ in lines}}
        if self._numbered is None:
            self._numbered = len(set(ranks.values())) > 0.9 * sum(bool(text) for text, _ in lines)
        groups: dict[str, tuple[list[str], list[int]]] = {}
        for (text, line), number in zip(lines, numbers, strict=True):
            rank = re.sub(r"[\d:-]", "", ranks[text]) if self._numbered else ranks[text]
            texts, places = groups.setdefault(rank, ([], []))
            texts.append(line)
            places.append(number)
            if number != numbers[-1]:
                texts[-1] += "\n"
        return {rank: ("".join(texts), [*places, numbers[-1]]) for rank, (texts, places) in groups.items()}

    def _learn(self, text: str) -> None:
        for word, known, other in _KNOWN_LINES:
            # Beside rows that begin their lines, text before a row is a line that the program left unfinished.
            if word not in text or ('"' in known and re.search(r'\n"\d+","', text)):
                continue
            found = re.findall(
                rf'\n(?! +[A-Za-z-]| *{known})( *[^\s"](?:[^"\n]{{0,200}}?[^\s"])??)([ \t]*){known}', text
            )
            for pattern in {_pattern(*each) for each in set(found)} - self._patterns.keys():
                if re.search(rf"\n{pattern}{other}", text):
                    self._patterns[pattern] = None


def _pattern(prefix: str, gap: str) -> str:
    """Returns a regular expression for this prefix with any numbers in it."""
    pieces = re.findall(r"\d+|\s+|.", prefix.strip())
    pattern = "".join(r" *\d+" if each.isdigit() else " *" if each.isspace() else re.escape(each) for each in pieces)
    # The profilers indent by an even number, so an odd gap holds a space of the prefix.
    ending = r"\t?" if "\t" in gap else " ?" if len(gap) % 2 else ""
    return " *" + re.sub(r"^ \*|(?<= \*) \*", "", pattern) + ending
