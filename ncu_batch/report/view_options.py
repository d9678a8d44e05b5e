"""The views that `--by` offers, and the options that slice one. The command line reads this without pandas."""

from collections.abc import Collection
from dataclasses import dataclass

from ncu_batch.model.errors import BadInput

# A view's name: the columns of the launches that it groups by. To add a view, add a line here.
VIEWS = {
    "kernel": ("kernel",),
    "launch": ("launch",),  # not a column: each launch is a row
    "module": ("module",),
    "class": ("class",),
    "op": ("op",),
    "shape": ("op", "shapes"),
    "phase": ("phase",),
    "nvtx": ("nvtx",),
    "library": ("library",),
    "line": ("line",),
    "process": ("process",),
    "step": ("step",),
}
IN_ORDER = ("launch", "step", "process", "file")  # a reader wants these in their own order, and the others by size


@dataclass(frozen=True)
class Slicing:
    """The options `--sort`, `--top`, `--depth` and `--fold`."""

    sort: str | None = None
    top: int | None = None
    depth: int | None = None
    fold: bool = False

    def __post_init__(self) -> None:
        for flag, value in (("--top", self.top), ("--depth", self.depth)):
            if value is not None and value < 1:
                raise BadInput(f"{flag} must be at least 1, not {value}.")


WHOLE = Slicing()


def columns_of(by: str) -> list[str]:
    """Returns the columns that a view, or several such as `phase,class`, groups by."""
    return list(dict.fromkeys(column for name in by.split(",") for column in VIEWS.get(name, (name,))))


def checked_views(text: str, allowed: Collection[str] = VIEWS) -> str:
    """Returns views such as `phase, class` in their plain form, `phase,class`. Raises if there is no such table."""
    names = list(dict.fromkeys(name.strip() for name in text.split(",") if name.strip())) or [text]
    for name in names:
        if name not in allowed:
            raise BadInput(f"There is no breakdown by {name!r}. Use one of: {', '.join(allowed)}.")
    if "launch" in names and len(names) > 1:
        raise BadInput("A breakdown by launch already has every label. Ask for it alone.")
    return ",".join(names)
