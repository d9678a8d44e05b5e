"""Labels for launches, from the NVTX ranges and marks around them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ncu_batch.labels.callers import autograd_lanes, likely_callers
from ncu_batch.labels.library import libraries
from ncu_batch.labels.marks import Marks, after_the_last_label
from ncu_batch.labels.operators import Operators, is_operator_range
from ncu_batch.labels.pytorch import COMPILED, Activity, torch_columns, working_lanes
from ncu_batch.labels.ranges import in_ranges, range_labels, range_names
from ncu_batch.labels.timeline import Timeline

__all__ = ["Labels", "attribute", "in_ranges", "libraries", "range_names"]

_FUSED = "torch.compile fuses across modules, so its launches are labelled by compiled region."
_LOST = (
    "A process ended before nsys had saved its last NVTX events, so its last launches have no labels, and --nvtx "
    "cannot be relied on for them."
)


@dataclass(frozen=True, eq=False)
class Labels:
    columns: pd.DataFrame  # a row a launch, in the launches' order
    modules: dict[str, dict[str, Any]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def attribute(launches: pd.DataFrame, nvtx: pd.DataFrame) -> Labels:
    """Both tables as `read.trace.Trace` has them."""
    timeline = Timeline.of(launches, nvtx)
    moments = timeline.moments(launches, "issued")
    marks = Marks(timeline, nvtx)
    autograd = autograd_lanes(timeline, launches, moments)
    own = nvtx[nvtx["kind"] != "mark"]
    if marks.has_labels():
        is_operator = is_operator_range(own)
        operators, activity = Operators(timeline, own[is_operator]), Activity(timeline, marks)
        own = pd.concat([own[~is_operator], marks.own_ranges()])
        if len(operators.starts):
            autograd = working_lanes(timeline, operators, activity)
        guessed = likely_callers(timeline, moments, autograd)
        callers = activity.callers(moments, autograd[timeline.lanes(moments)], autograd, guessed)
        columns = torch_columns(launches, timeline, marks, operators, activity, autograd, callers)
    else:
        callers = likely_callers(timeline, moments, autograd)
        columns = {"step": marks.steps(moments)}
    lost = after_the_last_label(launches, nvtx)
    for values in columns.values():
        values[lost] = "" if values.dtype == object else np.nan
    notes = [_LOST] if lost.any() else []
    if COMPILED in columns.get("class", ()):
        notes.append(_FUSED)
    columns = {"nvtx": range_labels(timeline, own, moments, callers)} | columns
    table = pd.DataFrame({name: _compact(values) for name, values in columns.items()}, index=launches.index)
    table["library"] = libraries(table.assign(name=launches["name"]))
    telling = [name for name, values in table.items() if (values.notna() & (values != "")).any()]
    return Labels(table[telling], marks.modules(), tuple(notes))


def _compact(values: Any) -> Any:
    if not isinstance(values, np.ndarray) or values.dtype != object:
        return values
    places, texts = pd.factorize(values)
    return pd.Categorical.from_codes(places, pd.Index(texts, dtype=object))
