"""Formats numbers and names for people to read."""

import re

_PREFIXES = ("", "k", "M", "G", "T", "P", "E")
_SYMBOLS = {"flop": "FLOP", "op": "op", "byte": "B"}
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def number(value: float | None) -> str:
    """Formats a number with all its digits. An unknown value is `?`, never 0."""
    if value is None or value != value:
        return "?"
    return f"{int(value):,}" if value == int(value) else f"{value:,.3f}" if abs(value) >= 1 else f"{value:.4g}"


def scaled(value: float, unit: str) -> str:
    """Formats a number with a unit's prefix, such as `3.25 TFLOP` or `16.5 ms`."""
    if unit == "ns":
        size, symbol = next(((s, u) for s, u in ((1e9, "s"), (1e6, "ms"), (1e3, "us")) if value >= s), (1, "ns"))
        return f"{value / size:.4g} {symbol}"
    power = min((len(str(int(abs(value)))) - 1) // 3, len(_PREFIXES) - 1)
    return f"{value / 1000**power:.4g} {_PREFIXES[power]}{_SYMBOLS.get(unit, unit)}".strip()


def span(seconds: float) -> str:
    """Formats a wall time, such as `42 s` or `1 h 05 min`."""
    minutes = round(seconds / 60)
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{minutes} min" if minutes < 60 else f"{minutes // 60} h {minutes % 60:02} min"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith(('ch', 'sh', 'ss')) else 's'}"


def printable(text: str) -> str:
    """Escapes control characters, so that a name from the measured program cannot move the cursor or break a row."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def shorten(name: str, width: int = 64) -> str:
    """Shortens a demangled name: drops its return type and arguments, and keeps as much of its templates as fits."""
    if len(name) <= width:
        return name
    name = re.sub(r"^void |\(anonymous namespace\)::|<unnamed>::|\b(?:at::native|at|c10|std)::", "", name)
    depth = 0
    for place, letter in enumerate(name):
        depth += (letter == "<") - (letter == ">")
        if letter == "(" and depth == 0 and place:
            name = name[:place]
            break
    # The functor, which tells one elementwise kernel from another, follows the sizes.
    name = re.sub(r"\((?:unsigned )?(?:int|bool|long)\)", "", name)
    return name if len(name) <= width else name[: width - 3] + "..."
