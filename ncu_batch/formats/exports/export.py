"""What any profiler file comes to."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd

from ncu_batch.model.launch import Floats

RANGE = "(range)"


@dataclass(frozen=True, eq=False)
class Export:
    """`launches` is as model.launch has it, as far as the file tells.

    It has a `count` column where a row is not one launch: a summary's row stands for several, and a range's for
    none, since the launches within it are not listed.
    """

    form: str
    launches: pd.DataFrame
    values: Mapping[str, Floats] = field(default_factory=dict)  # additive counters in base units, NaN where unknown
    rounded: frozenset[str] = frozenset()  # counters that the file gives to a few digits only
    capability: str | None = None  # if all launches are known to share one
    mangled: bool = False  # whether `kernel` holds mangled names, or only repeats `name`
    gaps: tuple[str, ...] = ()  # reasons to believe that launches are absent
    warnings: tuple[str, ...] = ()

    @property
    def from_nsys(self) -> bool:
        return self.form.startswith("nsys")
