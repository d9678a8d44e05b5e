"""Private temporary folders. A trace in one holds the environment, so it must not stay after a kill."""

import fcntl
import os
import shutil
import socket
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO

_PREFIX = "ncu-batch-"


def make_scratch() -> tuple[Path, IO[bytes]]:
    """Return a new folder, and an open file that marks it as in use. First remove those that nobody uses any more."""
    marker = f"in-use-on-{socket.gethostname()}"  # a shared folder's locks may not be seen from another host
    for old in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if old.lstat().st_uid == os.geteuid():
                with (old / marker).open("r+b") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(old)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
    lock = (folder / "lock").open("wb")
    with suppress(OSError):  # on a file system without locks, it gets no marker and is left alone
        fcntl.flock(lock, fcntl.LOCK_EX)
        (folder / "lock").rename(folder / marker)
    return folder, lock
