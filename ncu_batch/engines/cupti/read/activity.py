"""Finds the tensor cores' activity during the timed steps, in the samples that NVML gave of whole GPUs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd

from ncu_batch.engines.cupti.read.opcodes import read_opcodes
from ncu_batch.engines.cupti.read.records import ProcessRecords
from ncu_batch.engines.cupti.read.storage import code_folder
from ncu_batch.engines.torch_steps import InjectedFacts, measured_windows
from ncu_batch.metrics.opcodes import is_matrix, source_types
from ncu_batch.model.activity import ActivitySample, TensorActivity
from ncu_batch.model.launch import Floats, Inventory
from ncu_batch.model.trace import Trace

Stretch = tuple[float, float]  # its beginning and end, in seconds of the monotonic clock

_MMA_SYNC = {"HMMA", "IMMA", "QMMA"}  # not DMMA, since fp64 has no newer instruction
_LAG = 0.25  # seconds by which a sample may be behind the GPU. An H200's were up to 0.15 s behind
_FEWEST_SECONDS = 0.75
_SEAM = 0.01  # seconds between two stretches that still count as one
_BEFORE_SECONDS = 1.0  # before the program starts CUDA, in which the tensor cores must rest
_RESTING = 1e6  # cycles a second, which is under 0.1% of any clock


def activity_file(records: Path) -> Path:
    return records / "activity.jsonl"


def told_stretches(told: InjectedFacts, inventory: Inventory) -> list[Stretch]:
    """Returns the stretches of the PyTorch loop's report from which the inventory has its timing."""
    timing = inventory.facts.timing
    for pid, window in measured_windows(told).items():
        reports = [each for each in told.get("timed", {}).get(pid, ()) if each["window"] == window["window"]]
        if timing and reports and reports[-1]["steps"] == timing.steps:
            return [(begin, end) for begin, end in reports[-1].get("stretches", ())]
    return []


def with_activity(
    inventory: Inventory, trace: Trace, stretches: Sequence[Stretch], processes: Sequence[ProcessRecords]
) -> Inventory:
    """Returns the inventory with the activity in its timed steps, if the GPUs of these processes were sampled."""
    timing = inventory.facts.timing
    if not (timing and timing.steps):
        return inventory
    users = Counter(uuid for each in processes for uuid in {card.get("uuid", "") for card in each.events["card"]})
    records = processes[0].folder.parent
    samples = _read_samples(activity_file(records))
    began = min(process.began for process in processes) / 1e9
    activity = activity_in(samples, stretches, timing.seconds / timing.steps, users, began)
    if activity:
        later = trace.launches[trace.launches["issued"] > inventory.launches["issued"].max()]
        activity = with_instructions(activity, inventory.launches, later, read_opcodes(code_folder(records)))
    return replace(inventory, facts=replace(inventory.facts, timing=replace(timing, activity=activity)))


def with_instructions(
    activity: TensorActivity, window: pd.DataFrame, later: pd.DataFrame, opcodes: Mapping[str, Sequence[str]]
) -> TensorActivity:
    """Returns the activity with what the kernels' code says of it. `later` has the launches after the window."""
    seconds, later_seconds = (each.groupby("code", observed=True)["duration"].sum() for each in (window, later))
    used = {codes: _matrix_opcodes(str(codes), opcodes) for codes in seconds.index}
    matrix = [codes for codes, own in used.items() if own]
    older = [codes for codes in matrix if {opcode.partition(".")[0] for opcode in used[codes]} <= _MMA_SYNC]
    has_integers = any(kind.startswith("int") for own in used.values() for kind in source_types(own))
    activity = replace(activity, has_integers=has_integers)
    if not (in_window := seconds[older].sum()):
        return activity
    growth = 1.0
    if later_seconds.sum():
        growth = (later_seconds.reindex(older).sum() / later_seconds.sum()) / (in_window / seconds.sum())
    return replace(activity, mma_sync_share=float(in_window / seconds[matrix].sum()), mma_sync_growth=float(growth))


def _matrix_opcodes(codes: str, opcodes: Mapping[str, Sequence[str]]) -> list[str]:
    return [opcode for code in codes.split("+") for opcode in opcodes.get(code, ()) if is_matrix(opcode)]


def _read_samples(path: Path) -> dict[str, list[ActivitySample]]:
    """Returns them by UUID, written as the library writes it."""
    samples: dict[str, list[ActivitySample]] = {}
    with suppress(OSError, msgspec.DecodeError):  # a kill may have cut the last line
        for line in path.read_bytes().splitlines():
            sample = msgspec.json.decode(line, type=ActivitySample)
            samples.setdefault(sample.gpu.removeprefix("GPU-").replace("-", ""), []).append(sample)
    return samples


def activity_in(
    samples: Mapping[str, Sequence[ActivitySample]],
    stretches: Sequence[Stretch],
    step: float,
    users: Mapping[str, int],
    began: float,
) -> TensorActivity | None:
    """Returns the activity in the stretches, whose steps take `step` seconds. None if a GPU's samples are lacking.

    `users` has the number of the program's processes on each of its GPUs. The first of them started CUDA at `began`.
    """
    if not (stretches and users and users.keys() <= samples.keys()):
        return None
    windows = _windows(stretches, step, min(samples[gpu][-1].time for gpu in users))
    seconds = sum(end - begin for begin, end in windows)
    if seconds < _FEWEST_SECONDS:
        return TensorActivity(None, len(users), "brief")
    rates = []
    for gpu, count in users.items():
        own = samples[gpu]
        shares = _shares_inside(own, windows)
        covered = float(shares @ [each.seconds for each in own])
        if covered < 0.9 * seconds:
            return None
        has_stranger = any(each.processes > count for each, share in zip(own, shares, strict=True) if share)
        if has_stranger or _worked_before(own, began):
            return TensorActivity(None, len(users), "shared")
        if shares @ [each.busy_seconds for each in own]:  # else the program only touched this GPU
            rates.append(float(shares @ [each.tensor_cycles for each in own]) / covered)
    return TensorActivity(sum(rates) / len(rates), len(rates)) if rates else None


def _windows(stretches: Sequence[Stretch], step: float, last_sample: float) -> list[Stretch]:
    """Returns the times whose samples show only timed steps.

    Each lasts a whole number of steps, so that it holds each part of a step equally often, wherever it begins.
    """
    joined: list[Stretch] = []
    for begin, end in sorted(stretches):
        if joined and begin - joined[-1][1] < _SEAM:
            begin = joined.pop()[0]
        joined.append((begin, end))
    windows = []
    for begin, end in joined:
        end = min(end, last_sample)
        if (steps := (end - begin - _LAG) // step) > 0:
            windows.append((end - steps * step, end))
    return windows


def _shares_inside(samples: Sequence[ActivitySample], windows: Sequence[Stretch]) -> Floats:
    """Returns how much of each sample lies inside the windows."""
    ends, seconds = np.array([(each.time, each.seconds) for each in samples]).T
    overlaps = ((np.minimum(ends, end) - np.maximum(ends - seconds, begin)).clip(0) for begin, end in windows)
    shares: Floats = sum(overlaps) / seconds
    return shares


def _worked_before(samples: Sequence[ActivitySample], began: float) -> bool:
    """In a container, NVML may not list the processes of others. Their work still shows before ours begins.

    The first sample is left out, since it may show the end of our own previous start.
    """
    return any(
        each.tensor_cycles > _RESTING * each.seconds for each in samples[1:] if 0 < began - each.time < _BEFORE_SECONDS
    )
