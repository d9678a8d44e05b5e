"""The measured program's output, on its way to the log."""

import codecs
import os
import re
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASS|KEY|CREDENTIAL|AUTH|COOKIE", re.IGNORECASE)
_SECRET_VALUE = re.compile(r"(?=.*\d)[\w+=-]{20,}|.*://[^/]*:[^/]*@.*")
_LONGEST_LINE = 1 << 16


@contextmanager
def reading_pipe(path: Path, receive: Callable[[str], None]) -> Iterator[None]:
    """Make a named pipe, and pass on its text from a thread, so that the program never waits for our watchdog.

    A file would lose its earlier lines when a script writes to `> /dev/stderr`, and would hold unmasked secrets.
    """

    def read() -> None:
        with pipe:
            for text in codecs.iterdecode(iter(lambda: pipe.read(1 << 16), b""), "utf-8", "replace"):
                receive(text)

    os.mkfifo(path, 0o600)
    reader = threading.Thread(target=read, daemon=True)
    with path.open("r+b", buffering=0):  # our own writing end keeps the pipe open between starts
        pipe = path.open("rb", buffering=0)
        reader.start()
        yield
    reader.join(30)  # a process that cannot be killed never closes its end


class ProgramLog:
    """Programs print their environment, so values that look like secrets are replaced by their variable's name."""

    def __init__(self, path: Path, variables: Mapping[str, str], named: Collection[str] = ()) -> None:
        self._path = path
        secrets = {
            value: name
            for name, value in variables.items()
            if len(value) >= 6 and (name in named or _SECRET_NAME.search(name) or _SECRET_VALUE.fullmatch(value))
        }
        self._secrets = sorted(secrets.items(), key=lambda pair: -len(pair[0]))
        self._held = max(map(len, secrets), default=0)
        self._pending = ""
        self._last_lines: deque[str] = deque(maxlen=15)

    def add(self, text: str, last: bool = False) -> None:
        if not (text or last):
            return
        text = self._pending + text
        for value, name in self._secrets:
            text = text.replace(value, f"${{{name}}}")
        # Hold back what could be the first half of a secret, and the rest of its line.
        safe = max(len(text) - self._held, 0)
        cut = len(text) if last else safe if safe > _LONGEST_LINE else text.rfind("\n", 0, safe) + 1
        text, self._pending = text[:cut], text[cut:]
        self._last_lines.extend(line[:300] for line in text.splitlines() if line.strip())
        if text:
            with suppress(OSError), self._path.open("a", encoding="utf-8") as file:  # a full disk is handled elsewhere
                file.write(text)

    def ending(self) -> str:
        lines = "".join(f"\n  | {line}" for line in self._last_lines)
        return f" Its output ends:{lines}" if lines else " It printed nothing."
