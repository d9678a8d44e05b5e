"""The few calls that we make to our own library, under the cupti engine. `native/callbacks.cpp` defines them."""

import ctypes
import os
from typing import Any, Tuple

from . import hooks


def _call(name: str, *args: Any) -> None:
    if hooks.SETTINGS.get("native"):
        getattr(ctypes.CDLL(os.environ["CUDA_INJECTION64_PATH"]), "ncu_batch_" + name)(*args)


def expect_region() -> None:
    """Stop counting until a profiler region opens."""
    _call("expect_region")


def progress() -> Tuple[int, int]:
    """Return how many launches this process has made, and of how many kernels and graphs."""
    launches, kernels = ctypes.c_uint64(), ctypes.c_uint64()
    _call("progress", ctypes.byref(launches), ctypes.byref(kernels))
    return launches.value, kernels.value


def step_aside() -> None:
    """Stop listing launches for good, so that they cost what they do without us."""
    _call("step_aside")
