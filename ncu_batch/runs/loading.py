"""Opens a run folder, and gives its state and its result."""

import shlex
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from ncu_batch import engines
from ncu_batch.efficiency.sizes import with_sampled_busy_time
from ncu_batch.execution.commands import shown_command
from ncu_batch.model.attempt import Attempt, Plan, Stop
from ncu_batch.model.details import SkippedKernel
from ncu_batch.model.errors import BadInput, Error
from ncu_batch.model.launch import Inventory
from ncu_batch.model.request import Scope
from ncu_batch.model.run import Job
from ncu_batch.runs import remarks
from ncu_batch.runs.join import Added, joined
from ncu_batch.runs.result import listing_of, result_of
from ncu_batch.runs.state import PartState, deciding_step, part_states
from ncu_batch.store import upgrade
from ncu_batch.store.files import read_json
from ncu_batch.store.folder import DAMAGE, AttemptFolder, RunFolder
from ncu_batch.store.lock import writer_of
from ncu_batch.totals.measurement import Measurement
from ncu_batch.totals.table import Result, Total

# incomplete: finished, with launches missing. unfinished: `resume` has work to do.
State = Literal["running", "complete", "incomplete", "unfinished", "failed"]


@dataclass(frozen=True)
class _Progress:
    why: str
    done: int
    launches: int
    seconds_left: float | None


@dataclass(frozen=True, eq=False)
class StoredRun:
    folder: RunFolder
    job: Job
    attempts: list[Attempt]
    running: bool = False

    @cached_property
    def parts(self) -> list[PartState]:
        return part_states(self.job, self.attempts)

    @cached_property
    def command(self) -> tuple[str, ...]:
        return shown_command(self.job.request)

    @property
    def engine(self) -> str:
        """The engine whose totals are reported."""
        return self.parts[0].reported.engine

    @cached_property
    def measurement(self) -> Measurement:
        """That of the reported engine, with the metrics that were added later."""
        first = self.parts[0].measurement
        return joined(first, list(self._added.values())) if self._added else first

    @property
    def inventory(self) -> Inventory | None:
        return self.measurement.inventory

    @property
    def totals(self) -> dict[str, Total]:
        """The totals so far. There are none before the inventory, or if nothing is selected."""
        return self.measurement.totals

    @property
    def next_step(self) -> Plan | Stop:
        return deciding_step(self.parts)

    @property
    def failure(self) -> str | None:
        """Why the run cannot go on as it is, or why its totals are not to be trusted."""
        step = self.next_step
        if isinstance(step, Stop) and step.kind in ("failed", "refused"):
            return step.reason
        failures = (each.failure for each in self.parts[0].verifications)
        return next(filter(None, failures), None) if self.inventory else None

    @property
    def state(self) -> State:
        if self.running or self.failure:
            return "running" if self.running else "failed"
        if isinstance(self.next_step, Plan) or not self.inventory:
            return "unfinished"
        return "complete" if self.measurement.complete else "incomplete"

    @property
    def progress(self) -> dict[str, Any]:
        """Of the attempt under way: `why`, `done`, `launches` and `seconds_left`."""
        with suppress(OSError, *DAMAGE):
            return asdict(read_json(self.folder.progress, _Progress)) if self.running else {}
        return {}

    def listed(self) -> Measurement:
        """Returns the reported measurement. Raises, with the reason, unless it has an inventory."""
        step = self.next_step
        if isinstance(step, Stop) and step.kind == "refused":
            raise BadInput(step.reason)
        if self.inventory is None:
            advice = "It is still running." if self.running else f"To continue: ncu-batch resume {self._path}"
            raise self._error(self.failure or f"{self._path} has not yet listed the program's launches. {advice}")
        return self.measurement

    def listing(self, narrower: Scope) -> Result:
        """Returns the inventory, with no metric: the run's launches that a further selection keeps."""
        return listing_of(self.listed(), shlex.join(self.command), narrower)

    @cached_property
    def result(self) -> Result:
        """Raises when there is nothing to report, with the reason."""
        measurement, first = self.listed(), self.parts[0]
        if self.failure and all(total.value is None for total in self.totals.values()):
            raise self._error(self.failure)
        if block := self.job.request.block:
            result = result_of(measurement, f"ncu_batch.measure() at {block}")
        else:
            result = result_of(measurement, shlex.join(self.command), remarks.starts_note(self.attempts))
        timed = self._timed_inventory()
        details = replace(
            result.details,
            run=str(self.folder.path),
            state=self.state,
            command=self.command,
            engine=self.engine,
            starts=sum(attempt.outcome.starts for attempt in self.attempts),
            stalls=sum(attempt.outcome.end == "stalled" for attempt in self.attempts),
            skipped=self._skipped(),
            timing=timed.facts.timing if timed else None,
        )
        warnings = (
            *remarks.state_warnings(self.next_step, self.running, self._path),
            *remarks.engine_warnings(first, self._path),
            *measurement.warnings,
            *(warning for part, added in self._added.items() for warning in added.warnings(part.step)),
            *result.warnings,
        )
        notes = (*result.notes, *self._notes())
        result = replace(
            result,
            warnings=tuple(dict.fromkeys(warnings)),
            notes=notes,
            details=details,
            failure=self.failure,
            timeline=timed.timeline if timed else None,
        )
        return with_sampled_busy_time(result)

    @property
    def _path(self) -> str:
        return shlex.quote(str(self.folder.path))

    @cached_property
    def _added(self) -> dict[PartState, Added]:
        first, *later = self.parts
        if not later or not first.measurement.totals:
            return {}
        return {part: Added(part.job, part.measurement, first.measurement.table) for part in later}

    def _error(self, reason: str) -> Error:
        return Error(" ".join([reason, *remarks.engine_warnings(self.parts[0], self._path)]))

    def _notes(self) -> list[str]:
        first = self.parts[0]
        notes = [first.reported.step.note if isinstance(first.reported.step, Stop) else ""]
        notes += remarks.no_counters_notes(first, self._path)
        for part, added in self._added.items():
            notes.append(f"{added.label} was added later, with the {part.reported.engine} engine.")
        notes += [each.note for each in first.verifications]
        return [note for note in notes if note]

    def _skipped(self) -> tuple[SkippedKernel, ...]:
        found = list(self.parts[0].skipped(self._path))
        for part, added in self._added.items():
            if added.is_joined:
                own = part.skipped(self._path)
                found += [replace(each, reason=f"for {added.label}: {each.reason}") for each in own]
        return tuple(found)

    def _timed_inventory(self) -> Inventory | None:
        """Returns the reported inventory if it has timed steps, or else that of the first engine that has some."""
        inventories = (self.inventory, *(turn.measurement.inventory for turn in self.parts[0].turns))
        return next((each for each in inventories if each and each.facts.timing), None)


def engine_of(folder: AttemptFolder) -> str:
    """Returns the name of the engine that began an attempt."""
    name = folder.start().plan.engine
    if name not in engines.MODULES:
        raise Error(f"{folder.path} was made by an engine {name!r}. Upgrade ncu-batch to open it.")
    return name


def open_run(path: Path | str) -> StoredRun:
    """Opens a run, with the finished launches of an attempt that is under way or was cut off."""
    folder = RunFolder(Path(path))
    job, running = folder.job(), writer_of(folder.lock) is not None
    if unknown := [name for name in job.engines if name not in engines.MODULES]:
        raise Error(f"{folder.path} uses an engine {unknown[0]!r}. Upgrade ncu-batch to open it.")
    begun = [each for each in folder.attempt_folders() if each.begun]
    attempts = [upgrade.attempt(engines.reader(engine_of(each)).read(each)) for each in begun]
    return StoredRun(folder, job, attempts, running)
