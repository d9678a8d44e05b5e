"""Named metrics from counters that overlap, or leave gaps."""

import pytest

from ncu_batch.metrics.chips import chips
from ncu_batch.metrics.counters import HMMA, TENSOR_OPS
from ncu_batch.metrics.derived import derive
from ncu_batch.metrics.formulas import named


def derived(name, counters, chip):
    return next((formula for formula in derive(counters, chips().get(chip)) if formula.name == name), None)


def tensor(*endings):
    return [f"{TENSOR_OPS}{ending}.sum" for ending in endings]


@pytest.mark.parametrize("chip", chips())
@pytest.mark.parametrize("name", ["tensor_flops", "tensor_int_ops", "cuda_core_flops", "dram_bytes", "l2_bytes"])
def test_the_counters_of_a_run_give_the_formula_of_a_run(name, chip):
    run = named(name, chips()[chip])
    found = derived(name, run.counters, chip)
    assert ((set(found.terms), found.uncollected) if found else (set(), ())) == (set(run.terms), ())


@pytest.mark.parametrize("chip", ["gh100", None])
def test_a_parent_stands_for_its_children_leaves_and_twins(chip):
    counters = tensor("src_fp16_dst_fp32", "op_hgmma_src_fp16", "src_fp16_sparsity_on", "src_fp16", "src_fp16_realtime")
    counters.append("smsp__ops_path_tensor_src_fp16.sum")
    assert derived("tensor_flops", counters, chip).counters == tuple(tensor("src_fp16"))


@pytest.mark.parametrize(
    ("endings", "chip", "whole"),
    [
        (["op_hmma_src_bf16_dst_fp32"], "gh100", False),
        (["op_hmma_src_bf16_dst_fp32"], "gb202", True),
        (["op_hmma_src_bf16_dst_fp32"], None, False),
        (["op_hmma_src_bf16_dst_fp32", "op_utchmma_src_bf16_dst_fp32"], "gb100", True),
        (["src_bf16_dst_fp32_sparsity_off"], "ga100", False),
        (["src_bf16_dst_fp32_sparsity_off", "src_bf16_dst_fp32_sparsity_on"], "ga100", True),
    ],
)
def test_children_cover_a_type_only_when_all_are_there(endings, chip, whole):
    formula = derived("tensor_flops", tensor(*endings), chip)
    assert set(formula.counters) == set(tensor(*endings))
    assert [part for part in formula.uncollected if "bf16" in part] == ["part of bf16"] * (not whole)


def test_hmma_is_flops_on_volta_alone():
    assert [chip for chip in [*chips(), None] if derived("tensor_flops", [HMMA], chip)] == ["gv100"]


def test_cuda_core_flops_say_what_they_lack():
    counters = [f"sm__sass_thread_inst_executed_op_{op}_pred_on.sum" for op in ("fadd", "fmul", "ffma", "hfma")]
    formula = derived("cuda_core_flops", counters, None)
    assert [term.factor for term in formula.terms] == [4, 1, 1, 2]
    assert formula.uncollected == ("part of fp16", "fp64")


def test_traffic():
    reads = "dram__bytes_read.sum"
    assert derived("dram_bytes", [reads, "dram__bytes.sum"], None).counters == ("dram__bytes.sum",)
    assert derived("dram_bytes", [reads], None).uncollected == ("writes",)
    assert derived("l2_bytes", ["lts__t_sectors.sum"], None).terms[0].factor == 32
