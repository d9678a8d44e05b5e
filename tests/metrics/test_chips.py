import pytest

from ncu_batch.collect.preflight import chip_for
from ncu_batch.metrics.chips import chips
from ncu_batch.metrics.formulas import named, resolve
from ncu_batch.model.errors import BadInput, Error
from ncu_batch.process.gpu import Gpu


def card(name, capability="7.5"):
    return Gpu("0", "GPU-0", name, capability, "580")


@pytest.mark.parametrize(
    ("name", "capability", "chip"),
    [
        ("Xavier", "7.2", "gv11b"),
        ("Tesla T4", "7.5", "tu102"),
        ("NVIDIA GeForce RTX 2060", "7.5", "tu102"),
        ("NVIDIA GeForce GTX 1660 Ti", "7.5", "tu116"),
        ("NVIDIA T1000 8GB", "7.5", "tu116"),
        ("NVIDIA GeForce MX450", "7.5", "tu116"),
    ],
)
def test_a_card_gets_its_chip(name, capability, chip):
    assert chip_for([card(name, capability)]).name == chip


def test_an_unknown_capability_is_refused_with_those_that_are_known():
    with pytest.raises(Error, match=r"capability 8\.8, .* 8\.7, 8\.9"):
        chip_for([card("Some card", "8.8")])


def test_cards_of_one_capability_may_have_different_counters():
    with pytest.raises(BadInput, match="different counters"):
        chip_for([card("Tesla T4"), card("NVIDIA T400")])


def test_a_card_without_tensor_cores_is_pointed_to_the_metric_that_it_has():
    chip = chips()["tu116"]
    offered = {counter.partition(".")[0] for counter in named("cuda_core_flops", chip).counters}
    with pytest.raises(BadInput, match=r"no tensor cores.*-m cuda_core_flops"):
        resolve("tensor_flops", chip, offered)
    assert len(resolve("cuda_core_flops", chip, offered).terms) == 9
