"""Puts a profiler region around a whole process, so that ncu can measure a program without one as a range."""

import hashlib
import os
from typing import Any, Dict

from . import driver, hooks


def command_digest() -> str:
    with open("/proc/self/cmdline", "rb") as file:
        return hashlib.sha256(file.read()).hexdigest()[:24]


def mark_process(markers: Dict[str, Any]) -> None:
    if command_digest() != markers["host"]:
        return
    pid, device = os.getpid(), markers["device"]
    driver.profiler_start(device)
    hooks.at_exit(lambda: driver.profiler_stop(device) if os.getpid() == pid else None)
