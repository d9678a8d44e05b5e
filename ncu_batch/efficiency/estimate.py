"""Estimates HFU from the cycles in which the tensor cores worked, which is all that samples of a GPU show.

A working cycle does the chip's dense rate for the number type in use, and each type's peak is that rate at one clock
that all types share. So the type need not be known: HFU is the working cycles a second over that clock.
The exception is `mma.sync` on chips that have a faster instruction. Samples cannot tell the two apart, but a run has
each kernel's code.
"""

from dataclasses import replace

from ncu_batch.efficiency import reasons, wall_time
from ncu_batch.efficiency.peaks import peaks_of
from ncu_batch.efficiency.reasons import Figure, Reason
from ncu_batch.efficiency.work import is_selection
from ncu_batch.model.details import Details
from ncu_batch.totals.table import Result

# Dense bf16 operations of one multiprocessor, in a cycle in which its tensor cores work.
_RATES = {"ga100": 2048, "ga102": 1024, "ad102": 1024, "gh100": 4096, "gb100": 8192, "gb110": 8192, "gb202": 1024}
# Some cards are held far below their chip's rate. On these chips the cycles in between are known to count as idle.
_IDLE_WHEN_HELD_BACK = ("ga102", "ad102")
_HELD_BACK = 0.6  # of the chip's rate at the highest clock
# A working cycle of `mma.sync`, as a share of that rate. An H200's did 0.65. None: less, by an unknown factor.
MMA_SYNC_RATES = {"gh100": 2 / 3, "gb100": None, "gb110": None}
_LITTLE = 0.1  # of the time in matrix kernels
_TYPE = "bf16"


def cycles_at_peak(details: Details) -> Figure:
    """Returns in how many cycles of a second the tensor cores work when this GPU runs at its peak."""
    environment = details.environment or {}
    chip, multiprocessors = environment.get("chip", ""), environment.get("multiprocessors")
    if chip not in _RATES or not multiprocessors:
        return _no_scale(details.gpu)
    if not (peak := peaks_of(details).flops.get(_TYPE)):
        return reasons.no_peak([_TYPE], details.gpu)
    per_cycle = _RATES[chip] * multiprocessors
    own_peak = peaks_of(replace(details, peaks={})).flops.get(_TYPE, peak)
    is_held_back = own_peak < _HELD_BACK * per_cycle * (environment.get("clock_mhz") or 0) * 1e6
    if is_held_back and chip not in _IDLE_WHEN_HELD_BACK:
        return _no_scale(details.gpu)
    return float(peak / per_cycle)


def _no_scale(gpu: str) -> Reason:
    unknown = f"it is not known how much the tensor cores of {gpu or 'this GPU'} do in a cycle"
    return Reason("no_peak", f"{unknown}, whatever --peak says")


def mma_sync_rate(details: Details) -> float | None:
    return MMA_SYNC_RATES.get((details.environment or {}).get("chip", ""), 1.0)


def estimated_hfu(result: Result) -> Figure | None:
    """Returns the HFU of the timed steps, from NVML's samples. None if they were not sampled."""
    timing = wall_time.timing_of(result)
    if isinstance(timing, Reason) or not timing.activity:
        return None
    activity = timing.activity
    if is_selection(result):
        return reasons.SELECTION
    if activity.problem == "shared":
        return Reason("shared_device", "another program worked on the GPU, and NVML's samples include its work")
    if activity.cycles_per_second is None:
        return Reason("not_timed", "the timed steps were too short for NVML's samples. Raise --timed-steps")
    if activity.gpus != wall_time.devices(result):
        return Reason("shared_device", "the timed steps worked on other GPUs than the measured ones")
    rate = mma_sync_rate(result.details)
    if rate is None and activity.mma_sync_share > _LITTLE:
        return Reason("no_peak", "the kernels use mma.sync, and it is not known how much that does in a cycle here")
    # All matrix kernels are taken to keep the tensor cores equally busy.
    full_cycles = activity.cycles_per_second * (1 - activity.mma_sync_share * (1 - (rate or 1.0)))
    return reasons.quotient(full_cycles, cycles_at_peak(result.details))
