"""One run at a time on a GPU: another run's kernels would spoil timings, and a range's counts."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

import tenacity

from ncu_batch.process.gpu import Gpu

# Not TMPDIR, which differs between users and jobs that share a GPU.
_FOLDER = "/tmp"


@contextmanager
def lock_gpus(gpus: list[Gpu], while_waiting: Callable[[], None]) -> Iterator[list[int]]:
    """Wait for these GPUs, lock them, and yield the locks' descriptors. `while_waiting` may raise to give up."""
    with ExitStack() as stack:
        locks = []
        for uuid in sorted(gpu.uuid for gpu in gpus):  # one order for all, or two runs could deadlock
            locks.append(_open(os.path.join(_FOLDER, f"ncu-batch-{uuid}.lock")))
            stack.callback(os.close, locks[-1])
            tenacity.Retrying(
                retry=tenacity.retry_if_exception_type(BlockingIOError),
                wait=tenacity.wait_exponential(0.05, max=1),
                before_sleep=lambda _: while_waiting(),
            )(fcntl.flock, locks[-1], fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield locks


def _open(path: str) -> int:
    # Linux refuses O_CREAT on another user's file in /tmp, even for reading.
    with suppress(FileExistsError):
        lock = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
        os.fchmod(lock, 0o644)
        return lock
    return os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
