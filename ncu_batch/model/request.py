"""What the user asked for."""

import math
import re
from dataclasses import dataclass, field

from ncu_batch.model.errors import BadInput

STRATEGIES = ("auto", "per-kernel", "range")
CLOCK_CONTROLS = ("none", "base")
_TENSOR_TYPES = ("fp64", "tf32", "fp16", "bf16", "fp8", "fp4", "fp4_fp6", "fp4_fp6_fp8", "int8", "int4", "int1")
PEAK_TYPES = (*_TENSOR_TYPES, "fp32", "cuda_fp16", "cuda_fp64")  # the last three are the CUDA cores'
DEFAULT_METRIC = "tensor_flops"


def _check_pattern(flag: str, pattern: str) -> None:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise BadInput(
            f"{flag} {pattern!r} is not a regular expression ({error}). "
            f"To match that text as it is, use {flag} '{re.escape(pattern)}'."
        ) from None
    # The `regex` library writes out each counted repeat in memory.
    if math.prod(max(int(count), 1) for count in re.findall(r"\{(\d{1,18})[,}]", pattern)) > 1_000_000:
        raise BadInput(f"{flag} {pattern!r} repeats more often than any kernel's name is long. Use + or *.")


def _search(pattern: str, name: str) -> bool:
    import regex  # unlike `re`, it can give up

    try:
        return regex.search(pattern, name, timeout=2) is not None
    except (TimeoutError, regex.error):
        raise BadInput(
            f"The pattern {pattern!r} cannot be matched against {name[:80]!r} in time. "
            "Simplify it: a repeat inside a repeat, such as (a+)+, is the usual cause."
        ) from None


@dataclass(frozen=True)
class Scope:
    """A window (`steps`, `max_launches`), applied at every start, and a selection within it."""

    steps: tuple[int, int] | None = None
    max_launches: int | None = None
    nvtx: tuple[str, ...] = ()
    kernel: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for flag, patterns in (("--kernel", self.kernel), ("--exclude", self.exclude)):
            for pattern in patterns:
                _check_pattern(flag, pattern)
        if self.steps and not 0 <= self.steps[0] < self.steps[1]:
            raise BadInput(f"--steps {self.steps[0]}:{self.steps[1]} holds no step. Use START:END, as in 3:5.")
        if self.max_launches is not None and self.max_launches < 1:
            raise BadInput(f"--max-launches must be at least 1, not {self.max_launches}.")

    def takes(self, *names: str) -> bool:
        """True if `--kernel` and `--exclude` keep the kernel that has these names (mangled, demangled)."""

        def found(patterns: tuple[str, ...]) -> bool:
            return any(_search(pattern, name) for pattern in patterns for name in names)

        return (not self.kernel or found(self.kernel)) and not found(self.exclude)

    def selection(self) -> str:
        """Returns the selection as the flags that make it; empty when it keeps every launch."""
        flags = (("--nvtx", self.nvtx), ("--kernel", self.kernel), ("--exclude", self.exclude))
        return " ".join(f"{flag} {value}" for flag, values in flags for value in values)


@dataclass(frozen=True)
class Request:
    """One measurement of one program. It is stored, so it holds no environment variable."""

    command: tuple[str, ...]
    cwd: str
    metrics: tuple[str, ...] = (DEFAULT_METRIC,)
    scope: Scope = field(default_factory=Scope)
    strategy: str = "auto"
    verify: bool = False
    retries: int = 2
    fallback: bool = True
    max_starts: int = 200
    kernel_timeout: float | None = None
    attempt_timeout: float | None = None
    before_each: str | None = None
    deterministic: bool = False
    annotate: bool = True
    clock_control: str = "none"
    ncu: str | None = None
    nsys: str | None = None
    engine: str = "auto"
    timed_steps: int = 0
    tokens: int | None = None  # in one step
    samples: int | None = None  # in one step
    peaks: dict[str, float] = field(default_factory=dict, hash=False)  # FLOP/s by number type

    def __post_init__(self) -> None:
        if not self.command:
            raise BadInput("No program to measure. Put it after `--`, as in: ncu-batch run -- python model.py")
        if any("\0" in word for word in self.command):
            raise BadInput("The command holds a NUL character, which no program can be given. Remove it.")
        for flag, value, allowed in (
            ("--strategy", self.strategy, STRATEGIES),
            ("--clock-control", self.clock_control, CLOCK_CONTROLS),
        ):
            if value not in allowed:
                raise BadInput(f"{flag} {value!r} is unknown. Use one of: {', '.join(allowed)}.")
        if self.retries < 0:
            raise BadInput(f"--retries must be 0 or more, not {self.retries}.")
        for flag, count in (("--max-starts", self.max_starts), ("--tokens", self.tokens), ("--samples", self.samples)):
            if count is not None and count < 1:
                raise BadInput(f"{flag} must be at least 1, not {count}.")
        if self.timed_steps < 0:
            raise BadInput(f"--timed-steps must be 0 or more, not {self.timed_steps}.")
        if self.timed_steps and not self.scope.steps:
            raise BadInput("--timed-steps times the steps after the window of --steps. Add one, such as --steps 3:5.")
        for kind, peak in self.peaks.items():
            if kind not in PEAK_TYPES:
                raise BadInput(f"--peak {kind!r} is no number type. Use one of: {', '.join(PEAK_TYPES)}.")
            if not 1e9 <= peak < math.inf:
                raise BadInput(f"--peak {kind}={peak:g} is no GPU's peak. Give FLOPs a second, as in bf16=989e12.")
        for flag, seconds in (("--kernel-timeout", self.kernel_timeout), ("--attempt-timeout", self.attempt_timeout)):
            if seconds is not None and not 0 < seconds < math.inf:
                raise BadInput(f"{flag} must be a time above zero, such as 90s.")


_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def parse_seconds(text: str) -> float:
    """Parses `90`, `90s`, `20m`, `8h` or `1h30m` as seconds."""
    part = r"(\d+(?:\.\d+)?)\s*([smhd]?)\s*"
    if len(text) < 40 and re.fullmatch(rf"(?:\d+(?:\.\d+)?\s*[smhd]\s*)+|{part}", text.strip()):
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, text))
        if seconds > 0:
            return seconds
    raise BadInput(f"{text!r} is not a length of time. Write it as 90s, 20m, 8h or 1h30m.")


def parse_steps(text: str) -> tuple[int, int]:
    """Parses `3:5` as a Python slice reads it. `3` is that step alone."""
    if match := re.fullmatch(r"(\d*):(\d+)", text.strip()):
        return int(match[1] or 0), int(match[2])
    if re.fullmatch(r"\d+", text.strip()):
        return int(text), int(text) + 1
    raise BadInput(f"--steps {text!r} is not START:END. Steps count from 0 and END is left out: 3:5 is steps 3 and 4.")


def parse_peak(text: str) -> tuple[str, float]:
    """Parses `bf16=989e12` into a number type and its FLOP/s."""
    kind, _, peak = text.partition("=")
    try:
        return kind.strip().lower(), float(peak)
    except ValueError:
        raise BadInput(f"{text!r} is not TYPE=FLOPS. Write it as bf16=989e12.") from None
