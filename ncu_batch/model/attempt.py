"""One profiler command: its plan, its outcome and what it brought back."""

from dataclasses import dataclass, field
from typing import Literal

import pandas as pd

from ncu_batch.model.launch import Inventory

Purpose = Literal["inventory", "screen", "measure", "verify", "capture"]
Replay = Literal["kernel", "application", "range"]
End = Literal["finished", "stopped", "stalled", "crashed", "interrupted"]
Cause = Literal[
    "",
    "replay",  # ncu could not save, restore or repeat a launch
    "permission",
    "profiler",  # ncu cannot work at all
    "request",  # the program cannot do what the scope asks
    "labels",  # the program failed with our labels in it
    "nvtx",  # nsys could not read its own trace, as happens with some NVTX calls
    "forks",  # nsys did not follow a forked process that used the GPU
]


@dataclass(frozen=True)
class Filter:
    """All that ncu offers: a set of mangled names, with either one skip-and-count window or invocation numbers.

    Names are excluded rather than listed wherever possible, so that a kernel the inventory lacks shows up.
    """

    exclude: tuple[str, ...] = ()
    only: tuple[str, ...] = ()
    invocations: tuple[tuple[int, int], ...] = ()  # spans, from 1, both ends included
    skip: int = 0
    count: int | None = None  # the program is ended after this many
    templates: tuple[str, ...] = ()  # beginnings of excluded names: every name that has one is excluded


@dataclass(frozen=True)
class Plan:
    purpose: Purpose
    why: str = ""
    counters: tuple[str, ...] = ()
    filter: Filter = field(default_factory=Filter)
    replay: Replay = "kernel"
    sass: bool = False  # record each launch's code
    annotate: bool = False  # inventory: inject labels
    nvtx: bool = True  # inventory: trace NVTX
    forks: bool = False  # inventory: follow processes that fork and never exec
    stop_after: float | None = None  # inventory: end it this many seconds after the GPU first works
    launches: int = 0  # expected
    seconds: float = 0.0  # expected


@dataclass(frozen=True)
class Outcome:
    end: End
    seconds: float = 0.0
    starts: int = 1
    exit_code: int | None = None
    kernel: str | None = None  # the kernel that ncu was inside when the attempt ended
    cause: Cause = ""
    detail: str = ""
    pace: float | None = None  # seconds a profiled launch

    @property
    def whole(self) -> bool:
        """It ran as far as its plan went."""
        return self.end in ("finished", "stopped")

    @property
    def failed(self) -> bool:
        return self.end in ("stalled", "crashed")


@dataclass(frozen=True)
class Proof:
    """What the SASS of one kernel holds. It belongs to the code, not to the name."""

    kernel: str
    code: str
    opcodes: tuple[str, ...]  # the matrix instructions
    calls: bool = False  # it calls code that is not listed


@dataclass(frozen=True)
class Cubins:
    """All the code that ran inside an attempt's ranges."""

    codes: tuple[str, ...]
    namesakes: tuple[str, ...] = ()  # kernels that more than one of them holds


@dataclass(frozen=True, eq=False)
class Attempt:
    number: int
    plan: Plan
    outcome: Outcome
    readings: pd.DataFrame | None = None  # a row a launch, or a row a range
    proofs: tuple[Proof, ...] = ()
    inventory: Inventory | None = None
    inside: pd.DataFrame | None = None  # the launches in its ranges: `name` (without parameters), `grid` and `block`
    cubins: Cubins | None = None
