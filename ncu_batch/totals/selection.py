"""Which launches of the inventory a scope keeps, and which ones an ncu filter matches."""

import numpy as np

from ncu_batch.labels import in_ranges
from ncu_batch.model.attempt import Filter
from ncu_batch.model.launch import Indices, Inventory, Mask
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


def named(inventory: Inventory, wanted: Filter) -> Mask:
    """For each launch, whether the filter takes its kernel's name."""
    names = set(wanted.only or wanted.exclude)
    kernels = np.array([(kernel in names) == bool(wanted.only) for kernel in inventory.kernels], dtype=np.bool_)
    return kernels[inventory.kernel]


def matched(inventory: Inventory, wanted: Filter) -> Indices:
    """The launches that ncu will profile under this filter, if the program does as it did for the inventory."""
    mask = named(inventory, wanted)
    if wanted.invocations:
        lows, highs = np.array(wanted.invocations).T
        span = np.searchsorted(lows, inventory.invocation, side="right") - 1
        mask &= (span >= 0) & (inventory.invocation <= highs[span])
    return np.flatnonzero(mask)[wanted.skip :][: wanted.count]
