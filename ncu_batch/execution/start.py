"""Runs the program, alone or under a profiler, and stops it if a watchdog or a limit says so."""

import codecs
import json
import marshal
import os
import shutil
import socket
import sys
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ncu_batch import inject
from ncu_batch.execution.output import ProgramLog, reading_pipe
from ncu_batch.execution.session import Session
from ncu_batch.inject.deterministic import variables as deterministic_variables
from ncu_batch.model.attempt import End, Plan
from ncu_batch.process.tree import Tree
from ncu_batch.store.folder import AttemptFolder

ROOM_TO_GO_ON = 64 << 20  # enough to seal the attempt
_POLL_SECONDS = 0.2
_INJECT = Path(inject.__file__).parent
_DEFAULT_VARIABLES = {
    "PYTHONUNBUFFERED": "1",  # or a killed program's last words are lost
    # JAX and TensorFlow take most of the GPU's memory at once, and ncu copies all of it for each replayed launch.
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
}

Verdict = tuple[End, str]


@dataclass(frozen=True)
class Poll:
    """What happened since the watchdog's last call."""

    seconds: float
    profiler_output: str
    program_output: bool


class Start(Tree):
    """The process tree of one attempt, with the program's log and the limits that every engine shares."""

    def __init__(self, session: Session, folder: AttemptFolder) -> None:
        super().__init__()
        self.session, self.folder = session, folder
        self.facts = self.scratch / "facts"
        self.log = ProgramLog(folder.program_log, session.options.variables, session.options.secrets)
        self.seconds = 0.0
        self.listener: Callable[[str], object] | None = None  # is given the program's output, from another thread
        self._printed = False
        self._relaying = threading.Lock()

    def __enter__(self) -> "Start":
        return self

    @property
    def count(self) -> int:
        """How many times the program was started."""
        starts = self.scratch / "starts"
        return len(starts.read_text().split()) if starts.exists() else 0

    @property
    def orphans(self) -> tuple[int, ...]:
        """The processes that were still running when the command ended, and were killed."""
        orphans = self.scratch / "orphans"
        return tuple(map(int, orphans.read_text().split())) if orphans.exists() else ()

    def run(
        self,
        plan: Plan,
        profiler: list[str],
        settings: Mapping[str, Any],
        watchdog: Callable[[Poll], Verdict | None],
        profiler_variables: Mapping[str, str] | None = None,
        program_variables: Mapping[str, str] | None = None,
        before_stop: Callable[[], object] | None = None,
    ) -> Verdict | None:
        """Run the program, under `profiler` unless that is empty. Return why we stopped it, or None if we did not.

        Only the profiler gets `profiler_variables`. Only the program gets `program_variables`: the launcher and
        --before-each do not. `before_stop` is called once, before we stop a tree that is still running.
        """
        session, request = self.session, self.session.job.request
        self._write_launch_order(settings, profiler_variables or {}, program_variables or {})
        command = [*profiler, sys.executable, "-I", "-S", str(_INJECT / "launcher.py"), str(self.scratch)]
        self.folder.begin(plan, [*profiler, *request.command], socket.gethostname())
        environment = {**session.options.variables, **(profiler_variables or {})}
        self.folder.profiler_log.touch()
        with reading_pipe(self.scratch / "output", self._relay), self.folder.profiler_log.open("rb") as log:
            profiler_log, verdict = codecs.getreader("utf-8")(log, "replace"), None
            began = polled = time.monotonic()
            self.start(
                command, request.cwd, environment, self.folder.profiler_log, self.folder.process_list, session.locks
            )
            while not verdict and not self.wait(_POLL_SECONDS):
                with self._relaying:  # while our stderr is blocked the program waits too, and that is no stall
                    now, printed, self._printed = time.monotonic(), self._printed, False
                # A longer gap means that we were suspended, and most likely the program with us.
                poll = Poll(min(now - polled, 2.0), profiler_log.read(), printed)
                polled = now
                verdict = self._limit(now - began) or watchdog(poll)
            if before_stop and not self.wait(0):
                before_stop()
            self.stop()
            self.seconds = time.monotonic() - began
        self.log.add("", last=True)
        # A scheduler's SIGTERM, or a full disk, may have ended the program before we looked.
        return verdict if self.exit_code == 0 else self._interruption() or verdict

    def _relay(self, text: str) -> None:
        if self.listener:
            self.listener(text)
        self.show(text, self.log)

    def show(self, text: str, log: ProgramLog) -> None:
        """Logs and prints output, which counts as a sign of life."""
        with self._relaying:
            self._printed = True
            log.add(text)
            self.session.console.echo(text)

    def _interruption(self) -> Verdict | None:
        if self.session.interrupt.is_set():
            return "interrupted", "stopped by a signal"
        if min(shutil.disk_usage(place).free for place in (self.folder.path, self.scratch)) < ROOM_TO_GO_ON:
            return "interrupted", "the disk is full"
        return None

    def _limit(self, seconds: float) -> Verdict | None:
        timeout = self.session.job.request.attempt_timeout
        if self.session.options.seconds_left() <= 0:
            return "interrupted", "the budget ran out"
        if timeout and seconds > timeout:
            return "stalled", f"still running after --attempt-timeout {timeout:g}s"
        return self._interruption()

    def _write_launch_order(
        self, settings: Mapping[str, Any], profiler_variables: Mapping[str, str], program_variables: Mapping[str, str]
    ) -> None:
        request, own = self.session.job.request, self.session.options.variables
        # The launcher's Python may set LC_CTYPE, and the program must not inherit that.
        variables = {name: own.get(name) for name in ("LC_CTYPE", *profiler_variables)}
        variables |= {name: own.get(name, value) for name, value in _DEFAULT_VARIABLES.items()}
        settings = {"steps": request.scope.steps, "deterministic": request.deterministic, **settings}
        if any(settings.values()):
            self.facts.mkdir()
            variables["NCU_BATCH_INJECT"] = json.dumps({"facts": str(self.facts), **settings})
            variables["PYTHONPATH"] = os.pathsep.join(filter(None, [str(_INJECT / "site"), own.get("PYTHONPATH")]))
        if request.deterministic:
            variables |= deterministic_variables(own)
        order = (request.command, request.before_each, variables, dict(program_variables))
        (self.scratch / "launcher").write_bytes(marshal.dumps(order))


def how_it_ended(exit_code: int | None) -> str:
    if exit_code is None:
        return "lost its supervisor"
    signal = -exit_code if exit_code < 0 else exit_code - 128 if 128 < exit_code < 160 else 0
    return f"ended with status {exit_code}" + (f" (signal {signal})" if signal else "")
