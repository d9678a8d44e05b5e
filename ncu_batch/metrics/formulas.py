"""Our named metrics, and ncu's own, as formulas."""

import difflib
from collections.abc import Collection

from ncu_batch.metrics.chips import Chip
from ncu_batch.metrics.counters import HMMA, TENSOR_OPS, is_additive, tensor_path, unit_of
from ncu_batch.model.errors import BadInput
from ncu_batch.model.formula import DURATION, Formula, Term

NAMED = {
    "tensor_flops": "floating-point operations on tensor cores, padding included, split by type",
    "tensor_int_ops": "integer operations on tensor cores, split by type",
    "cuda_core_flops": "floating-point operations outside tensor cores: add + mul + 2 x fma, split by type",
    "dram_bytes": "bytes read from and written to device memory",
    "l2_bytes": "bytes requested of the L2 cache",
    "time": "the launches' own durations on the GPU",
}
HMMA_NOTE = f"{HMMA} counts instructions, not FLOPs, and no fixed factor converts them after Volta: use tensor_flops."
# ncu computes these itself and --query-metrics leaves them out.
_UNLISTED = ("launch__", "device__", "sass__", "profiler__")


def named(name: str, chip: Chip) -> Formula:
    """Return the formula of one of `NAMED` on this chip."""
    if name == "tensor_flops":
        return Formula(name, "flop", _tensor_terms(chip, chip.floating))
    if name == "tensor_int_ops":
        return Formula(name, "op", _tensor_terms(chip, chip.integer))
    if name == "cuda_core_flops":
        return Formula(name, "flop", _cuda_core_terms(chip))
    unit, counter = {
        "dram_bytes": ("byte", "dram__bytes.sum"),
        "l2_bytes": ("byte", "lts__t_bytes.sum"),
        "time": ("ns", DURATION),
    }[name]
    return Formula(name, unit, (Term(counter),))


def plain(counter: str, unit: str | None = None) -> Formula:
    """Return the formula of one of ncu's own metrics."""
    return Formula(counter, unit_of(counter) if unit is None else unit, (Term(counter),), is_additive(counter))


def number_type(counter: str) -> str:
    """Return the source type of a tensor counter, such as `bf16`, or `fp4_fp6` where the chip counts two together."""
    path = tensor_path(counter)
    assert path is not None
    # Turing's counter is named for types that Turing cannot compute.
    return "fp16" if "fp16" in path.sources else "_".join(sorted(path.sources))


def _tensor_terms(chip: Chip, endings: list[str]) -> tuple[Term, ...]:
    counters = [f"{TENSOR_OPS}{leaf}.sum" for ending in endings for leaf in chip.split.get(ending, [ending])]
    return tuple(Term(counter, 1, number_type(counter)) for counter in counters)


def _cuda_core_terms(chip: Chip) -> tuple[Term, ...]:
    # Half instructions, and Blackwell's `2` forms, work on two values at once.
    forms = [("h", "", 2, "fp16"), ("f", "", 1, "fp32"), *[("f", "2", 2, "fp32")] * chip.packed_fp32]
    return tuple(
        Term(f"smsp__sass_thread_inst_executed_op_{letter}{operation}{ending}_pred_on.sum", width * flops, part)
        for letter, ending, width, part in [*forms, ("d", "", 1, "fp64")]
        for operation, flops in (("add", 1), ("mul", 1), ("fma", 2))
    )


def resolve(name: str, chip: Chip, offered: Collection[str]) -> Formula:
    """Return the formula for a metric, given the base names that this ncu offers for this chip."""
    if name not in NAMED:
        return _resolve_plain(name, chip, offered)
    formula = named(name, chip)
    if not formula.terms and not chip.floating:
        raise BadInput(f"This GPU has no tensor cores, so it has no {name}. Count its work with -m cuda_core_flops.")
    if not formula.terms:
        raise BadInput(f"{chip.family} has no {NAMED[name].partition(',')[0]}. Leave out -m {name}.")
    lacking = [c for c in formula.counters if c != DURATION and c.partition(".")[0] not in offered]
    if lacking and name == "tensor_flops" and chip.flops_per_hmma:
        return Formula(name, "flop", (Term(HMMA, chip.flops_per_hmma, "fp16"),))
    if lacking:
        advice = " Instruction counts cannot stand in for it: install Nsight Compute 2023.2.2 or later."
        raise BadInput(
            f"{name} needs {lacking[0]}, which this ncu does not offer on {chip.name}."
            + (advice if name.startswith("tensor") else " `ncu --query-metrics` lists what it offers.")
        )
    if name.startswith("tensor") and (unknown := uncovered(chip, offered)):
        raise BadInput(
            f"This ncu counts tensor work under {unknown[0]}, which ncu-batch does not know on {chip.name}, so "
            f"{name} could come out too low. Ask for the counters by name with -m, or use an older ncu with --ncu."
        )
    return formula


def uncovered(chip: Chip, offered: Collection[str]) -> list[str]:
    """Return the offered tensor counters whose work the chip's formulas would leave out."""
    ours = tuple(f"{TENSOR_OPS}{ending}" for ending in chip.floating + chip.integer)
    children = tuple(f"{base}_{word}" for base in ours for word in ("dst", "sparsity", "realtime"))
    sources = (base for base in offered if base.startswith(f"{TENSOR_OPS}src_"))
    return sorted(base for base in sources if base not in ours and not base.startswith(children))


def _resolve_plain(name: str, chip: Chip, offered: Collection[str]) -> Formula:
    base, dot, _ = name.partition(".")
    if name.startswith(_UNLISTED) and name.isidentifier():
        return plain(name)
    if base in offered and dot:
        return plain(name)
    if base in offered:
        raise BadInput(f"{name} needs a suffix. For a total, use -m {name}.sum")
    near = difflib.get_close_matches(base, [*NAMED, *offered], n=3, cutoff=0.6)
    hint = f" Did you mean {' or '.join(n if n in NAMED else n + '.sum' for n in near)}?" if near else ""
    raise BadInput(
        f"There is no metric {name!r} on {chip.name}.{hint} "
        f"`ncu-batch metrics` lists ours, and `ncu --query-metrics --chip {chip.name}` lists ncu's."
    )
