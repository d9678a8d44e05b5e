"""A process between ncu-batch and a profiler, which ends the whole tree even when ncu-batch is killed outright.

It stops the tree when a byte or the end of file arrives on its standard input. It prints the profiler's exit status
once nothing of the tree is left, and removes the scratch folder when its input closes.
"""

import ctypes
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from ncu_batch.process.process_list import ProcessList, end_members

_SET_CHILD_SUBREAPER = 36
_GRACE = 10.0  # for ncu to close its report once the program is dead; it mostly needs 0.3 s
_CENSUS_EVERY = 0.15  # setting CUDA up takes longer, so every process that launches a kernel is seen


class _Guardian:
    def __init__(self, scratch: Path) -> None:
        order = json.loads((scratch / "guardian.json").read_text())
        self._scratch = scratch
        self._census = ProcessList(Path(order["census"]))
        self._terminated = False
        # Orphans, and nsys's daemon, become our children rather than init's.
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_terminated", True))
        # Straight to a file: on a pipe, the death of its reader would kill ncu before it had saved anything.
        with open(order["log"], "ab") as log:
            self._profiler = subprocess.Popen(
                order["command"], stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=order["cwd"]
            )

    def watch(self) -> int:
        try:
            while self._profiler.poll() is None and not self._terminated:
                self._census.update()
                if select.select([sys.stdin], [], [], _CENSUS_EVERY)[0]:
                    break
            # Gently first: with only the program dead, ncu saves every finished launch and unlocks the clocks.
            self._until_profiler_ends(_GRACE, self._kill_program)
            self._signal_profiler()
            self._until_profiler_ends(2.0, lambda: None)
        finally:
            self._kill_everything()
        return self._profiler.returncode

    def _until_profiler_ends(self, seconds: float, action: Callable[[], None]) -> None:
        deadline = time.monotonic() + seconds
        while self._profiler.poll() is None and time.monotonic() < deadline:
            action()
            time.sleep(0.03)

    def _kill_program(self) -> None:
        self._census.update()
        with suppress(FileNotFoundError):
            launchers = [int(pid) for pid in (self._scratch / "starts").read_text().split()]
            end_members(self._census.descendants(launchers))

    def _signal_profiler(self) -> None:
        # Every process, since `ncu` is a shell script that passes no signal on.
        for process in psutil.Process().children(recursive=True) if self._profiler.poll() is None else ():
            with suppress(psutil.Error):
                process.terminate()

    def _kill_everything(self) -> None:
        deadline = time.monotonic() + 30  # a process stuck inside the driver cannot be killed at all
        while (left := psutil.Process().children(recursive=True)) and time.monotonic() < deadline:
            for process in left:
                with suppress(psutil.Error):
                    process.kill()
            time.sleep(0.01)
            self._profiler.poll()
            for process in left:
                if process.pid != self._profiler.pid:
                    with suppress(ChildProcessError):
                        os.waitpid(process.pid, os.WNOHANG)


def main(scratch: str) -> None:
    try:
        status = _Guardian(Path(scratch)).watch()
        with suppress(BrokenPipeError):
            os.write(sys.stdout.fileno(), f"{status}\n".encode())
    finally:
        os.close(sys.stdout.fileno())
        sys.stdin.buffer.read()
        shutil.rmtree(scratch, ignore_errors=True)
