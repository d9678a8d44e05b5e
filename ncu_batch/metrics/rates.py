"""Recovers counts from rates. ncu's `--set full` and roofline sections give arithmetic only per cycle or per second."""

import re
from collections.abc import Collection, Mapping

import numpy as np

from ncu_batch.metrics.counters import NCU_DURATION
from ncu_batch.model.launch import Floats

_ARITHMETIC = r"sass_thread_inst_executed_op_[dfh](?:add|mul|fma)2?_pred_on"
_RATE = re.compile(rf"((?:sm|smsp)__(?:{_ARITHMETIC}|ops_path_tensor_\w+))\.sum\.per_(cycle_elapsed|second)")
# A multiple of the rate per cycle. Its twin that begins with `derived__sm__` is the chip's peak, and no work.
_MULTIPLE = re.compile(rf"derived__(smsp__{_ARITHMETIC})_x([24])")
# A rate is per average cycle of its own unit, so the best comes first. The others differ by far less than 1%.
_CYCLES = [f"{unit}__cycles_elapsed.{rollup}" for rollup in ("avg", "max") for unit in ("smsp", "sm", "gpc")]
_CLOCKS = [f"{unit}__cycles_elapsed.avg.per_second" for unit in ("smsp", "sm", "gpc")]


def is_rate_input(metric: str) -> bool:
    """True if `counts_from_rates` can use this metric."""
    return metric in _CYCLES or metric in _CLOCKS or bool(_RATE.fullmatch(metric) or _MULTIPLE.fullmatch(metric))


def counts_from_rates(values: Mapping[str, Floats], rounded: Collection[str]) -> dict[str, Floats]:
    """Returns the `.sum` of each counter that these metrics give only as a rate. `rounded` ones have few digits."""
    if not any(map(is_rate_input, values)):
        return {}
    unknown = np.full(len(next(iter(values.values()))), np.nan)
    seconds = values.get(NCU_DURATION, unknown) / 1e9
    by_clock = {clock: values[clock] * seconds for clock in _CLOCKS if clock in values}
    exact = [cycles for clock, cycles in by_clock.items() if clock not in rounded and NCU_DURATION not in rounded]
    counted = [values.get(name, unknown) for name in _CYCLES]
    cycles = _first_known([*counted[:2], *exact, *counted[2:], *by_clock.values()])
    choices: dict[str, list[Floats]] = {}
    # A multiple is printed with the same two decimals as its rate, so it is the more exact.
    for metric in sorted(values):
        if multiple := _MULTIPLE.fullmatch(metric):
            choices.setdefault(f"{multiple[1]}.sum", []).append(values[metric] / int(multiple[2]) * cycles)
        elif rate := _RATE.fullmatch(metric):
            span = seconds if rate[2] == "second" else cycles
            choices.setdefault(f"{rate[1]}.sum", []).append(values[metric] * span)
    counts = {counter: np.round(_first_known(columns)) for counter, columns in choices.items()}
    collected = {name.partition("__")[2] for name, column in values.items() if not np.isnan(column).all()}
    return {c: n for c, n in counts.items() if c.partition("__")[2] not in collected and not np.isnan(n).all()}


def _first_known(columns: list[Floats]) -> Floats:
    best = columns[0]
    for column in columns[1:]:
        best = np.where(np.isnan(best), column, best)
    return best
