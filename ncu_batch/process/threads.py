"""Keeps NumPy's threads out of our processes: OpenBLAS starts one for each core, and each spins for 0.1 s."""

import importlib
import os

_THREADS = "OPENBLAS_NUM_THREADS"
ONE_THREAD = {_THREADS: "1"}


def import_numpy_alone() -> None:
    """Import NumPy with one thread. The variable is put back, or the measured program would inherit it."""
    before = {_THREADS: os.environ[_THREADS]} if _THREADS in os.environ else {}
    os.environ.update(ONE_THREAD)
    try:
        importlib.import_module("numpy")
    finally:
        del os.environ[_THREADS]
        os.environ.update(before)
