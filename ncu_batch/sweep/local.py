"""A sweep on this machine, with one worker at a time on each GPU."""

import math
import os
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ncu_batch.collect import preflight
from ncu_batch.execution.session import Machine
from ncu_batch.execution.start import how_it_ended
from ncu_batch.model.errors import BadInput
from ncu_batch.process.gpu import visible_gpus
from ncu_batch.sweep import schedule
from ncu_batch.sweep.definition import Sweep, Variables
from ncu_batch.sweep.progress import Board
from ncu_batch.sweep.schedule import Turn
from ncu_batch.sweep.worker import Worker

_GRACE = 120.0  # past its time, for a worker to save its run, before it is killed
_LOOK_EVERY = 0.1

Place = dict[str, str]  # the variables that put a worker on its GPU


def check_machine(sweep: Sweep, chosen: Sequence[str]) -> tuple[list[Place], str | None]:
    """What would fail every run fails here, once. Gives a place for each worker, and why there are fewer, if so."""
    visible = visible_gpus(os.environ)
    by_index = {gpu.index: gpu for gpu in visible}
    if unknown := [index for index in chosen if index not in by_index]:
        raise BadInput(f"--gpus: there is no GPU {unknown[0]}. Choose among the visible ones: {', '.join(by_index)}.")
    gpus = [by_index[index] for index in dict.fromkeys(chosen)]
    if len(names := dict.fromkeys(gpu.name for gpu in gpus)) > 1:
        raise BadInput(f"--gpus names {' and '.join(names)}, whose totals cannot be compared. Choose GPUs of one kind.")
    machine = Machine(gpus or visible[:1], preflight.chip_for(gpus or visible[:1]))
    setups = {}
    for case in sweep.cases:
        # A model that chooses its own GPU may be on another chip.
        request = replace(case.request, metrics=("time",)) if "CUDA_VISIBLE_DEVICES" in case.env else case.request
        if (key := replace(request, command=("",))) not in setups:
            try:
                setups[key] = preflight.choose_engine(request, machine, os.environ)[1]
            except BadInput as error:
                raise BadInput(f"{case.name}: {error}") from None

    # By UUID, since CUDA and nvidia-smi may number the GPUs differently.
    places = [{"CUDA_VISIBLE_DEVICES": gpu.uuid} for gpu in gpus] or [{}]
    if len(places) > 1 and (reason := max(setup.exclusive for setup in setups.values())):
        return places[:1], f"using GPU {gpus[0].index} alone: {reason}"
    return places, None


@dataclass(frozen=True)
class _Shift:
    turn: Turn
    worker: Worker
    given: float  # seconds
    left: float  # of the sweep's budget, when it began


class Workers:
    def __init__(self, board: Board, variables: Variables, places: list[Place], lock: int, deadline: float) -> None:
        self._board, self._variables, self._places, self._lock = board, variables, places, lock
        self._deadline, self._budget = deadline, deadline - time.monotonic()
        self._waiting: list[Turn] = []
        self._shifts: dict[int, _Shift] = {}

    def work(self, turns: list[Turn], interrupt: threading.Event) -> None:
        self._waiting = list(turns)
        try:
            while not interrupt.is_set():
                self._collect()
                self._assign()
                if not self._shifts:
                    return
                self._board.draw(self._running)
                time.sleep(_LOOK_EVERY)
        finally:
            self._dismiss()

    @property
    def _running(self) -> list[Turn]:
        return [shift.turn for shift in self._shifts.values()]

    def _assign(self) -> None:
        for number, place in enumerate(self._places):
            left = self._deadline - time.monotonic()
            if number in self._shifts or left < 1 or not (turn := schedule.next_turn(self._waiting, self._running)):
                continue
            self._waiting.remove(turn)
            others = [*self._waiting, *self._running]
            given = min(schedule.share(turn, others, len(self._places), left, self._budget), turn.seconds)
            variables = {**os.environ, **place, **self._variables.get(turn.key, {})}
            case, budget = self._board.cases[turn.key], given if given < math.inf else None
            worker = Worker(self._board.folder, case, turn.repeat, variables, budget, self._lock)
            self._shifts[number] = _Shift(turn, worker, given, left)

    def _collect(self) -> None:
        for number, shift in list(self._shifts.items()):
            turn, process, used = shift.turn, shift.worker.process, time.monotonic() - shift.worker.began
            if used > shift.given + _GRACE:
                process.kill()
            if process.poll() is None:
                continue
            del self._shifts[number]
            shift.worker.dismiss()
            if process.returncode:
                reason = f"Its worker {how_it_ended(process.returncode)}. To try again, resume the sweep."
                self._board.folder.set_failure(turn.key, turn.repeat, reason)
            entry = self._board.entry(turn)
            self._board.record(turn, entry)
            if entry.state in ("complete", "incomplete"):
                continue
            if entry.state != "failed" and (later := schedule.again(turn, shift.given, shift.left, used)):
                self._waiting.append(later)
            elif turn.repeat == 1:
                self._waiting = [each for each in self._waiting if each.key != turn.key]

    def _dismiss(self) -> None:
        """A second Ctrl-C ends the wait. The workers then finish saving by themselves."""
        for shift in self._shifts.values():
            shift.worker.dismiss()
        deadline = time.monotonic() + _GRACE
        for shift in self._shifts.values():
            while shift.worker.process.poll() is None and time.monotonic() < deadline:
                time.sleep(0.02)
            shift.worker.process.kill()
