"""Step time, idle, HFU and MFU, and the peaks behind them."""

import numpy as np
import pytest
from made_results import BF16_PEAK, FP32_PEAK, TF32_PEAK, launch, made
from pytest import approx

from ncu_batch.efficiency import peaks_of, utilisation
from ncu_batch.efficiency.usage import timing_advice
from ncu_batch.efficiency.work import FLOP_METRICS, peak_type
from ncu_batch.metrics.chips import chips
from ncu_batch.metrics.formulas import named
from ncu_batch.model.details import Details, Timing
from ncu_batch.model.request import PEAK_TYPES

TIMED = Timing("timed steps", steps=10, seconds=0.1, busy_seconds=0.075, launches=20)
# Each needs 2 ms at its peak.
PRODUCTS = [
    launch(ms=3, bf16=BF16_PEAK * 2e-3, op="aten::mm", analytic_flops=BF16_PEAK * 1e-3),
    launch(ms=5, tf32=TF32_PEAK * 2e-3, op="aten::bmm", analytic_flops=TF32_PEAK * 2e-3),
]


def test_each_type_has_its_own_peak_and_the_window_its_own_steps():
    used = utilisation(made(PRODUCTS * 2, steps=2, timing=TIMED, tokens=1000, samples=4))
    assert (used.step_seconds, used.idle, used.hfu, used.mfu) == approx((0.01, 0.25, 0.4, 0.3))
    assert used.kernel_peak_share == approx(0.5)
    assert (used.peaks, used.peak_source) == ({"bf16": BF16_PEAK, "tf32": TF32_PEAK}, "data sheet")
    assert (used.tokens_per_second, used.samples_per_second) == approx((100_000, 400))
    assert used.flops_per_token == approx((BF16_PEAK + TF32_PEAK) * 2e-6)


@pytest.mark.parametrize(("steps", "step_seconds"), [(None, None), (2, 0.008)])
def test_a_range_is_its_own_stretch(steps, step_seconds):
    unknown = [launch(bf16=np.nan, tf32=np.nan)] * 2
    ranges = {"ranges": {"bf16": BF16_PEAK * 4e-3, "tf32": 0}}
    used = utilisation(made(unknown, table=ranges, steps=steps, timing=Timing("range", None, 0.016, 0.012, 2)))
    assert (used.step_seconds, used.hfu, used.mfu) == (step_seconds, approx(0.25), None)


@pytest.mark.parametrize(
    ("source", "steps", "seconds", "advised"),
    [
        ("timed steps", 10, 0.05, "800"),  # an HFU of 80%
        ("timed steps", 400, 2.0, ""),
        ("timed steps", 10, 0.1, ""),  # 40%
        ("range", 1, 0.005, ""),
    ],
)
def test_a_brief_stretch_at_full_power_gets_advice(source, steps, seconds, advised):
    result = made(PRODUCTS, steps=1, timing=Timing(source, steps, seconds, seconds, 2 * steps))
    assert timing_advice(result, utilisation(result)).rpartition("--timed-steps ")[2] == advised


def test_without_timing_there_is_only_the_share_over_kernel_time():
    used = utilisation(made(PRODUCTS, steps=1))
    assert (used.step_seconds, used.idle, used.hfu, used.mfu) == (None,) * 4
    assert used.kernel_peak_share == approx(0.5)


@pytest.mark.parametrize(
    "case",
    [
        {"launches": [*PRODUCTS, launch(bf16=np.nan)]},
        {"table": {"unlisted": 1}},
        {"scope": "steps 3:4, selected by --kernel gemm"},
        {"environment": {"gpu": "NVIDIA Z9"}},
        {"steps": None},
    ],
)
def test_a_lower_bound_or_a_guess_is_no_figure(case):
    used = utilisation(made(**{"launches": PRODUCTS, "steps": 1, "timing": TIMED} | case))
    assert (used.step_seconds, used.hfu, used.mfu) == (approx(0.01), None, None)


def test_an_unknown_duration_is_not_zero():
    assert utilisation(made([*PRODUCTS, launch(ms=np.nan)])).kernel_peak_share is None


def test_mfu_leaves_out_recomputation():
    used = utilisation(made([*PRODUCTS, PRODUCTS[1] | {"recomputed": "yes"}], steps=1, timing=TIMED))
    assert (used.hfu, used.mfu) == approx((0.6, 0.3))


def test_mfu_is_absent_when_an_operator_without_a_count_did_tensor_work():
    used = utilisation(made([*PRODUCTS, launch(bf16=1, op="my::op")], steps=1, timing=TIMED))
    assert (used.hfu, used.mfu) == (approx(0.4), None)


def test_fp32_products_are_set_against_the_cuda_cores():
    work = FP32_PEAK * 5e-3
    sgemm = [launch("ampere_sgemm", 7, fp32=work, op="aten::mm", analytic_flops=work)]
    used = utilisation(made(sgemm, ("tensor_flops", "cuda_core_flops"), steps=1, timing=TIMED))
    assert (used.hfu, used.mfu) == approx((0.5, 0.5))


def test_two_devices_have_twice_the_peak():
    launches = [each | {"device": device} for each in PRODUCTS for device in (0, 1)]
    assert utilisation(made(launches, steps=1, timing=TIMED)).hfu == approx(0.4)


def test_a_peak_can_be_given_for_just_the_types_that_some_chip_counts():
    formulas = [named(name, chip) for name in (*FLOP_METRICS, "tensor_int_ops") for chip in chips().values()]
    assert set(PEAK_TYPES) == {peak_type(formula.name, term.part) for formula in formulas for term in formula.terms}


def test_a_given_peak_wins():
    used = utilisation(made(PRODUCTS, steps=1, timing=TIMED, peaks={"bf16": BF16_PEAK / 2}))
    assert (used.hfu, used.peak_source) == (approx(0.6), "--peak and data sheet")


@pytest.mark.parametrize(
    ("gpu", "chip", "multiprocessors", "clock", "bf16"),
    [
        ("NVIDIA H800", "gh100", 132, 1830, 989.4e12),
        ("NVIDIA A100-SXM4-80GB MIG 3g.40gb", "ga100", 42, 1410, 312e12 * 42 / 108),
        ("NVIDIA GeForce RTX 4080", "ad102", 76, 2505, 97.5e12),
    ],
)
def test_other_cards_go_by_their_chip_and_clock(gpu, chip, multiprocessors, clock, bf16):
    environment = {"gpu": gpu, "chip": chip, "multiprocessors": multiprocessors, "clock_mhz": clock}
    peaks = peaks_of(Details(environment=environment))
    assert peaks.flops["bf16"] == approx(bf16, rel=0.001)
    assert "clock" in peaks.sources["bf16"] and peaks.bandwidth is None
