"""Looking up nested ranges."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ncu_batch.labels.timeline import Nest


@given(st.lists(st.booleans(), max_size=40))
def test_nest_agrees_with_a_stack(pushes):
    starts, ends, parents, stack, expected = [], [], [], [], []
    for time, push in enumerate([*pushes, *[False] * len(pushes)]):
        if push:
            parents.append(stack[-1] if stack else -1)
            stack.append(len(starts))
            starts.append(2 * time)
            ends.append(0)
        elif stack:
            ends[stack.pop()] = 2 * time
        expected.append(stack[-1] if stack else -1)
    nest = Nest(np.array(starts, dtype=np.int64), np.array(ends, dtype=np.int64))
    assert nest.parent.tolist() == parents
    assert nest.innermost(2 * np.arange(len(expected)) + 1).tolist() == expected
