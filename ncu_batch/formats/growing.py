"""Reading a file that another process is still writing."""

import threading
from collections.abc import Callable
from pathlib import Path

_LOOK_EVERY = 0.2


class GrowingFile:
    """Reading waits for more until `ended` is set, and calls `idle` meanwhile."""

    def __init__(self, path: Path, ended: threading.Event, idle: Callable[[], None]) -> None:
        self._ended, self._idle = ended, idle
        while not path.exists() and not ended.wait(_LOOK_EVERY):
            pass
        self._file = path.open("rb")

    def __enter__(self) -> "GrowingFile":
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def read(self, size: int, /) -> bytes:
        data = self._file.read(size)
        while len(data) < size:
            self._idle()
            last = self._ended.wait(_LOOK_EVERY)
            data += self._file.read(size - len(data))
            if last:
                break
        return data
