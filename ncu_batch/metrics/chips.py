"""What differs by chip, read from chips.json. One chip stands for all that have the same counters."""

import json
import re
from dataclasses import dataclass, field
from functools import cache
from importlib import resources


@dataclass(frozen=True)
class Chip:
    name: str
    family: str
    capabilities: list[str]
    # Endings of `sm__ops_path_tensor_*` counters that cover all tensor work and do not overlap.
    floating: list[str]
    integer: list[str]
    # A counter that takes several passes, and the single-pass counters that add up to it.
    split: dict[str, list[str]] = field(default_factory=dict)
    # Only where every HMMA instruction does the same work.
    flops_per_hmma: int | None = None
    packed_fp32: bool = False
    # A pattern for the names of its cards, where another chip has the same compute capability.
    cards: str = ""


@cache
def chips() -> dict[str, Chip]:
    data = json.loads(resources.files("ncu_batch.metrics").joinpath("chips.json").read_text("utf-8"))
    return {name: Chip(name, **fields) for name, fields in data.items()}


def chip_of(capability: str, card: str = "") -> Chip | None:
    """Return the chip for a compute capability such as `9.0`, and the card's name where that is known."""
    fitting = [chip for chip in chips().values() if capability in chip.capabilities and re.search(chip.cards, card)]
    return max(fitting, key=lambda chip: bool(chip.cards), default=None)
