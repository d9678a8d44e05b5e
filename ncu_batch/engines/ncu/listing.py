"""The inventory pass: the program under nsys."""

import os
import subprocess
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ncu_batch.engines.inventory import InjectedFacts, build_inventory, read_facts, too_few_steps
from ncu_batch.engines.ncu import nsys
from ncu_batch.engines.ncu.find import Tool
from ncu_batch.engines.ncu.records import NcuAttempt, NcuPlan
from ncu_batch.execution.session import Session
from ncu_batch.execution.start import Poll, Start, Verdict, how_it_ended
from ncu_batch.formats.trace import Trace, read_trace
from ncu_batch.inject.launcher import LAUNCH_FAILED
from ncu_batch.model.attempt import Outcome
from ncu_batch.model.errors import BadInput
from ncu_batch.model.launch import Inventory
from ncu_batch.model.words import span
from ncu_batch.process import gpu
from ncu_batch.process.process_list import ProcessRecord, read_processes
from ncu_batch.store.folder import AttemptFolder

SILENCE = 900.0  # nothing is known of the program yet, and a first compile can be this quiet
_ADVISE_AFTER = 45.0
_TRACE_GROWTH = 256 << 10  # nsys writes a few KiB a second even when nothing is launched


class _Watchdog:
    """nsys reports no launches as it goes. The signs of life are the program's output and a growing trace."""

    def __init__(self, start: Start, tool: Tool, plan: NcuPlan, temporary: Path, stalls: int) -> None:
        self._start, self._tool, self._stop_after, self._temporary = start, tool, plan.stop_after, temporary
        self._allowed = float("inf") if start.session.job.request.attempt_timeout else SILENCE * 4**stalls
        self._seconds = self._silence = self._polled = 0.0
        self._working_since: float | None = None
        self._trace_size = 0
        self._advised = False
        self.stopper: subprocess.Popen[bytes] | None = None

    def __call__(self, poll: Poll) -> Verdict | None:
        session = self._start.session
        self._seconds += poll.seconds
        self._silence = 0.0 if poll.program_output or poll.profiler_output else self._silence + poll.seconds
        session.console.advance(0)
        if self._seconds - self._polled >= 1.5:
            self._polled = self._seconds
            self._poll()
        worked = 0.0 if self._working_since is None else self._seconds - self._working_since
        if self._stop_after is None and worked > _ADVISE_AFTER and not self._advised:
            self._advised = True
            session.console.say(
                f"the GPU has been at work for {span(worked)}, and measuring takes many times as long as running. "
                "If the program repeats itself, stop with Ctrl-C and add --steps 3:5 or --max-launches 5000."
            )
        # Tiny kernels may never show as load.
        if self._stop_after and not self.stopper and max(worked, self._seconds / 15) > self._stop_after:
            self._end_the_trace()
        if self.stopper and self.stopper.poll() is not None:
            return "stopped", ""
        if self._silence > self._allowed:
            return "stalled", f"no output and no new launches for {span(self._silence)}"
        return None

    def _poll(self) -> None:
        if self._working_since is None and gpu.is_working(self._start.session.machine.gpus):
            self._working_since = self._seconds
        with suppress(OSError):
            size = sum(file.stat().st_size for file in self._temporary.rglob("*"))
            if abs(size - self._trace_size) > _TRACE_GROWTH:
                self._trace_size, self._silence = size, 0.0

    def _end_the_trace(self) -> None:
        self.stopper = subprocess.Popen(
            nsys.stop_command(self._tool),
            env={**os.environ, "TMPDIR": str(self._temporary)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )


def take_inventory(session: Session, tool: Tool, folder: AttemptFolder, plan: NcuPlan, stalls: int) -> NcuAttempt:
    """The trace never leaves the scratch folder: nsys copies into it the environment of every process it can see."""
    with Start(session, folder) as start:
        temporary, sqlite = start.scratch / "t", start.scratch / "trace.sqlite"
        temporary.mkdir()
        watchdog = _Watchdog(start, tool, plan, temporary, stalls)
        command = nsys.profile_command(tool, plan, sqlite)
        settings = {"inventory": True, "annotate": plan.annotate, "timed_steps": session.job.request.timed_steps}
        try:
            verdict = start.run(plan, command, settings, watchdog, {"TMPDIR": str(temporary)})
        finally:
            if watchdog.stopper:
                watchdog.stopper.kill()
                watchdog.stopper.wait()
        outcome = Outcome("finished", start.seconds, exit_code=start.exit_code)
        if verdict and verdict[0] != "stopped":
            return NcuAttempt(folder.number, plan, replace(outcome, end=verdict[0], detail=verdict[1]))
        outcome, inventory = _judge(start, tool, plan, outcome, sqlite, stopped=bool(verdict))
        return NcuAttempt(folder.number, plan, outcome, inventory=inventory)


def _judge(
    start: Start, tool: Tool, plan: NcuPlan, outcome: Outcome, sqlite: Path, stopped: bool
) -> tuple[Outcome, Inventory | None]:
    request, told = start.session.job.request, read_facts(start.facts)
    crashed = replace(outcome, end="crashed")
    if not start.count:
        return replace(crashed, detail=f"nsys did not start the program. {_nsys_said(start)}"), None
    if start.exit_code != 0 and not stopped:
        cause = (
            "labels" if plan.annotate and told["torch"] else "traced" if plan.nvtx and not request.scope.nvtx else ""
        )
        detail = f"The program {how_it_ended(start.exit_code)} under nsys, so nothing was measured.{start.log.ending()}"
        return replace(crashed, cause="" if start.exit_code == LAUNCH_FAILED else cause, detail=detail), None
    try:
        trace = read_trace(sqlite)
    except BadInput:
        return replace(crashed, detail=f"nsys left no readable trace. {_nsys_said(start)}"), None

    if trace.damaged:
        detail = f"nsys {tool.version} could not read its own trace. Name a newer one with --nsys."
        return replace(crashed, cause="nvtx" if plan.nvtx and not request.scope.nvtx else "", detail=detail), None
    members = read_processes(start.folder.process_list)
    if not plan.forks and _missed_a_fork(trace, members, told):
        return replace(crashed, cause="forks", detail="nsys did not follow a forked process"), None
    inventory = build_inventory(trace, members, told, request)
    if stopped and not (inventory and inventory.facts.limited):
        return replace(outcome, end="stopped", detail="ended before --max-launches was reached"), None
    if not stopped and (detail := too_few_steps(request, told)):
        return replace(crashed, cause="request", detail=detail), None
    if inventory is None:
        where = " inside its window" if len(trace.launches) else ""
        advice = (
            "If it does use the GPU, another profiler inside it (such as torch.profiler) may have taken CUDA's "
            f"tracing: turn that off. Or nsys may be older than the driver. {' '.join(trace.warnings)}"
        ).rstrip()
        detail = f"The program launched no kernel{where}, so there is nothing to measure. {advice}{start.log.ending()}"
        return replace(crashed, detail=detail), None
    return replace(outcome, end="stopped" if stopped else "finished"), inventory


def _missed_a_fork(trace: Trace, members: dict[int, ProcessRecord], told: InjectedFacts) -> bool:
    """A Python process says so when it has used the GPU. Of any other we can only suspect it."""
    if set(told["software"]) - trace.cuda_pids:
        return True
    forked = (m.label and m.parent in members and members[m.parent].label == m.label for m in members.values())
    return trace.launches.empty and any(forked)


def _nsys_said(start: Start) -> str:
    lines = start.folder.profiler_log.read_text(errors="replace").splitlines()
    said = " ".join(line.strip() for line in lines if line.strip() and not line.startswith("["))
    return f"It said: {said[-500:] or 'nothing'}. Run `ncu-batch doctor`."
