"""The HFU that NVML's samples give for the timed steps of a run."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ncu_batch.engines.cupti.read.activity import activity_in, with_instructions
from ncu_batch.model.activity import ActivitySample, TensorActivity

RATE = 1e9  # of a working tensor core, in cycles a second
BEGAN = 2.0


def sampled(works, lag=0.2, processes=1, seconds=20):
    """Returns the samples of a GPU whose tensor cores work at the times for which `works` is true."""
    samples = []
    for end in np.arange(0.25, seconds, 0.25):
        share = float(np.mean([works(time - lag) for time in np.linspace(end - 0.25, end, 250, endpoint=False)]))
        samples.append(ActivitySample("", end, 0.25, share * RATE * 0.25, share * 0.25, processes))
    return samples


def loop(step, share, begin=10.0, end=14.0):
    return lambda time: begin <= time < end and (time - begin) % step < share * step


def activity(samples, stretches=((10, 14),), step=0.02, users=None):
    return activity_in(samples, stretches, step, users or dict.fromkeys(samples, 1), BEGAN)


@pytest.mark.parametrize("lag", [0, 0.1, 0.2])
@pytest.mark.parametrize("step", [0.02, 0.5, 2.0])
def test_neither_the_lag_nor_long_steps_change_the_rate(step, lag):
    found = activity({"a": sampled(loop(step, 0.3), lag)}, step=step)
    assert found == TensorActivity(pytest.approx(0.3 * RATE, rel=0.03), 1)


def test_work_between_the_stretches_is_left_out():
    samples = {"a": sampled(lambda time: 12 <= time < 13 or loop(0.02, 0.3, end=16)(time))}
    found = activity(samples, [(10, 10.5), (10.501, 12), (13, 16)])
    assert found.cycles_per_second == pytest.approx(0.3 * RATE, rel=0.03)


def test_the_mean_is_of_the_programs_working_gpus():
    shares = {"a": 0.2, "b": 0.4, "touched": 0, "not ours": 1}
    samples = {gpu: sampled(loop(0.02, share)) for gpu, share in shares.items()}
    found = activity(samples, users={"a": 1, "b": 1, "touched": 2})
    assert found == TensorActivity(pytest.approx(0.3 * RATE, rel=0.03), 2)


def test_a_short_stretch_gives_no_figure():
    assert activity({"a": sampled(loop(0.02, 0.3))}, [(10, 10.6)]) == TensorActivity(None, 1, "brief")


def test_another_program_spoils_it_whether_or_not_nvml_lists_it():
    assert activity({"a": sampled(loop(0.02, 0.3), processes=2)}).problem == "shared"
    assert activity({"a": sampled(loop(0.02, 0.3, begin=0))}).problem == "shared"


def test_absent_samples_are_not_zero():
    samples = sampled(loop(0.02, 0.3))
    assert activity({"a": [each for each in samples if not 11 < each.time < 13]}) is None
    assert activity({"a": samples}, users={"a": 1, "b": 1}) is None
    assert activity({"a": sampled(lambda time: False)}) is None


def test_the_share_of_mma_sync_is_of_the_time_in_matrix_kernels():
    opcodes = {"old": ["HMMA.16816.F32"], "new": ["HGMMA.64x128x16.F32"], "fp64": ["DMMA.884"], "add": ["HFMA2.MMA"]}
    launches = pd.DataFrame(
        {"code": ["old", "new", "old+new", "fp64", "add", "unread"], "duration": [2, 4, 1, 1, 9, 9]}
    )
    sampled = TensorActivity(1e9, 1)
    assert with_instructions(sampled, launches, launches[:0], opcodes) == replace(sampled, mma_sync_share=0.25)
    assert with_instructions(sampled, launches[4:], launches, opcodes) == sampled


def test_mma_sync_is_followed_after_the_window_and_integers_are_noted():
    opcodes = {"old": ["HMMA.16816.F32"], "int": ["IGMMA.64x128x32.S8.S8"]}
    window = pd.DataFrame({"code": ["old", "int"], "duration": [1, 3]})
    later = pd.DataFrame({"code": ["old", "old", "unread"], "duration": [2, 4, 2]})
    found = with_instructions(TensorActivity(1e9, 1), window, later, opcodes)
    assert (found.mma_sync_growth, found.has_integers) == (3, True)
