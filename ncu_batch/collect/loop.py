"""Beginning and resuming a run: plan, attempt, seal, until the plan says stop."""

import shlex
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ncu_batch.collect import preflight, provenance
from ncu_batch.engines.ncu.listing import take_inventory
from ncu_batch.engines.ncu.measurements import Measurements, inventory_of
from ncu_batch.engines.ncu.measuring import run_under_ncu
from ncu_batch.engines.ncu.plan.cost import costs_of
from ncu_batch.engines.ncu.plan.planner import Stop, decide, outlook, plan
from ncu_batch.engines.ncu.sealing import recover, seal
from ncu_batch.execution.session import OutOfTime, RunOptions, Session, on_gpu
from ncu_batch.model.attempt import Attempt, Plan
from ncu_batch.model.errors import BadInput, Error
from ncu_batch.model.request import Request
from ncu_batch.model.run import Job
from ncu_batch.process import gpu
from ncu_batch.runs import StoredRun, open_run
from ncu_batch.store.folder import RunFolder, fresh_path
from ncu_batch.store.lock import writing


def begin(request: Request, path: Path | None, options: RunOptions, *, inventory_only: bool = False) -> StoredRun:
    """Measure a program into a new folder: `path`, or one under results/."""
    if path is not None and path.exists() and not (path.is_dir() and _is_unused(path)):
        go_on = f"Go on with `ncu-batch resume {shlex.quote(str(path))}`, or choose" if RunFolder(path).exists else ""
        raise BadInput(f"{path} is already in use. {go_on or 'Choose'} another folder with -o.")
    machine = preflight.survey(request, options.variables)
    formulas = preflight.resolve_metrics(request.metrics, machine.ncu, machine.chip)
    preflight.check_room(path or Path())
    environment = provenance.environment_of(request, machine, options.variables)
    job = Job(request, formulas, environment, time.strftime("%Y-%m-%dT%H:%M:%S%z"))

    folder = RunFolder(path or fresh_path(request.command))
    folder.path.mkdir(parents=True, exist_ok=True)
    with writing(folder.lock) as lock:
        if folder.exists:
            raise BadInput(f"Another run has just taken {folder.path}. Choose another folder with -o.")
        folder.write_job(job)
        return _sit(folder, job, [], machine, options, lock, inventory_only)


def _is_unused(path: Path) -> bool:
    """Empty, but for what a run leaves that is killed before it has written its request."""
    return all(entry == RunFolder(path).lock or entry.name.startswith(".run.json") for entry in path.iterdir())


def resume(path: Path, options: RunOptions, changes: Mapping[str, Any] | None = None) -> StoredRun:
    """Go on with a run. `changes` replaces fields of its request that cannot alter a total, such as `retries`."""
    folder = RunFolder(path)
    folder.job()
    with writing(folder.lock) as lock:
        stored = replace(open_run(path), running=False)
        job = replace(stored.job, request=replace(stored.job.request, **(changes or {})))
        step = plan(job, stored.attempts, forgiven=len(stored.attempts))
        if isinstance(step, Stop) and all(each.sealed for each in folder.attempt_folders()):
            return stored

        machine = preflight.survey(job.request, options.variables)
        now = provenance.environment_of(job.request, machine, options.variables)
        if stored.measurements:
            provenance.check_unchanged(job, stored.measurements.inventory, now)
        else:  # nothing is known yet, so the user is free to mend the program or move
            formulas = preflight.resolve_metrics(job.request.metrics, machine.ncu, machine.chip)
            job = replace(job, environment=now, formulas=formulas)
        preflight.check_room(path)
        folder.write_job(job)
        return _sit(folder, job, recover(machine.ncu, folder), machine, options, lock)


def _sit(
    folder: RunFolder,
    job: Job,
    attempts: list[Attempt],
    machine: preflight.Machine,
    options: RunOptions,
    lock: int,
    inventory_only: bool = False,
) -> StoredRun:
    with suppress(OutOfTime), on_gpu(folder, job, machine, options, lock) as session:
        if not inventory_only:
            session.console.say(
                f"writing to {folder.path}. The program is started several times and may be stopped early; "
                "if that leaves state behind, reset it with --before-each CMD."
            )
        _collect(session, attempts, lambda: inventory_only and inventory_of(attempts) is not None)
    return StoredRun(folder, job, attempts)


def _collect(session: Session, attempts: list[Attempt], enough: Callable[[], bool]) -> None:
    job, console, forgiven = session.job, session.console, len(attempts)
    while not enough():
        session.heed_interrupt()
        inventory = inventory_of(attempts)
        measurements = Measurements(job, inventory, tuple(attempts)) if inventory else None
        left = session.options.seconds_left()
        step = decide(measurements, left, forgiven) if measurements else plan(job, attempts, left, forgiven)
        if isinstance(step, Stop):
            if step.kind == "limit":
                console.say(f"stopping: {step.reason}")
            return
        if attempts and not attempts[-1].outcome.whole:
            _await_machine(session)
        attempts.append(_attempt(session, step, measurements, attempts))
        if not (outcome := attempts[-1].outcome).whole and not (measurements is None and outcome.end == "crashed"):
            inside = f" in {outcome.kernel[:80]}" if outcome.kernel else ""
            console.say(f"attempt {attempts[-1].number} {outcome.end}{inside}: {outcome.detail}")


def _attempt(session: Session, step: Plan, measurements: Measurements | None, earlier: list[Attempt]) -> Attempt:
    folder = session.folder.next_attempt()
    # A per-kernel run has an attempt for every kernel, and planning them all each time would cost more than it tells.
    foresee = measurements is not None and len(measurements.inventory.kernels) * measurements.inventory.size < 2e7
    later = (
        sum(p.seconds for p in outlook(measurements, costs_of(measurements))) - step.seconds
        if measurements and foresee
        else 0
    )
    session.console.begin(folder.number, step, later, session.folder.progress)
    try:
        if measurements:
            attempt = run_under_ncu(session, folder, step, measurements)
        else:
            attempt = take_inventory(session, folder, step, sum(a.outcome.end == "stalled" for a in earlier))
    finally:
        session.console.end()
    return seal(session.machine.ncu, folder, attempt, earlier)


def _await_machine(session: Session) -> None:
    try:
        preflight.check_room(session.folder.path)
        gpu.wait_until_answering(session.machine.gpus)
    except Error as error:
        path = shlex.quote(str(session.folder.path))
        raise Error(f"{error} Every finished launch is kept. Afterwards, go on with: ncu-batch resume {path}") from None
