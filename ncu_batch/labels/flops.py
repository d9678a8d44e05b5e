"""The FLOPs that matrix products, convolutions and attention need, from their shapes alone.

As in `torch.utils.flop_counter`, a multiply-add is two, and attention is counted in full even where it is causal.
"""

import re
from collections.abc import Callable
from functools import cache
from math import prod

import numpy as np
import pandas as pd

from ncu_batch.labels.arrays import map_values, pick
from ncu_batch.labels.marks import Marks
from ncu_batch.labels.operators import Operators, parse_sizes
from ncu_batch.labels.timeline import Timeline
from ncu_batch.model.launch import Floats, Indices

Sizes = list[list[int]]


def _product(sizes: Sizes) -> int:
    return 2 * prod(sizes[0]) * (sizes[1][-1] if len(sizes[1]) > 1 else 1)


def _attention(sizes: Sizes, key_products: int, value_products: int) -> int:
    query, key, value = sizes[:3]
    return 2 * prod(query[:-1]) * key[-2] * (key_products * query[-1] + value_products * value[-1])


_ATTENTION = r"_scaled_dot_product_(flash|efficient|cudnn)_attention(_for_cpu)?"
_FORMULAS: dict[str, Callable[[Sizes], int]] = {
    r"mm|bmm|mv|dot|_scaled_mm(_v2)?": _product,
    r"(addmm|baddbmm|addbmm|addmv)_?|_addmm_activation": lambda sizes: _product(sizes[1:]),
    _ATTENTION: lambda sizes: _attention(sizes, 1, 1),
    # The scores are computed again.
    f"{_ATTENTION}_backward": lambda sizes: _attention(sizes[1:], 3, 2),
}
_COUNTED = f"aten::({'|'.join(_FORMULAS)}|convolution|convolution_backward)"

_PRODUCT = re.compile(r"(?i)gem[mv]|nvjet|mma|conv(?!ert)|[fb]prop|[dw]grad|flash|fmha|winograd|cutlass|dot_kernel")
_HELPER = re.compile(r"(?i)nchwToNhwc|nhwcToNchw|padding|transform|splitKreduce|workspace|dot_do_o|convert|combine")


@cache
def count(name: str, sizes: str) -> float:
    """Return an operator's FLOPs; NaN if it has no formula here, or its shapes were not recorded."""
    for pattern, formula in _FORMULAS.items():
        if re.fullmatch(f"aten::({pattern})", name):
            try:
                return formula(parse_sizes(sizes))
            except (IndexError, ValueError):
                break
    return np.nan


def analytic_flops(launches: pd.DataFrame, ranges: Indices, operators: Operators, convs: "Convolutions") -> Floats:
    """Put each operator's FLOPs on its launch that most likely does the work. `ranges` are the launches' innermost."""
    counted = pick(operators.nest.enclosing(operators.named(_COUNTED), outermost=True), ranges)
    likely = map_values(lambda name: bool(_PRODUCT.search(name)) - bool(_HELPER.search(name)), launches["name"], int)
    order = np.lexsort((-launches["duration"].to_numpy(), -likely, counted))
    order = order[counted[order] >= 0]
    chosen = order[np.diff(counted[order], prepend=-1) > 0]
    flops = np.full(len(launches), np.nan)
    flops[chosen] = [
        convs.count(place, name) if "convolution" in name else count(name, operators.sizes_text(place))
        for place, name in zip(counted[chosen].tolist(), operators.names(counted[chosen]).tolist(), strict=True)
    ]
    return flops


class Convolutions:
    """Counts the FLOPs of convolutions.

    Their ranges have no strides or padding, so the output's size comes from the module's mark, or from its reader.
    """

    _LOOK_AHEAD = 500  # ranges

    def __init__(self, timeline: Timeline, marks: Marks, operators: Operators, origins: Indices) -> None:
        self._operators, self._origins = operators, origins
        self._family = operators.named(r"aten::\w*conv(olution|_transpose|\dd)\w*")
        self._call = operators.nest.enclosing(self._family, outermost=True)
        self._transposed = operators.named(r"aten::conv_transpose\dd")
        self._transposed[self._call[operators.named(r"aten::\w*conv\w*transpose\w*") & (self._call >= 0)]] = True
        events, texts = marks.of("conv")
        calls = pick(np.flatnonzero(self._family), timeline.latest(operators.starts[self._family], events))
        states = marks.of("in")[0]
        own = (calls >= 0) & (timeline.latest(states, pick(operators.starts, calls)) == timeline.latest(states, events))
        self._marked = dict(zip(pick(self._call, calls[own]).tolist(), texts[own].tolist(), strict=True))

    def count(self, place: int, name: str) -> float:
        sizes = parse_sizes(self._operators.sizes_text(place))
        backward = name.endswith("backward")
        if len(sizes) < 3 or not sizes[1 + backward]:
            return np.nan
        origin = int(self._origins[place]) if backward else place
        call = int(self._call[origin]) if origin >= 0 else -1
        marked = [int(number) for number in self._marked[call].split("|")] if call in self._marked else None
        transposed = call >= 0 and self._transposed[call]
        if backward:
            output, source, weight = sizes[:3]
            transposed = transposed or weight[0] != output[1]
            return 2 * prod(source if transposed else output) * prod(weight[1:]) * (marked[1] if marked else 2)
        elements = prod(sizes[0]) if transposed else marked[0] if marked else self._output_elements(call)
        return 2 * elements * prod(sizes[1][1:])

    def _output_elements(self, call: int) -> float:
        operators = self._operators
        after = int(np.searchsorted(operators.starts, operators.ends[call]))
        makers = {operators.identity(place) for place in range(call, after) if self._family[place]}
        size = operators.output_size(makers, range(call + 1, after + self._LOOK_AHEAD))
        return prod(size) if size else np.nan
