"""The options for utilisation, from the command line to the stored request."""

import pytest

from ncu_batch.cli import options, parse
from ncu_batch.efficiency.peaks import TYPES
from ncu_batch.model.errors import BadInput


def request(*flags):
    return options.request_of(parse(["run", *flags, "--", "true"]))


def test_they_reach_the_request():
    made = request(
        *[
            "--steps",
            "3:5",
            "--timed-steps",
            "4",
            "--tokens",
            "8",
            "--samples",
            "2",
            "--peak",
            "BF16=989e12",
            "--peak",
            "tf32=4e14",
        ]
    )
    assert (made.timed_steps, made.tokens, made.samples) == (4, 8, 2) and made.peaks == {"bf16": 989e12, "tf32": 4e14}
    assert (request().engine, request("--engine", "ncu").engine) == ("auto", "ncu")
    assert request("--max-starts", "1").max_starts == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--timed-steps 4", "--steps 3:5"),
        ("--steps 3:5 --timed-steps -1", "0 or more"),
        ("--tokens 0", "at least 1"),
        ("--peak bf16=989", "bf16=989e12"),
        ("--peak bf16=nan", "bf16=989e12"),
        ("--peak half=1e15", "no number type"),
    ],
)
def test_a_bad_value_is_refused_with_the_fix(flags, message):
    with pytest.raises(BadInput, match=message):
        request(*flags.split())


def test_peak_takes_every_type_that_has_a_peak():
    assert request(*(f"--peak={kind}=1e14" for kind in TYPES)).peaks == dict.fromkeys(TYPES, 1e14)
