"""Compares the measured steps with later ones, in a loop whose sizes vary, as with dynamic padding.

Only the measured steps have counts, and only later ones have a true wall time. Kernel time links the two, because
boundaries do not change it.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ncu_batch.labels.arrays import map_values
from ncu_batch.model.kernels import is_communication
from ncu_batch.model.launch import Indices

MEASURED, NO_PART = 0, -1
_ALIKE = 1.1  # a GPU's clock alone changes kernel times by this factor
_ANY_CLOCK = 1.5  # and by this one at most, when the card reaches its power limit


class Sizes(NamedTuple):
    measured: float  # the kernel time of a mean measured step, over that of a mean later one
    spread: float  # the kernel time of a step in the largest part, over that in the smallest
    launches_vary: bool  # as with answers of several lengths. The host then has more work in a larger step, too


def varying_sizes(launches: pd.DataFrame, parts: Indices, steps: Indices) -> Sizes | None:
    """Returns None if the steps are alike, or if that is unknown.

    A part is some whole iterations of the loop. `parts` has each launch's: `MEASURED`, `NO_PART`, or a later one
    from 1. `steps` has the number of steps in each part.
    """
    work = launches[["name", "grid", "duration"]].assign(part=parts)[parts != NO_PART]
    work = work[~map_values(is_communication, work["name"], bool)]
    totals = np.bincount(work["part"], work["duration"].to_numpy(np.float64), minlength=len(steps))
    if len(steps) < 2 or not (totals > 0).all():
        return None
    means = totals / steps
    spread = float(means.max() / means.min())
    counts = np.bincount(work["part"]) / steps
    launches_vary = bool(counts.max() > _ALIKE * counts.min())
    if spread <= _ALIKE or not (launches_vary or _grids_differ(work) or _data_sets_the_work(work, steps)):
        return None
    later_mean = totals[1:].sum() / steps[1:].sum()
    return Sizes(float(means[MEASURED] / later_mean), spread, launches_vary)


def _grids_differ(work: pd.DataFrame) -> bool:
    """True if a kernel has a grid in one part that it lacks in another."""
    distinct = work[["name", "grid", "part"]].drop_duplicates()
    with_kernel = distinct.groupby("name", observed=True)["part"].transform("nunique")
    with_grid = distinct.groupby(["name", "grid"], observed=True)["part"].transform("nunique")
    return bool((with_grid < with_kernel).any())


def _data_sets_the_work(work: pd.DataFrame, steps: Indices) -> bool:
    """True if kernel times differ between the later parts by more than a clock explains, as with packed sequences."""
    later = work[work["part"] != MEASURED]
    times = later.pivot_table("duration", "name", "part", "sum", fill_value=0, observed=True) / steps[1:]
    shortest, longest = times.min(axis=1), times.max(axis=1)
    differences = (longest - shortest)[longest > _ANY_CLOCK * shortest]
    return bool(differences.sum() > (_ALIKE - 1) * shortest.sum())
