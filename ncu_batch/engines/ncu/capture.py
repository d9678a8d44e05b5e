"""A full report of a few launches, for NVIDIA's GUI."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from ncu_batch.collect import preflight, provenance
from ncu_batch.engines.ncu.alignment import align
from ncu_batch.engines.ncu.measurements import Measurements
from ncu_batch.engines.ncu.measuring import run_under_ncu
from ncu_batch.engines.ncu.plan.capture import capture_plan
from ncu_batch.engines.ncu.plan.cost import costs_of
from ncu_batch.execution.session import RunOptions, Session, on_gpu
from ncu_batch.formats.excerpts import copy_launches
from ncu_batch.model.errors import Error
from ncu_batch.model.launch import Indices
from ncu_batch.process import gpu
from ncu_batch.runs import open_run
from ncu_batch.store.files import replacing
from ncu_batch.store.lock import writing


def capture(
    path: Path, choose: Callable[[Measurements], Indices], output: Path | None, options: RunOptions
) -> tuple[Path, Indices, Indices]:
    """The report, the launches in it, and those that could not be captured."""
    run = open_run(path)
    if run.measurements is None:
        raise Error(run.failure or f"{path} has not yet listed the program's launches. Use `ncu-batch resume` first.")
    launches, request = choose(run.measurements), run.job.request
    with writing(run.folder.lock) as lock:
        machine = preflight.survey(request, options.variables)
        now = provenance.environment_of(request, machine, options.variables)
        provenance.check_unchanged(run.job, run.measurements.inventory, now)
        preflight.check_room(path)
        further = f"-and-{len(launches) - 1}-more" if len(launches) > 1 else ""
        output = output or run.folder.captures / f"launch-{launches[0]}{further}.ncu-rep"
        output.parent.mkdir(parents=True, exist_ok=True)
        with on_gpu(run.folder, run.job, machine, options, lock) as session:
            captured = _capture(session, run.measurements, launches, output)
    return output, captured, np.setdiff1d(launches, captured)


def _capture(session: Session, measurements: Measurements, launches: Indices, output: Path) -> Indices:
    plan = capture_plan(measurements, launches, costs_of(measurements).start)
    best, reason = launches[:0], ""
    for _ in range(session.job.request.retries + 1):
        folder = session.folder.next_capture()
        session.console.begin(folder.number, plan, 0.0, session.folder.progress)
        try:
            attempt = run_under_ncu(session, folder, plan, measurements)
        finally:
            session.console.end()
        alignment = align(measurements.inventory, session.job.request.scope, attempt)
        wanted = np.isin(alignment.launches, launches)
        if wanted.sum() > len(best):
            best = np.sort(alignment.launches[wanted])
            with folder.live_report.open("rb") as source, replacing(output) as target:
                copy_launches(source, alignment.rows[wanted].tolist(), target)
        folder.seal(attempt)
        folder.live_report.unlink(missing_ok=True)
        session.heed_interrupt()
        drifted = alignment.parted and f"the program differs between starts: {alignment.parted}"
        reason = drifted or f"ncu {attempt.outcome.end}: {attempt.outcome.detail}"
        if len(best) == len(launches) or not attempt.outcome.failed:
            break
        gpu.wait_until_answering(session.machine.gpus)
    if not len(best):
        raise Error(f"Nothing was captured, as {reason}. The logs are in {folder.path}.")
    return best
