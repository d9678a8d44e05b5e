"""The times that are read from the marks of `--timed-steps`."""

import numpy as np
import pandas as pd

from labels.traces import nvtx_table
from ncu_batch.labels.timing import busy_until, timed_stretch
from ncu_batch.model.details import Timing


def stretch(launches, copies=(), marks=((1, 100, "0|0|"), (1, 150, "1|0|"), (1, 200, "2|0.5|a|b.py:3"))):
    table = pd.DataFrame(launches, columns=["pid", "issued", "start", "duration"])
    nvtx = nvtx_table([(pid, pid, time, time, f"ncu-batch|timed|{text}", "mark") for pid, time, text in marks])
    return timed_stretch(table, pd.DataFrame(copies, columns=["start", "duration"]), nvtx)


def test_busy_time_is_the_union_of_kernels_and_copies_in_the_stretch():
    inside = [(1, 101, 110, 30), (1, 102, 115, 5), (1, 103, 130, 20)]
    outside = [(1, 50, 60, np.nan), (2, 160, 160, 10), (1, 201, 202, 10)]
    timing = stretch(inside + outside, copies=[(20, 10), (145, 10), (190, 50)])
    assert timing == Timing("timed steps", 2, 100e-9, 55e-9, 3, 0.5, "a|b.py:3")


def test_the_stretch_lasts_until_the_gpu_has_finished_its_launches():
    timing = stretch([(1, 190, 250, 50), (1, 210, 300, 50)])
    assert (timing.seconds, timing.busy_seconds, timing.launches) == (200e-9, 50e-9, 1)


def test_the_first_process_with_a_timed_step_is_taken():
    marks = [(3, 10, "0|0|"), (2, 20, "0|0|"), (1, 30, "0|0|"), (1, 80, "1|0|"), (2, 90, "1|0|")]
    assert stretch([(1, 40, 40, 1), (2, 40, 40, 7)], marks=marks).busy_seconds == 7e-9


def test_untraced_steps_take_their_busy_time_from_the_traced_ones_before():
    marks = {0: "traced|2", 100: "timed|0|0|", 140: "timed|1|0|", 180: "timed|2|0|"}
    nvtx = nvtx_table([(1, 1, time, time, f"ncu-batch|{text}", "mark") for time, text in marks.items()])
    launches = pd.DataFrame([(1, 10, 12, 30), (1, 60, 62, 30)], columns=["pid", "issued", "start", "duration"])
    timing = timed_stretch(launches, launches.iloc[:0], nvtx)
    assert timing == Timing("timed steps", 2, 80e-9, 60e-9, 2)


def test_what_is_unknown_gives_no_timing():
    launch = (1, 110, 110, 5)
    assert stretch([(1, 110, 110, np.nan), launch]) is None
    assert stretch([launch], copies=[(120, np.nan)]) is None
    assert stretch([launch], marks=()) is None
    assert stretch([]) is None
    assert stretch([launch], marks=[(1, 100, "1|0|"), (1, 200, "2|0|")]) is None, "its beginning was lost"


def test_busy_time_until_moments_before_inside_between_and_after_the_rows():
    rows = pd.DataFrame([(50, 10), (0, 20), (15, 15), (16, 2)], columns=["start", "duration"])
    moments = np.array([10, 17, 30, 40, 55, 100, 25], np.float64)
    assert busy_until([rows], 10, moments).tolist() == [0, 7, 20, 20, 25, 30, 15]
