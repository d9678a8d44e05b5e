"""One run of a sweep, in a process of its own, so that nothing it does can stop the others."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ncu_batch.collect import loop
from ncu_batch.execution.session import RunOptions
from ncu_batch.model.errors import BadInput, Error
from ncu_batch.process.threads import ONE_THREAD
from ncu_batch.store.folder import RunFolder
from ncu_batch.sweep.definition import Case, tuning
from ncu_batch.sweep.folder import SweepFolder

# Isolated, so that a model's files in the current folder cannot shadow what the worker imports.
_WORKER = "import sys; sys.path[:] = sys.argv[1:]; from ncu_batch.sweep.worker import main; main()"


def measure(folder: SweepFolder, case: Case, repeat: int, sitting: RunOptions) -> None:
    """Begin the run or go on with it. How that ended is left in the sweep's folder."""
    path = folder.run(case.key, repeat)
    folder.set_failure(case.key, repeat, None)
    begun, sitting = RunFolder(path).exists, replace(sitting, secrets=tuple(case.env))
    try:
        loop.resume(path, sitting, tuning(case.request)) if begun else loop.begin(case.request, path, sitting)
    except (Error, OSError) as error:
        afresh = f" To measure it afresh, remove {path}." if begun and isinstance(error, BadInput) else ""
        folder.set_failure(case.key, repeat, f"{error}{afresh}")


@dataclass(frozen=True)
class Order:
    folder: str
    case: Case
    repeat: int
    variables: dict[str, str]  # they travel by pipe, never by file or command line
    budget: float | None
    began: float  # the monotonic clock is the same for every process of a machine


class Worker:
    """It saves its run and leaves when its standard input closes, which also happens when the sweep is killed."""

    def __init__(
        self,
        folder: SweepFolder,
        case: Case,
        repeat: int,
        variables: Mapping[str, str],
        budget: float | None,
        lock: int,
    ) -> None:
        """It inherits the sweep's `lock`, so that the next sitting waits until this one's last worker is gone."""
        self.began = time.monotonic()
        paths = [str(Path(__file__).parents[2]), *(os.path.abspath(path) for path in sys.path if path)]
        self.process = subprocess.Popen(
            [sys.executable, "-I", "-c", _WORKER, *paths],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env=os.environ | ONE_THREAD,  # the program's variables come with the order
            pass_fds=[lock],
            start_new_session=True,  # Ctrl-C reaches it once, through us
        )
        assert self.process.stdin
        order = Order(str(folder.path), case, repeat, dict(variables), budget, self.began)
        with suppress(BrokenPipeError):
            pickle.dump(order, self.process.stdin)
            self.process.stdin.flush()

    def dismiss(self) -> None:
        assert self.process.stdin
        with suppress(BrokenPipeError):
            self.process.stdin.close()


def main() -> None:
    try:
        order: Order = pickle.load(sys.stdin.buffer)
    except (EOFError, pickle.UnpicklingError):  # the sweep was killed as it gave the order
        return
    with suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        threading.Thread(target=_stop_when_dismissed, daemon=True).start()
        sitting = RunOptions(order.variables, order.budget, quiet=True, began=order.began)
        measure(SweepFolder(Path(order.folder)), order.case, order.repeat, sitting)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        return
    sys.exit(128 + signal.SIGTERM)


def _stop_when_dismissed() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)
