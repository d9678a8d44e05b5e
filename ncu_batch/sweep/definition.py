"""What a sweep measures. It is stored in sweep.json, so it holds no values of environment variables."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from functools import cache
from typing import Annotated, Any

from msgspec import Meta

from ncu_batch.model.request import Request

MOST_RUNS = 10_000
# The fields of a request that cannot alter a total. A run is kept when they change. Any other change makes a new run.
LIMITS = ("retries", "fallback", "max_starts", "kernel_timeout", "attempt_timeout", "ncu", "nsys", "engine")
RATES = ("samples", "tokens", "peaks")  # only reports use these
TUNABLE = (*LIMITS, *RATES)

Variables = Mapping[str, Mapping[str, str]]  # each case's `env`, by its key; never stored


@dataclass(frozen=True)
class Case:
    """A model, with one value for each of its matrix parameters."""

    key: Annotated[str, Meta(pattern=r"^[\w=-]+$")]  # the name of its folder: see `key_of`
    name: str
    model: str
    request: Request
    parameters: dict[str, Any] = field(default_factory=dict)
    env: tuple[str, ...] = ()  # names only
    repeats: Annotated[int, Meta(ge=1, le=MOST_RUNS)] = 1
    samples: int | None = None  # in one step. An older sweep.json has these two only here, and not in `request`
    tokens: int | None = None
    budget: float | None = None  # seconds for each run, each time the sweep is started


@dataclass(frozen=True)
class Slurm:
    partition: str | None = None
    time: float | None = None  # seconds for each task
    gres: str = "gpu:1"
    options: dict[str, str] = field(default_factory=dict)  # for sbatch


@dataclass(frozen=True)
class Sweep:
    cases: Annotated[tuple[Case, ...], Meta(min_length=1)]
    source: str | None = None  # the sweep file, where `resume` finds the values of `env`
    budget: float | None = None
    slurm: Slurm = field(default_factory=Slurm)
    overrides: dict[str, Any] = field(default_factory=dict)  # fields of the requests that the command line set


def picked(request: Request, names: Iterable[str]) -> dict[str, Any]:
    return {name: getattr(request, name) for name in names}


def key_of(name: str, request: Request, env: Mapping[str, str]) -> str:
    """A case's folder name, with a digest of all that can alter a total. So a changed model gets a new folder.

    Fields at their defaults are left out, so that an option which a later release adds renames no folder.
    """
    plain = asdict(Request(request.command, request.cwd))
    chosen = {k: v for k, v in asdict(request).items() if k not in TUNABLE and v != plain[k]}
    if "scope" in chosen:
        chosen["scope"] = {k: v for k, v in chosen["scope"].items() if v != plain["scope"][k]}
    secret = _slow_digest(json.dumps(dict(env), sort_keys=True)) if env else ""
    text = json.dumps([name, request.command, request.cwd, chosen, secret], sort_keys=True)
    readable = re.sub(r"[^\w=]+", "-", name, flags=re.ASCII).strip("-")[:60] or "model"
    return f"{readable}-{hashlib.sha256(text.encode()).hexdigest()[:12]}"


@cache
def _slow_digest(text: str) -> str:
    """A digest that is slow on purpose, so that a folder's name is no help in guessing a password."""
    return hashlib.pbkdf2_hmac("sha256", text.encode(), b"ncu-batch sweep", 50_000).hex()
