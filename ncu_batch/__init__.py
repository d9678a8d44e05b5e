"""How much work did this GPU program really do? See `run`, `measure`, `load` and `compare`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ncu_batch.api import BadInput, Comparison, Error, Run, Sweep, Total, compare, load, measure, prepare, run

__version__ = "0.3.1"
__all__ = ["BadInput", "Comparison", "Error", "Run", "Sweep", "Total", "compare", "load", "measure", "prepare", "run"]


def __getattr__(name: str) -> Any:
    # On first use, so that the command line starts without pandas.
    if name in __all__:
        return getattr(importlib.import_module("ncu_batch.api"), name)
    raise AttributeError(f"module 'ncu_batch' has no attribute {name!r}")
