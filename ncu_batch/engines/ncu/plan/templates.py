"""Shortening a filter: PyTorch's kernels are excluded by their C++ template, whatever its arguments.

This changes nothing for a launch of the inventory. A kernel that the inventory lacks goes unseen if it comes from such
a template, so only libraries qualify whose arguments choose types and functors. CUTLASS's choose the whole kernel.
"""

import re

import numpy as np

from ncu_batch.engines.ncu.measurements import Measurements
from ncu_batch.engines.ncu.plan.cost import FILTER_CHARACTER
from ncu_batch.model.launch import Mask
from ncu_batch.totals.selection import kernels_of

_LIBRARIES = ("_ZN2at6native", "_ZN14at_cuda_detail3cub")
_LENGTH = re.compile(r"[0-9]+")
_WORTH_IT = 1.0  # seconds


def template_of(kernel: str) -> str | None:
    """A mangled name up to its template arguments. It has a length and a word for each namespace and the function."""
    if not kernel.startswith(_LIBRARIES):
        return None
    place = len("_ZN")
    while length := _LENGTH.match(kernel, place):
        place = length.end() + int(length[0])
    return kernel[: place + 1] if kernel.startswith("I", place) else None


def idle_templates(measurements: Measurements, taken: Mask) -> tuple[str, ...]:
    """Those of which no kernel is taken, and each is proven to hold no matrix instruction at all."""
    inventory = measurements.inventory
    if set(measurements.zero) != set(measurements.counters):
        return ()
    plain = np.array([not proof.opcodes for proof in measurements.proofs] + [False])[measurements.proof]
    idle = np.logical_and.reduce([plain, *measurements.zero.values()])
    needed = taken | kernels_of(inventory, ~idle)
    templates = [template_of(kernel) for kernel in inventory.kernels]
    spared = set(filter(None, templates)) - {templates[kernel] for kernel in np.flatnonzero(needed)}
    saved = sum(
        len(kernel) - len(t) for kernel, t in zip(inventory.kernels, templates, strict=True) if t and t in spared
    )
    return tuple(sorted(spared)) if saved * FILTER_CHARACTER * inventory.size > _WORTH_IT else ()
