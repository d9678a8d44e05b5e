"""The set-up of a run (command, GPU, versions), and what changed in it between two runs."""

import shlex

from ncu_batch.totals.table import Result

_TOOLS = {
    "gpu": "GPU",
    "driver": "driver",
    "ncu": "ncu",
    "nsys": "nsys",
    "cupti": "CUPTI",
    "ncu_batch": "ncu-batch",
    "commit": "commit",
}


def setup_of(result: Result) -> dict[str, str]:
    """Returns the run's set-up by name. It is empty for imported files, which do not record one."""
    details = result.details
    if not (environment := details.environment):
        return {}
    found = {
        "command": shlex.join(details.command or ()),
        "scope": details.scope,
        "engine": details.engine,
        "--deterministic": "on" if details.deterministic else "off",
        **{word: environment.get(key) for key, word in _TOOLS.items()},
        **environment.get("software", {}),
        **{f"hash of {path}": digest for path, digest in environment.get("program", {}).items()},
    }
    return {what: str(value) for what, value in found.items() if value}


def setup_changes(a: Result, b: Result) -> dict[str, tuple[str, str]]:
    """Returns both values of each thing that changed. A value is empty where a run has no such thing."""
    one, other = setup_of(a), setup_of(b)
    # A file that only one command names already shows as a change of the command.
    # Older runs do not name their engine, and only one engine has versions of ncu and nsys.
    optional = ("hash of", "engine", "ncu", "nsys")
    names = [what for what in one | other if (what in one and what in other) or not what.startswith(optional)]
    values = {what: (one.get(what, ""), other.get(what, "")) for what in names if one and other}
    return {what: (before, after) for what, (before, after) in values.items() if before != after}
