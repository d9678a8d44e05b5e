"""An attempt under ncu, with a watchdog on its progress."""

from dataclasses import replace
from pathlib import Path

from ncu_batch.engines.ncu import ncu
from ncu_batch.engines.ncu.find import Tool
from ncu_batch.engines.ncu.measurements import Measurements
from ncu_batch.engines.ncu.messages import Messages
from ncu_batch.engines.ncu.plan.cost import passes
from ncu_batch.engines.ncu.plan.patience import Patience, patience
from ncu_batch.engines.ncu.proving import proving_meanwhile
from ncu_batch.engines.ncu.readings import logged_messages, read_readings, with_contents
from ncu_batch.engines.ncu.records import NcuAttempt, NcuPlan, live_report
from ncu_batch.engines.ncu.setup import NO_PERMISSION
from ncu_batch.execution.session import Session
from ncu_batch.execution.start import Poll, Start, Verdict, how_it_ended
from ncu_batch.model.attempt import Outcome
from ncu_batch.model.launch import ProgramInfo
from ncu_batch.model.request import Request
from ncu_batch.process import gpu
from ncu_batch.store.folder import AttemptFolder

_SECONDS_TO_SAVE_A_GIB = 1.0  # to host memory or disk, when the GPU has no room for a copy


class _Watchdog:
    def __init__(self, session: Session, plan: NcuPlan, allowance: Patience) -> None:
        self.messages = Messages()
        self._session, self._plan, self._patience = session, plan, allowance
        self._seconds = self._silence = self._slowest = 0.0
        self._extension: float | None = None
        self._first: tuple[float, int] | None = None
        self._latest = (0.0, 0)

    def __call__(self, poll: Poll) -> Verdict | None:
        messages = self.messages
        signs, was_inside = messages.signs_of_life, messages.kernel is not None
        messages.feed(poll.profiler_output)
        self._seconds += poll.seconds
        self._silence += poll.seconds
        if messages.signs_of_life > signs:
            self._slowest = max(self._slowest, self._silence) if was_inside else self._slowest
            self._silence, self._extension = 0.0, None
        if messages.done > self._latest[1]:
            self._latest = self._seconds, messages.done
            self._first = self._first or self._latest
        self._session.console.advance(messages.done)

        inside = messages.kernel is not None
        allowed = self._patience.seconds(messages.done, inside, self._slowest)
        if self._silence <= allowed:
            return None
        if self._extension is None:
            copies = inside and not self._patience.fixed and self._replays()
            self._extension = gpu.memory_in_use(self._session.machine.gpus) * _SECONDS_TO_SAVE_A_GIB if copies else 0.0
        if self._silence <= allowed + self._extension:
            return None
        return "stalled", f"no progress for {self._silence:.0f} s"

    def _replays(self) -> bool:
        return self._plan.purpose == "capture" or passes(self._plan.counters) > 1

    @property
    def pace(self) -> float | None:
        if not self._first or self._latest[1] - self._first[1] < 3:
            return None
        return (self._latest[0] - self._first[0]) / (self._latest[1] - self._first[1])


def ncu_command(profiler: Tool, request: Request, facts: ProgramInfo, plan: NcuPlan, report: Path) -> list[str]:
    region = facts.window != "program"
    return ncu.profile_command(profiler, plan, report.absolute(), region=region, clock_control=request.clock_control)


def run_under_ncu(
    session: Session, tool: Tool, folder: AttemptFolder, plan: NcuPlan, measurements: Measurements
) -> NcuAttempt:
    """Whatever its end, it has every launch that ncu finished."""
    inventory = measurements.inventory
    settings = {}
    if plan.replay == "range" and inventory.facts.window == "program":
        settings["markers"] = {"host": inventory.facts.marker_host, "device": int(inventory.device[0])}
    watchdog = _Watchdog(session, plan, patience(measurements, plan))
    with Start(session, folder) as start:
        command = ncu_command(tool, session.job.request, inventory.facts, plan, live_report(folder))
        with proving_meanwhile(tool, plan, live_report(folder), start.scratch) as proofs:
            verdict = start.run(plan, ncu.fit_command_line(command, start.scratch), settings, watchdog)
        outcome = Outcome("finished", start.seconds, max(start.count, 1), start.exit_code, pace=watchdog.pace)

    messages = logged_messages(folder)
    readings, cut_off = read_readings(folder, plan, messages)
    seen = 0 if readings is None else len(readings)
    kernel = None if plan.replay == "range" else messages.failed_kernel or messages.kernel
    if verdict:
        outcome = replace(outcome, end=verdict[0], detail=verdict[1], kernel=kernel)
    elif messages.cause == "permission":  # on which ncu may exit 0
        outcome = replace(outcome, end="crashed", cause="permission", detail=NO_PERMISSION)
    elif seen == plan.filter.count and not cut_off and not messages.cause:
        outcome = replace(outcome, end="stopped")
    elif start.exit_code != 0 or messages.errors or cut_off or seen < messages.done:
        detail = " ".join(dict.fromkeys(messages.errors))[:600] or f"ncu {how_it_ended(start.exit_code)}"
        if messages.cause == "profiler":
            detail = f"ncu cannot profile here: {detail} `ncu-batch doctor` checks the machine."
        elif not messages.errors and start.exit_code == 0:
            detail = "ncu's report lacks launches that it had finished"
        outcome = replace(outcome, end="crashed", cause=messages.cause, detail=detail, kernel=kernel)
    return with_contents(
        folder, NcuAttempt(folder.number, plan, outcome, readings, proofs=tuple(proofs) if seen else ())
    )
