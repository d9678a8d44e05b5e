"""The guardian: a process that starts a command, and ends its whole tree even when ncu-batch is killed outright.

It stops the tree when a byte or the end of file arrives on its standard input. It prints the command's exit status
once nothing of the tree is left, and removes the scratch folder when its input closes.

Every start of the program waits for this module, so the slow imports come after the command has started.
"""

import ctypes
import marshal
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress

_SET_CHILD_SUBREAPER = 36
_GRACE = 10.0  # for ncu to close its report once the program is dead; it mostly needs 0.3 s
_LIST_EVERY = 0.15  # setting CUDA up takes longer, so every process that launches a kernel is seen


class _Guardian:
    def __init__(self, scratch: str) -> None:
        with open(f"{scratch}/guardian", "rb") as file:
            command, cwd, log, self._list_file, inherited = marshal.load(file)
        self._starts = f"{scratch}/starts"
        self._orphans = f"{scratch}/orphans"
        self._terminated = False
        # Orphans, and nsys's daemon, become our children rather than init's.
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        # Straight to a file: on a pipe, the death of its reader would kill ncu before it had saved anything.
        with open(log, "ab") as output:
            self._root = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd=cwd, pass_fds=inherited
            )

    def watch(self) -> int:
        """Return the command's exit status. Processes that outlive it, such as data loader workers, are killed."""
        try:
            self._keep_running(_LIST_EVERY / 3)
            if self._root_runs():
                self._list_then_stop()
            if self._reap():
                self._note_orphans()
        finally:
            # A process that is stuck inside the driver cannot be killed at all.
            _repeat(lambda: _signal_all(signal.SIGKILL), 30, self._reap)
            with suppress(OSError):
                os.utime(self._list_file)  # a file that changes from now on was not written by the program
        return self._root.returncode

    def _list_then_stop(self) -> None:
        from ncu_batch.process.process_list import ProcessList, kill_processes

        def kill_program() -> None:
            processes.update()
            with suppress(FileNotFoundError), open(self._starts) as starts:
                kill_processes(processes.descendants([int(pid) for pid in starts]))

        processes = ProcessList(self._list_file)
        processes.update()
        while self._keep_running(_LIST_EVERY):
            processes.update()
        # Gently first: with only the program dead, ncu saves every finished launch and unlocks the clocks.
        _repeat(kill_program, _GRACE, self._root_runs)
        if self._root_runs():
            _signal_all(signal.SIGTERM)  # every process, since `ncu` is a shell script that passes no signal on
            _repeat(lambda: None, 2, self._root_runs)

    def _note_orphans(self) -> None:
        """Write down the processes that outlived the command, but for the servers of Python's multiprocessing."""
        import psutil

        with suppress(OSError), open(self._orphans, "w") as file:
            for process in psutil.Process().children():
                with suppress(psutil.Error):
                    if (command := " ".join(process.cmdline())) and " -c from multiprocessing." not in command:
                        print(process.pid, file=file)

    def _keep_running(self, seconds: float) -> bool:
        """Wait this long, or until a child ends. False if the command has ended, or we were asked to stop it."""
        ready = select.select([0, self._signals], [], [], 0 if self._terminated else seconds)[0]
        if self._signals in ready:
            self._terminated |= signal.SIGTERM in os.read(self._signals, 4096)
        return self._root_runs() and 0 not in ready and not self._terminated

    def _root_runs(self) -> bool:
        return self._reap() and self._root.returncode is None

    def _reap(self) -> bool:
        """Collect the children that have ended. True if any child is left."""
        with suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if child[0] == self._root.pid and self._root.returncode is None:
                    self._root.returncode = os.waitstatus_to_exitcode(child[1])
            return True
        return False


def _repeat(action: Callable[[], None], seconds: float, needed: Callable[[], bool]) -> None:
    deadline = time.monotonic() + seconds
    while needed() and time.monotonic() < deadline:
        action()
        time.sleep(0.01)


def _signal_all(number: int) -> None:
    import psutil

    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            process.send_signal(number)


def main(scratch: str) -> None:
    try:
        status = _Guardian(scratch).watch()
        with suppress(BrokenPipeError):
            os.write(1, f"{status}\n".encode())
    finally:
        os.close(1)
        sys.stdin.buffer.read()
        import shutil

        shutil.rmtree(scratch, ignore_errors=True)
