from dataclasses import replace

import pytest
from made_launches import DRAM, FLOPS, TIME, launch, result

from ncu_batch.comparison import NamedRun, compare, exit_code
from ncu_batch.model.formula import DURATION, Formula, Term
from ncu_batch.report.comparison.text import comparison_text


def judged(*results, **options):
    comparison = compare("", [NamedRun(f"run{i}", each) for i, each in enumerate(results)], **options)
    return comparison.verdict, exit_code([comparison])


def flops(*values, **options):
    return result([launch("gemm", value) for value in values], **options)


def time(duration):
    return result([launch("gemm", duration=duration)], (TIME,))


def test_counts_are_held_to_the_last_digit_whatever_the_tolerance():
    assert judged(flops(2**60, 1), flops(2**60, 1), flops(2**60, 1)) == ("identical", 0)
    assert judged(flops(2**60, 1), flops(2**60, 2), tolerance=0.5) == ("different", 1)


def test_time_is_held_to_the_tolerance():
    assert judged(time(1000), time(1000)) == ("identical", 0)
    assert judged(time(1000), time(1050)) == ("within_tolerance", 0)
    assert judged(time(1000), time(1020), time(1051)) == ("different", 1)
    assert judged(time(1000), time(1001), tolerance=0) == ("different", 1)
    assert judged(time(0), time(1)) == ("different", 1)


@pytest.mark.parametrize(
    "partial",
    [
        flops(5, None),
        flops(5, unlisted=1),
        flops(5, cut_off=True),
        flops(5, formulas=(replace(FLOPS, uncollected=("fp8",)),)),
        flops(5, failure="--verify failed"),
        None,
    ],
)
def test_an_incomplete_total_never_agrees(partial):
    assert judged(flops(5), partial) == judged(partial, partial) == ("incomplete", 3)


def test_a_lower_bound_proves_a_difference_only_from_above():
    assert judged(flops(5, 5), flops(11, None)) == ("different", 1)
    assert judged(flops(5, 5), flops(9, None)) == ("incomplete", 3)


def test_rounded_totals_are_never_identical():
    assert judged(flops(5000), flops(5000, details={"rounded": ["tensor_flops"]})) == ("within_tolerance", 0)


def test_a_metric_that_does_not_add_up_is_compared_by_its_mean():
    rate = (Formula("rate", "%", (Term(DURATION),), additive=False),)
    one, two = result([launch("a", duration=50)], rate), result([launch("a", duration=51)] * 2, rate)
    assert judged(one, two) == ("within_tolerance", 0)


def test_a_metric_that_was_asked_for_must_be_in_all():
    both = result([launch("gemm", 5, dram=1)], (FLOPS, DRAM))
    assert judged(both, flops(5)) == ("identical", 0)
    assert judged(both, flops(5), only=["dram_bytes"]) == ("incomplete", 3)


def test_the_text_names_changes_and_marks_lower_bounds():
    def run(values, driver, torch):
        environment = {"gpu": "H100", "driver": driver, "commit": "abc", "software": {"torch": torch}}
        return NamedRun(driver, flops(*values, details={"environment": environment}))

    text = comparison_text([compare("", [run([5, 5], "550", "2.4"), run([5, None], "560", "2.5")])], 0.05)
    assert "Changed driver: 550 -> 560\n  Changed torch: 2.4 -> 2.5\n" in text
    assert "H100" not in text and "abc" not in text
    assert "B  at least 5 flop" in text and "-5 flop in what was measured" in text and "5 -> ?" in text


def test_among_repeats_the_baseline_is_a_complete_one():
    comparison = compare("", [NamedRun("", each) for each in (flops(1, None), flops(1, 2), flops(1, 3))])
    assert (comparison.baseline, comparison.differences[2].splits["tensor_flops"].difference) == (1, 1)
