"""Opening a run."""

import json
import shlex
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from ncu_batch.engines.ncu import explanations
from ncu_batch.engines.ncu.measurements import Measurements, inventory_of
from ncu_batch.engines.ncu.merge import assemble, listed
from ncu_batch.engines.ncu.plan.planner import Stop, decide, plan
from ncu_batch.engines.ncu.readings import salvage
from ncu_batch.metrics.counters import HMMA
from ncu_batch.metrics.formulas import HMMA_NOTE
from ncu_batch.model.attempt import Attempt, Plan
from ncu_batch.model.details import Details
from ncu_batch.model.errors import BadInput, Error
from ncu_batch.model.request import Scope
from ncu_batch.model.run import Job
from ncu_batch.store.folder import RunFolder
from ncu_batch.store.lock import writer_of
from ncu_batch.totals.selection import selected
from ncu_batch.totals.table import LaunchTable, Result, Total

# incomplete: finished, with launches missing. unfinished: `resume` has work to do.
State = Literal["running", "complete", "incomplete", "unfinished", "failed"]


@dataclass(frozen=True, eq=False)
class StoredRun:
    folder: RunFolder
    job: Job
    attempts: list[Attempt]
    running: bool = False

    @cached_property
    def measurements(self) -> Measurements | None:
        inventory = inventory_of(self.attempts)
        return Measurements(self.job, inventory, self.attempts) if inventory else None

    @cached_property
    def next_step(self) -> Plan | Stop:
        return decide(self.measurements) if self.measurements else plan(self.job, self.attempts)

    @property
    def failure(self) -> str | None:
        """Why the run cannot go on as it is, or why its totals are not to be trusted."""
        step = self.next_step
        if isinstance(step, Stop) and step.kind in ("failed", "refused"):
            return step.reason
        return explanations.verification(self.measurements, step)[1] if self.measurements else None

    @property
    def state(self) -> State:
        step = self.next_step
        if self.running or self.failure:
            return "running" if self.running else "failed"
        if isinstance(step, Plan) or not self.measurements:
            return "unfinished"
        return "complete" if all(total.complete for total in self.totals.values()) else "incomplete"

    @property
    def progress(self) -> dict[str, Any]:
        """Of the attempt under way: `why`, `done`, `launches` and `seconds_left`."""
        with suppress(OSError, ValueError):
            return dict(json.loads(self.folder.progress.read_bytes())) if self.running else {}
        return {}

    @property
    def totals(self) -> dict[str, Total]:
        """So far; none before the inventory, or if it refuses the request."""
        return self._bare.totals if self.measurements and self.measurements.selected.any() else {}

    @cached_property
    def _bare(self) -> Result:
        assert self.measurements
        return Result(shlex.join(self.job.request.command), assemble(self.measurements), self.job.formulas)

    def _listed(self) -> Measurements:
        if isinstance(self.next_step, Stop) and self.next_step.kind == "refused":
            raise BadInput(self.next_step.reason)
        if self.measurements is None:
            path = shlex.quote(str(self.folder.path))
            advice = "It is still running." if self.running else f"Go on with: ncu-batch resume {path}"
            raise Error(self.failure or f"{path} has not yet listed the program's launches. {advice}")
        return self.measurements

    def listing(self, narrower: Scope) -> Result:
        """The inventory, with no metric: the run's launches that a further selection keeps."""
        measurements = self._listed()
        inventory, facts = measurements.inventory, measurements.inventory.facts
        keep = measurements.selected & selected(inventory, narrower)
        if not keep.any():
            raise BadInput(f"{narrower.selection()} matches none of this run's launches. Leave it out to see them all.")
        lost = ("nsys lost the last launches of a process that ended abruptly.",) * facts.cut_short
        details = Details(explanations.scope(measurements), communication=facts.communication)
        ledger = LaunchTable(listed(inventory, keep), {}, cut_off=facts.cut_short)
        return Result(shlex.join(self.job.request.command), ledger, (), (*lost, *facts.warnings), facts.notes, details)

    @cached_property
    def result(self) -> Result:
        """Raises when there is nothing to report, with the reason."""
        measurements, step, path = self._listed(), self.next_step, shlex.quote(str(self.folder.path))
        if self.failure and all(total.value is None for total in self.totals.values()):
            raise Error(self.failure)
        facts, steps = measurements.inventory.facts, self.job.request.scope.steps
        warnings = [*explanations.drift(measurements, self._bare), *facts.warnings]
        if self.running:
            warnings.insert(0, "This run is still under way.")
        elif isinstance(step, Plan):
            warnings.insert(0, f"This run is unfinished. Go on with: ncu-batch resume {path}")
        elif step.kind == "limit":
            warnings.insert(
                0, f"This run ended early: {step.reason}. Allow more: ncu-batch resume {path} --max-starts N"
            )
        hmma = [HMMA_NOTE] if HMMA in self.job.request.metrics else []
        notes = [
            *hmma,
            *facts.notes,
            *explanations.history(measurements),
            *explanations.verification(measurements, step)[0],
        ]
        details = Details(
            run=str(self.folder.path),
            state=self.state,
            command=self.job.request.command,
            scope=explanations.scope(measurements),
            deterministic=self.job.request.deterministic,
            environment=asdict(self.job.environment) | {"software": facts.software},
            starts=sum(attempt.outcome.starts for attempt in self.attempts),
            stalls=sum(attempt.outcome.end == "stalled" for attempt in self.attempts),
            drift=measurements.drift,
            skipped=explanations.skipped(measurements, step, path),
            communication=facts.communication,
            steps=steps[1] - steps[0] if steps and not facts.limited else None,
            modules=facts.modules or None,
        )
        bare = self._bare
        return Result(bare.title, bare.table, bare.formulas, tuple(warnings), tuple(notes), details, self.failure)


def open_run(path: Path | str) -> StoredRun:
    """With the finished launches of an attempt that is under way, or was cut off."""
    folder = RunFolder(Path(path))
    job, running = folder.job(), writer_of(folder.lock) is not None
    attempts = [each.read() if each.sealed else salvage(each) for each in folder.attempt_folders() if each.begun]
    return StoredRun(folder, job, attempts, running)


def load(path: Path | str) -> Result:
    return open_run(path).result
