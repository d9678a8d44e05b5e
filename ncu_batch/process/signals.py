"""Turns Ctrl-C, a closed terminal and a scheduler's SIGTERM into a flag, so that the attempt is saved first."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def interruptions() -> Iterator[threading.Event]:
    """Yield the flag. A second Ctrl-C leaves at once: the guardian cleans up, and `resume` saves the attempt."""
    flag = threading.Event()

    def handle(number: int, _: object) -> None:
        if flag.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        flag.set()

    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    on_main_thread = threading.current_thread() is threading.main_thread()
    # nohup ignores SIGHUP on purpose.
    caught = [n for n in numbers if on_main_thread and (n != signal.SIGHUP or signal.getsignal(n) != signal.SIG_IGN)]
    before = {number: signal.signal(number, handle) for number in caught}
    try:
        yield flag
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
