import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_launches import BF16, FLOPS, TF32, TIME, explained, indices, launch, result

from ncu_batch.comparison import difference
from ncu_batch.comparison.pairing import MOST_EDITS, Cause, aligned

STEP = [launch("norm"), launch("gemm", 100, 2), launch("gelu"), launch("gemm", 400, 8)]


def test_equal_runs_have_nothing_to_explain():
    assert explained(STEP * 3, STEP * 3) == ({}, None)


@pytest.mark.parametrize("value, grid", [(7, 1), (100, 3)], ids=["same grid", "same value"])
def test_an_extra_launch_among_many_of_its_kernel_is_named(value, grid):
    same = [launch("gemm", 100)] * 500
    longer = [*same[:217], launch("gemm", value, grid), *same[217:]]
    causes, divergence = explained(same, longer)
    assert causes == {"counts": (value, 0, 1)}
    assert (divergence.cause, indices(divergence), divergence.alike) == (Cause.COUNTS, (None, 217), None)
    causes, divergence = explained(longer, same)
    assert (causes, indices(divergence)) == ({"counts": (-value, 1, 0)}, (217, None))


def test_an_extra_launch_that_equals_its_neighbours_is_said_to_be_any_of_them():
    def program(middle):
        return [launch("fill"), *[launch("gemm", 100)] * middle, launch("sum")]

    causes, divergence = explained(program(5), program(6))
    assert (causes, divergence.alike) == ({"counts": (100, 0, 1)}, (1, 6))


def test_labels_tell_an_extra_launch_from_equal_neighbours():
    same = [launch("gemm", 100, module="dense")] * 9
    _, divergence = explained(same, [*same[:4], launch("gemm", 100, module="expert"), *same[4:]])
    assert (indices(divergence), divergence.alike, divergence.launches[1]["module"]) == ((None, 4), None, "expert")


def test_every_cause_at_once():
    before, after = STEP * 10, STEP * 10
    after[5:6] = [launch("transpose"), launch("better_gemm", 90, 2)]
    after[12] = launch("gemm", 800, 16)
    after[18] = launch("gemm", 101, 2)
    after[22] = launch("gemm", None, 2)
    after.insert(30, launch("gemm", 5000, 4))
    causes, divergence = explained(before, after)
    assert causes == {
        "kernels": (-10, 1, 2),
        "counts": (5000, 0, 1),
        "shapes": (400, 1, 1),
        "values": (1, 1, 1),
        "missing": (-100, 1, 1),
    }
    assert (divergence.cause, indices(divergence)) == (Cause.KERNELS, (5, 5))


def test_a_kernel_in_the_place_of_another_is_a_choice_though_both_runs_have_both():
    common = [launch("x", 1), launch("y", 2), launch("gap")]
    causes, _ = explained([*common, launch("x", 10), *common], [*common, launch("y", 12), *common])
    assert causes == {"kernels": (2, 1, 1)}


def test_changed_values_among_equal_launches_are_no_change_of_count():
    before, after = [launch("gemm", 100)] * 30, [launch("gemm", 100)] * 30
    after[4] = after[11] = launch("gemm", 150)
    after.insert(20, launch("copy"))
    causes, divergence = explained(before, after)
    assert (causes, indices(divergence)) == ({"counts": (0, 0, 1), "values": (100, 2, 2)}, (4, 4))


def test_operand_shapes_tell_shapes_where_a_persistent_kernel_keeps_its_grid():
    causes, _ = explained([launch("nvjet", 8, shapes="[2,2]")], [launch("nvjet", 64, shapes="[4,4]")])
    assert causes == {"shapes": (56, 1, 1)}


def test_processes_and_threads_may_interleave_differently():
    zero, one = ([each | {"process": f"rank {rank}"} for each in STEP] for rank in (0, 1))
    one[1] = one[1] | {"value": 7}
    assert explained(zero + one, [each for pair in zip(one, zero, strict=True) for each in pair]) == ({}, None)
    assert explained(STEP, STEP[::-1]) == ({}, None)


def test_process_ids_of_imported_files_do_not_matter():
    first, second = ([each | {"process": f"pid {pid}"} for each in STEP] for pid in (11, 12))
    assert explained(first, second) == ({}, None)


def test_a_text_export_is_matched_by_function_name():
    mangled = [launch("_Z4gemmIfEvPf", 5, name="void at::gemm<float>(float *)")]
    assert explained(mangled, [launch("gemm", 5)]) == ({}, None)


def test_launches_that_a_cut_off_file_lacks_are_missing_and_not_fewer():
    assert explained(STEP * 2, result(STEP, cut_off=True)) == ({"missing": (-500, 4, 0)}, None)


def test_a_range_is_never_shared_out():
    ranged = result([launch("gemm", 100), launch("waiter", None)], ranges={BF16: 130})
    causes, _ = explained([launch("gemm", 90), launch("waiter", 10)], ranged)
    assert causes == {"values": (10, 1, 1), "range": (20, 1, 1)}


def test_a_summary_is_compared_kernel_by_kernel():
    summary = [launch("gemm", 400, 2, count=4), launch("gemm", 1200, 8, count=3), launch("norm", count=3)]
    assert explained(STEP * 3, summary) == ({"counts": (100, 6, 4)}, None)


def test_time_has_causes_but_does_not_make_runs_part():
    slower = [each | {"duration": 1100} for each in STEP]
    found = difference(result(STEP, (FLOPS, TIME)), result(slower, (FLOPS, TIME)), ["tensor_flops", "time"])
    assert [(share.cause, share.difference) for share in found.splits["time"].causes] == [(Cause.VALUES, 400)]
    assert found.divergence is None


def test_more_edits_than_the_search_follows_still_add_up_and_name_the_first():
    steps = 4 * MOST_EDITS
    causes, divergence = explained(STEP * steps, [*STEP, launch("gemm", 3, 2)] * steps)
    assert (causes, indices(divergence)) == ({"counts": (3 * steps, 0, steps)}, (None, 4))


def test_two_extra_launches_in_a_million():
    values = np.random.default_rng(0).integers(1, 4, 1_000_000)
    longer = np.insert(values, [300_000, 700_000], [50, 60])

    def run(values):
        kernel = pd.Categorical.from_codes(np.zeros(len(values), int), ["gemm"])
        return result(pd.DataFrame({"kernel": kernel, "name": kernel, "duration": 1, "value": values}))

    causes, divergence = explained(run(values), run(longer))
    assert (causes, indices(divergence)) == ({"counts": (110, 0, 2)}, (None, 300_000))


@st.composite
def results(draw):
    # The large ones add up to more than a float holds.
    values = st.sampled_from([None, 0, 1, 1, 2, 2**52 + 1, 2**60])
    counts = draw(st.sampled_from([[1], [1], [0, 1], [1, 2, 5]]))
    one = st.builds(
        launch,
        st.sampled_from("abc"),
        values,
        st.integers(1, 2),
        tf32=st.sampled_from([0, 3]),
        count=st.sampled_from(counts),
        process=st.sampled_from(["rank 0", "rank 0", "rank 1"]),
    )
    ranges = draw(st.dictionaries(st.sampled_from([BF16, TF32]), st.sampled_from([0, 77, 2**62 + 1])))
    launches = draw(st.lists(one, max_size=12))
    return result(launches, ranges=ranges, unlisted=draw(st.sampled_from([0, 0, 3])), cut_off=draw(st.booleans()))


@settings(max_examples=300, derandomize=True, deadline=None)
@given(results(), results())
def test_causes_add_up_exactly(a, b):
    before, after = a.totals["tensor_flops"].value, b.totals["tensor_flops"].value
    split = difference(a, b, ["tensor_flops"]).splits.get("tensor_flops")
    if before is None or after is None:
        assert split is None
        return
    assert all(type(share.difference) is int for share in split.causes)
    assert sum(share.difference for share in split.causes) == split.difference == after - before
    if a.totals["tensor_flops"].complete and b.totals["tensor_flops"].complete:
        assert Cause.MISSING not in [share.cause for share in split.causes]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(*[st.lists(st.integers(0, 2), max_size=14)] * 2)
def test_matches_need_the_fewest_edits(a, b):
    row = list(range(len(b) + 1))
    for i, item in enumerate(a, 1):
        above, row = row, [i]
        for j, other in enumerate(b):
            row.append(min(above[j] + (item != other), above[j + 1] + 1, row[j] + 1))
    a, b = np.array(a, dtype=np.int64), np.array(b, dtype=np.int64)
    found = aligned(a, b)
    gaps = [np.diff([-1, *places, len(side)]) - 1 for places, side in ((found[0], a), (found[1], b))]
    assert found and (a[found[0]] == b[found[1]]).all() and np.min(gaps) >= 0
    assert np.maximum(*gaps).sum() == row[-1]
