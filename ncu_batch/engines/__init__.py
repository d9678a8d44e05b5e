"""The ways to measure a program. Each engine is one folder behind the protocol in `base`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ncu_batch.engines.base import Engine

# In order of preference: an engine's name, and the module that has it as `ENGINE`.
MODULES = {
    "cupti": "ncu_batch.engines.cupti.engine",
    "ncu": "ncu_batch.engines.ncu.engine",
}
ORIGINAL = "ncu"  # made every run of format 1, which names no engine


def get(name: str) -> "Engine[Any, Any, Any]":
    """Returns an engine, importing it on first use so that the command line starts fast."""
    engine: Engine[Any, Any, Any] = importlib.import_module(MODULES[name or ORIGINAL]).ENGINE
    return engine
