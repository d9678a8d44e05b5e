"""Which launches of the inventory a scope keeps."""

import numpy as np

from ncu_batch.labels import in_ranges, range_names
from ncu_batch.model.launch import Inventory, Mask
from ncu_batch.model.request import Scope


def kernels_of(inventory: Inventory, launches: Mask) -> Mask:
    return np.bincount(inventory.kernel[launches], minlength=len(inventory.kernels)) > 0


def kernels_taken(inventory: Inventory, scope: Scope) -> Mask:
    """Returns, for each kernel, whether `--kernel` and `--exclude` keep it."""
    names = zip(inventory.kernels, inventory.names, strict=True)
    return np.array([scope.takes(*both) for both in names], dtype=np.bool_)


def selected(inventory: Inventory, scope: Scope) -> Mask:
    """Returns the launches that a scope keeps. ncu's own NVTX filter would lose those from autograd's thread."""
    taken: Mask = kernels_taken(inventory, scope)[inventory.kernel]
    if not scope.nvtx:
        return taken
    if "nvtx" not in inventory.launches:
        return np.zeros_like(taken)
    labels = inventory.launches["nvtx"]
    return taken & in_ranges(labels, scope.ranges_among(range_names(labels)))


def nothing_selected(inventory: Inventory, scope: Scope) -> str:
    """Returns the message for a selection that keeps no launch."""
    known = range_names(inventory.launches["nvtx"]) if "nvtx" in inventory.launches else []
    if scope.nvtx and not scope.ranges_among(known):
        hint = (
            f"The ranges around launches are: {', '.join(known[:20])}." if known else "No launch is in an NVTX range."
        )
        hint += " For a pattern, write regex:PATTERN." if known else ""
    else:
        hint = f"The kernels include: {'; '.join(name[:60] for name in inventory.names[:5])}."
    return f"{scope.selection()} matches none of the {inventory.size:,} launches. {hint}"
