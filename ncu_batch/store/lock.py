"""Allows only one process at a time to write to a folder.

On one machine flock decides, and dies with its holder. Between machines it cannot be trusted (NFS, Lustre), so the
writer also names itself in the file and touches it every few seconds.
"""

import json
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil

from ncu_batch.model.errors import Error

_HEARTBEAT = 3.0
_SILENCE = 15.0  # without a heartbeat, after which a writer on another machine counts as dead
_CLEAN_UP = 60.0  # the longest that a killed writer's guardian keeps the lock


@dataclass(frozen=True)
class Writer:
    host: str
    pid: int
    born: float
    inode: int | None = None  # of the lock file, which a copy of the folder does not share

    @property
    def is_local(self) -> bool:
        return self.host == socket.gethostname()


def writer_of(lock: Path) -> Writer | None:
    """Returns the process that is writing now, if any."""
    try:
        writer, age = Writer(**json.loads(lock.read_bytes())), time.time() - lock.stat().st_mtime
        if writer.inode not in (None, lock.stat().st_ino):
            return None
        if not writer.is_local:
            return writer if age < 4 * _SILENCE else None  # clocks differ
        process = psutil.Process(writer.pid)
        return writer if abs(process.create_time() - writer.born) < 2 and process.status() != "zombie" else None
    except (OSError, ValueError, TypeError, psutil.Error):
        return None


@contextmanager
def writing(lock: Path) -> Iterator[int]:
    """Holds the lock and gives its descriptor. Raises if another process is writing."""
    descriptor = os.open(lock, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        _acquire(lock, descriptor)
        myself = Writer(socket.gethostname(), os.getpid(), psutil.Process().create_time(), os.fstat(descriptor).st_ino)
        os.ftruncate(descriptor, 0)
        os.write(descriptor, json.dumps(asdict(myself)).encode())
        done = threading.Event()
        threading.Thread(target=_beat, args=(lock, done), daemon=True).start()
        try:
            yield descriptor
        finally:
            done.set()
            os.ftruncate(descriptor, 0)
    finally:
        os.close(descriptor)


def _acquire(lock: Path, descriptor: int) -> None:
    import fcntl  # here, since reading a run also works where there is none

    deadline = time.monotonic() + _CLEAN_UP
    while True:
        writer = writer_of(lock)
        if (writer and (writer.is_local or _is_beating(lock))) or time.monotonic() > deadline:
            who = f"process {writer.pid} on {writer.host}" if writer else "another process"
            raise Error(
                f"{lock.parent} is being written by {who}. Follow it with `ncu-batch status {lock.parent}`, "
                "or stop that process first."
            )
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.1)
            continue
        except OSError:  # a file system without flock
            pass
        return


def _is_beating(lock: Path) -> bool:
    def touched() -> int:
        with lock.open("rb") as file:  # opening makes NFS look again
            return os.fstat(file.fileno()).st_mtime_ns

    before, deadline = touched(), time.monotonic() + _SILENCE
    while touched() == before and time.monotonic() < deadline:
        time.sleep(0.5)
    return touched() != before and writer_of(lock) is not None


def _beat(lock: Path, done: threading.Event) -> None:
    while not done.wait(_HEARTBEAT):
        with suppress(OSError):
            os.utime(lock)
