"""Stores the few figures that a sweep's tables need of a finished run, since reading its launches is slow.

A summary is sealed with a digest of the run's files and of this package's source. It is used only while both are
unchanged. So it always says what reading the run would say, and losing it costs only time.
"""

import dataclasses
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import msgspec

from ncu_batch.efficiency import Utilisation, utilisation
from ncu_batch.model.details import Details, SkippedKernel
from ncu_batch.model.formula import Formula
from ncu_batch.runs import StoredRun, load
from ncu_batch.store.cache import keep, recall
from ncu_batch.store.files import replacing
from ncu_batch.totals.breakdown import analytic_total
from ncu_batch.totals.table import LaunchTable, Result, Total

_LARGEST_HASHED = 1 << 20  # a larger file is known by its size and the time of its last change
_UNREAD = (".log", "ncu-rep.xz", "processes.jsonl")  # no result of a sealed attempt comes from these


@dataclass(frozen=True)
class Summary:
    state: str
    limited: bool  # `max_launches` cut the window
    launches: int
    steps: int | None
    formulas: tuple[Formula, ...]
    totals: dict[str, Total]
    skipped: tuple[SkippedKernel, ...]  # only the first that is missing from the totals
    analytic: int | None
    efficiency: Utilisation
    seconds: float  # that its attempts took


class SummarisedResult(Result):
    """A result with a summary's totals and few details. It reads the run's launches only if it is asked for them."""

    def __init__(self, path: Path, summary: Summary) -> None:
        details = Details(run=str(path), state=summary.state, steps=summary.steps, skipped=summary.skipped)
        vars(self).update(title=str(path), formulas=summary.formulas, details=details, totals=summary.totals)
        self._path, self._launches = path, summary.launches

    @property
    def launches(self) -> int:
        return self._launches

    @cached_property
    def table(self) -> LaunchTable:
        return load(self._path).table


def summarise(run: StoredRun) -> Summary | None:
    """Returns the summary of a run that has finished, and None for any other."""
    sealed = all(attempt.sealed for attempt in run.folder.attempt_folders())
    if run.state not in ("complete", "incomplete") or not (sealed and run.inventory):
        return None
    result = run.result
    # Without the command that reproduces the failure, which names the run's folder as it was typed.
    skipped = [dataclasses.replace(each, reproduce="") for each in result.details.skipped or () if not each.in_range]
    return Summary(
        state=run.state,
        limited=run.inventory.facts.limited,
        launches=result.launches,
        steps=result.details.steps,
        formulas=result.formulas,
        totals=result.totals,
        skipped=tuple(skipped[:1]),
        analytic=analytic_total(result),
        efficiency=utilisation(result),
        seconds=sum(attempt.outcome.seconds for attempt in run.attempts),
    )


def digest_of(run: Path, *settings: object) -> str:
    """Returns a digest of all that a run's summary depends on. Raises `OSError` if the run changes meanwhile."""
    digest = hashlib.sha256(repr((_source_digest(), settings)).encode())
    for name, entry in _files(str(run)):
        if name.endswith(_UNREAD):
            digest.update(repr(name).encode())
            continue
        status = entry.stat()
        digest.update(repr((name, status.st_size)).encode())
        if status.st_size > _LARGEST_HASHED:
            digest.update(repr(status.st_mtime_ns).encode())
        elif status.st_size:
            with open(entry.path, "rb", buffering=0) as file:
                digest.update(file.read())
    return digest.hexdigest()


def _files(folder: str, prefix: str = "") -> Iterator[tuple[str, os.DirEntry[str]]]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.is_dir():
            yield from _files(entry.path, f"{prefix}{entry.name}/")
        else:
            yield prefix + entry.name, entry


@cache
def _source_digest() -> str:
    """Another release, or a fix within one, may read the same files differently."""
    package = Path(__file__).parents[1]
    files = sorted([*package.rglob("*.py"), *package.glob("metrics/*.json")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


def read_summary(file: Path, digest: str, cached: bool) -> Summary | None:
    """Returns the summary for this digest from `file`, or else with `cached` from the user's cache."""
    text = None
    with suppress(OSError, ValueError):
        seal, _, stored = file.read_text("ascii").partition("\n")
        text = stored if seal == _seal(digest, stored) else None
    if cached and not text:
        text = recall("summaries", (digest,))
    return msgspec.convert(json.loads(text), Summary) if text else None


def write_summary(file: Path | None, digest: str, summary: Summary) -> None:
    """Writes a summary to a file of the sweep, or to the user's cache for a command that only reads the sweep."""
    text = json.dumps(dataclasses.asdict(summary))
    if file is None:
        return keep("summaries", (digest,), text)
    with suppress(OSError), replacing(file, sync=False) as target:
        target.write(f"{_seal(digest, text)}\n{text}".encode())


def _seal(digest: str, text: str) -> str:
    return hashlib.sha256((digest + text).encode()).hexdigest()
