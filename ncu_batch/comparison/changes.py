"""What was different about the making of two runs."""

import shlex
from dataclasses import dataclass

from ncu_batch.totals.table import Result

_TOOLS = {"gpu": "GPU", "driver": "driver", "ncu": "ncu", "nsys": "nsys", "ncu_batch": "ncu-batch", "commit": "commit"}


@dataclass(frozen=True)
class Change:
    what: str
    values: tuple[str, str]  # empty where a run has no such thing


def circumstances(result: Result) -> dict[str, str]:
    """Empty for imported files, which do not record them."""
    details = result.details
    if not (environment := details.environment):
        return {}
    found = {
        "command": shlex.join(details.command or ()),
        "scope": (details.scope or ""),
        "--deterministic": "on" if details.deterministic else "off",
        **{word: environment.get(key, "") for key, word in _TOOLS.items()},
        **environment.get("software", {}),
        **{f"hash of {path}": digest for path, digest in environment.get("program", {}).items()},
    }
    return {what: str(value) for what, value in found.items() if value}


def changes(a: Result, b: Result) -> tuple[Change, ...]:
    one, other = circumstances(a), circumstances(b)
    if not (one and other):
        return ()
    found = (Change(what, (one.get(what, ""), other.get(what, ""))) for what in one | other)
    # A file that only one command names shows in the command.
    return tuple(c for c in found if c.values[0] != c.values[1] and (all(c.values) or not c.what.startswith("hash of")))
