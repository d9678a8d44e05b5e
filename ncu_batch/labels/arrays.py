"""Helpers for columns that have many rows but few distinct values."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from ncu_batch.model.launch import Indices


def pick(values: Any, places: Indices, missing: Any = -1) -> Any:
    """Return `values[places]`, with `missing` where a place is -1."""
    return np.append(values, np.array([missing], dtype=values.dtype))[places]


def map_values(function: Callable[[Any], Any], values: Any, dtype: type = object) -> Any:
    """Return an array of `function(value)`. The function is called once for each distinct value."""
    places, distinct = pd.factorize(values, use_na_sentinel=False)
    return np.array([function(value) for value in distinct.tolist()], dtype=dtype)[places]
