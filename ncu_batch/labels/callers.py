"""Guesses which threads are autograd's, and which thread they work for, where no marks say so."""

import re

import numpy as np
import pandas as pd

from ncu_batch.labels.arrays import map_values
from ncu_batch.labels.timeline import Timeline
from ncu_batch.model.launch import Indices, Mask

_GRADIENT_KERNEL = r"[Bb]ackward|bprop|[dw]grad|_bwd"
_MINOR = 0.1  # a thread with less than this share of the busiest one's launches loads data, and does not train


def guess_autograd_lanes(timeline: Timeline, launches: pd.DataFrame, moments: Indices) -> Mask:
    """Find autograd's threads by their names or, in a trace without names, by kernels that compute gradients."""
    column, pattern = ("thread_name", "^pt_autograd") if "thread_name" in launches else ("name", _GRADIENT_KERNEL)
    matches = map_values(lambda text: bool(re.search(pattern, str(text))), launches[column], bool)
    matches &= launches["thread"].to_numpy() != launches["pid"].to_numpy()
    return np.bincount(timeline.lanes(moments[matches]), minlength=len(timeline.threads)) > 0


def guess_callers(timeline: Timeline, moments: Indices, autograd: Mask) -> Indices:
    """Move the moments of autograd's launches to the thread that launched last before them."""
    lanes, callers = timeline.lanes(moments), moments.copy()
    counts = np.bincount(lanes, minlength=len(autograd)) * ~autograd
    for pid in np.unique(timeline.pids[autograd]).tolist():
        own = timeline.pids == pid
        working = own & (counts > 0) & (counts >= _MINOR * counts[own].max())
        handed, before = (own & autograd)[lanes], moments[working[lanes]]
        if len(before):
            before = before[np.argsort(before % timeline.length, kind="stable")]
            last = np.searchsorted(before % timeline.length, moments[handed] % timeline.length) - 1
            callers[handed] = timeline.moved(moments[handed], timeline.lanes(before[np.maximum(last, 0)]))
    return callers
