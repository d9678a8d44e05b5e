"""Utilisation of a loop whose measured, traced and timed steps differ in size."""

import random
from dataclasses import replace

import pytest
from made_loops import MEASURED_STEPS, played
from made_results import BF16_PEAK, H100, launch, made
from pytest import approx

from ncu_batch.efficiency import findings, utilisation
from ncu_batch.efficiency.sizes import with_sampled_busy_time
from ncu_batch.efficiency.usage import advice
from ncu_batch.model.activity import TensorActivity
from ncu_batch.model.formula import Formula, Term
from ncu_batch.report.data import basis_json

OF_PEAK = 0.6  # while in a kernel
KERNELS = 10  # in a step, of `size` ms each
CARD = H100 | {"multiprocessors": 132}
CYCLES_AT_PEAK = BF16_PEAK / (132 * 4096)


def by_stage(measured, traced, timed):
    return lambda step: measured if step < 0 else traced if step < 10 else timed


def longest_first(step):
    return 4 * 0.95**step


def at_random(step):
    return random.Random(step + 100).lognormvariate(1, 0.4)


def loop_of(size_of, host_ms=lambda step: 0, grid_of=None):
    def step(machine, number):
        machine.work(host_ms(number))
        machine.launch(size_of(number), KERNELS, "gemm", grid=(grid_of or size_of)(number))
        machine.wait()

    return step


def result_for(step, size_of, **details):
    flops = [OF_PEAK * BF16_PEAK * size_of(number) / 1e3 for number in MEASURED_STEPS]
    launches = [
        launch(ms=size_of(number), bf16=round(work), op="aten::mm", analytic_flops=work)
        for number, work in zip(MEASURED_STEPS, flops, strict=True)
    ]
    return made(launches * KERNELS, steps=len(MEASURED_STEPS), timing=played(step).timing, **details)


@pytest.mark.parametrize("size_of", [longest_first, at_random, by_stage(4, 2, 2), by_stage(1, 2, 2), by_stage(2, 3, 4)])
def test_a_busy_gpu_has_the_utilisation_of_its_kernels_whatever_the_sizes(size_of):
    used = utilisation(result_for(loop_of(size_of), size_of))
    assert (used.hfu, used.mfu, used.idle) == approx((OF_PEAK, OF_PEAK, 0), abs=0.01)
    assert used.step_seconds == approx(sum(map(size_of, range(10, 30))) * KERNELS / 20e3, rel=0.01)


def test_a_gpu_that_waits_for_the_host_has_the_utilisation_of_the_later_steps():
    size_of = by_stage(4, 2, 2)
    result = result_for(loop_of(size_of, host_ms=lambda step: 80), size_of)
    used = utilisation(result)
    assert (used.hfu, used.idle) == approx((0.2 * OF_PEAK, 0.8), rel=0.01)
    assert "the measured steps have 200% of the timed steps' work" in advice(result, used)[0]


@pytest.mark.parametrize("tokens_of", [by_stage(200, 100, 100), by_stage(100, 200, 120), by_stage(50, 100, 150)])
def test_answers_of_several_lengths_have_the_utilisation_of_one_token(tokens_of):
    def step(machine, number):
        machine.launch(0.02, tokens_of(number), "gemm", host=0.1)

    count = sum(map(tokens_of, MEASURED_STEPS))
    launches = [launch(ms=0.02, bf16=round(OF_PEAK * BF16_PEAK * 2e-5))] * count
    used = utilisation(made(launches, steps=len(MEASURED_STEPS), timing=played(step).timing))
    assert (used.hfu, used.idle) == approx((0.2 * OF_PEAK, 0.8), rel=0.04)


def test_a_slower_host_in_the_timed_steps_is_not_taken_for_larger_sizes():
    size_of = by_stage(2.3, 2, 2)
    used = utilisation(result_for(loop_of(size_of, host_ms=by_stage(0, 0, 80)), size_of))
    assert used.idle == approx(0.8, abs=0.04)


def test_a_lower_clock_is_not_taken_for_larger_sizes():
    size_of = by_stage(2, 2.4, 2.4)
    result = result_for(loop_of(size_of, grid_of=lambda step: 1), size_of)
    used = utilisation(result)
    assert used.hfu == approx(OF_PEAK * 2 / 2.4, rel=0.01)
    assert (result.details.timing.measured_busy_seconds, advice(result, used)) == (None, [])


def test_work_that_varies_within_equal_grids_is_allowed_for():
    def size_of(step):
        return 1 if step < 0 else 2 + step % 2 * 2

    used = utilisation(result_for(loop_of(size_of, grid_of=lambda step: 1), size_of))
    assert used.hfu == approx(OF_PEAK, abs=0.01)


@pytest.mark.parametrize(("measured", "basis"), [(2, "counted"), (4, "estimated")])
def test_shares_are_called_estimates_where_sizes_vary(measured, basis):
    size_of = by_stage(measured, 2, 2)
    result = result_for(loop_of(size_of), size_of)
    assert (basis_json(result)["hfu"], basis_json(result)["totals"]) == (basis, "counted")
    assert any("estimates" in clause for clause in advice(result, utilisation(result))) == (basis == "estimated")


def sampled(result, busy_share, **facts):
    """Returns the result with NVML's samples: the tensor cores worked in this share of their cycles at the peak."""
    timing = replace(result.details.timing, activity=TensorActivity(busy_share * CYCLES_AT_PEAK, 1, **facts))
    return with_sampled_busy_time(replace(result, details=replace(result.details, timing=timing, environment=CARD)))


def test_a_clock_that_falls_in_the_timed_steps_lowers_the_hfu():
    size_of = by_stage(4, 2, 2)
    result = result_for(loop_of(by_stage(4, 2, 2.4)), size_of, tokens=100)
    used = utilisation(sampled(result, OF_PEAK / 1.2))
    assert (used.hfu, used.mfu, used.idle) == approx((OF_PEAK / 1.2, OF_PEAK / 1.2, 0), abs=0.01)
    assert used.flops_per_token == approx(OF_PEAK * BF16_PEAK * 2e-3 * KERNELS / 100, rel=0.01)


def test_a_gpu_that_waits_is_as_busy_as_its_samples_say():
    size_of = by_stage(4, 2, 3)
    result = sampled(result_for(loop_of(size_of, host_ms=lambda step: 70), size_of), 0.3 * OF_PEAK)
    used, timing = utilisation(result), result.details.timing
    assert (used.hfu, used.idle) == approx((0.3 * OF_PEAK, 0.7), rel=0.01)
    assert sum(part.seconds for part in timing.idle) == approx(timing.seconds - timing.busy_seconds)


@pytest.mark.parametrize(
    ("counter", "growth", "work_in_a_cycle"),
    [
        ("op_hmma_src_bf16_dst_fp32_sparsity_off", 1, 2 / 3),
        ("op_hmma_src_bf16_dst_fp32_sparsity_off", 0.5, 4 / 5),
        ("op_hgmma_src_bf16_dst_fp32_sparsity_on", 1, 2),
    ],
)
def test_cycles_are_turned_into_work_by_instruction(counter, growth, work_in_a_cycle):
    size_of, name = by_stage(4, 2, 2), f"sm__ops_path_tensor_{counter}.sum"
    result = result_for(loop_of(size_of), size_of)
    formula = Formula("tensor_flops", "flop", (Term(name, 1, "bf16"),))
    result = replace(result, formulas=(formula,), table=result.table.with_values({name: result.table.column("bf16")}))
    assert utilisation(sampled(result, 0.3, mma_sync_growth=growth)).hfu == approx(0.3 * work_in_a_cycle)


@pytest.mark.parametrize(
    ("size_of", "facts"),
    [
        (by_stage(2, 2, 2), {}),
        (by_stage(4, 2, 2), {"has_integers": True}),
        (by_stage(4, 2, 2), {"problem": "shared"}),
    ],
)
def test_samples_are_not_used_for_equal_steps_or_with_other_work_in_them(size_of, facts):
    assert utilisation(sampled(result_for(loop_of(size_of), size_of), 0.9, **facts)).hfu == approx(OF_PEAK, abs=0.01)


@pytest.mark.parametrize("measured", [1, 2, 4])
@pytest.mark.parametrize(("name", "blocks", "kind"), [("direct_copy_kernel", 999, "copies"), ("sum", 4, "few_blocks")])
def test_a_finding_is_about_a_timed_step(measured, name, blocks, kind):
    def finding(size_of):
        launches = [launch(name, size_of(step), grid=f"{blocks}x1x1") for step in MEASURED_STEPS] * KERNELS
        timing = played(loop_of(size_of)).timing
        (found,) = findings(made(launches, steps=len(MEASURED_STEPS), timing=timing, environment=CARD))
        return found

    found = finding(by_stage(measured, 2, 2))
    assert (found.kind, found.seconds) == (kind, approx(finding(by_stage(2, 2, 2)).seconds, rel=0.01))
    assert "20 ms in 10 launches a step" in found.text


def test_a_given_count_is_that_of_a_mean_step():
    size_of = by_stage(4, 2, 2)
    flops = OF_PEAK * BF16_PEAK * 2e-3 * KERNELS
    used = utilisation(result_for(loop_of(size_of), size_of, model_flops=flops, tokens=100))
    assert used.mfu == approx(OF_PEAK, abs=0.01)
    assert (used.model_flops.over_analytic, used.model_flops.over_counted) == approx((1, 1), rel=0.01)
    assert used.flops_per_token == approx(flops / 100, rel=0.01)
