"""Which launches of the inventory a scope keeps."""

import numpy as np

from ncu_batch.labels import in_ranges
from ncu_batch.model.launch import Inventory, Mask
from ncu_batch.model.request import Scope


def kernels_of(inventory: Inventory, launches: Mask) -> Mask:
    return np.bincount(inventory.kernel[launches], minlength=len(inventory.kernels)) > 0


def kernels_taken(inventory: Inventory, scope: Scope) -> Mask:
    """For each kernel, whether `--kernel` and `--exclude` keep it."""
    names = zip(inventory.kernels, inventory.names, strict=True)
    return np.array([scope.takes(*both) for both in names], dtype=np.bool_)


def selected(inventory: Inventory, scope: Scope) -> Mask:
    """Resolved here, and never by ncu's NVTX filter, which loses launches from autograd's thread."""
    taken: Mask = kernels_taken(inventory, scope)[inventory.kernel]
    if not scope.nvtx:
        return taken
    if "nvtx" not in inventory.launches:
        return np.zeros_like(taken)
    return taken & in_ranges(inventory.launches["nvtx"], scope.nvtx)
