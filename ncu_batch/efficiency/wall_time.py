"""The wall time that a result's work may be set against, or why there is none."""

from ncu_batch.efficiency import reasons
from ncu_batch.efficiency.reasons import Figure, Reason
from ncu_batch.efficiency.work import is_selection, is_whole_job, trials
from ncu_batch.model.details import Timing
from ncu_batch.totals.table import Result


def timing_of(result: Result) -> Timing | Reason:
    details = result.details
    if details.block:
        return reasons.BLOCK
    if details.step_facts and details.step_facts.problem:
        return reasons.STEP_PROBLEMS[details.step_facts.problem]
    if details.timing and details.timing.seconds:
        return details.timing
    if is_whole_job(result):
        return reasons.WHOLE_JOB if details.no_counters else reasons.JOB_NOT_TIMED
    if not details.run:
        return reasons.IMPORTED
    return reasons.STEPS_NOT_TIMED if details.steps else reasons.NOT_TIMED


def step_seconds(result: Result) -> Figure:
    timing = timing_of(result)
    if isinstance(timing, Reason):
        return timing
    steps = timing.steps or (result.details.steps if timing.source == "range" else None)
    if not steps:
        return reasons.WHOLE_JOB if is_whole_job(result) else reasons.NO_STEPS
    return timing.seconds / steps


def idle_share(result: Result) -> Figure:
    timing = timing_of(result)
    if isinstance(timing, Reason):
        return timing
    if timing.busy_seconds is None:
        return reasons.WHOLE_JOB if result.details.history else reasons.NO_DURATIONS
    if share_a_device(result):
        return reasons.SHARED_DEVICE
    return max(1 - timing.busy_seconds / timing.seconds, 0.0)


def gpu_seconds(result: Result, size: float) -> Figure:
    """Returns the wall time that the window takes at the program's own speed, times the number of its GPUs.

    `size` is the work of a mean measured step, over that of a mean timed step.
    """
    timing = timing_of(result)
    if isinstance(timing, Reason):
        return timing
    if is_selection(result):
        return reasons.SELECTION
    if timing.source == "range":
        return timing.seconds * devices(result)
    if not (timing.steps and result.details.steps):
        return reasons.NO_STEPS
    if share_a_device(result):
        return reasons.SHARED_DEVICE
    if trials(result).any():
        return reasons.AUTOTUNING
    return timing.seconds / timing.steps * size * result.details.steps * devices(result)


def sizes_vary(result: Result) -> bool:
    return bool(result.details.timing and result.details.timing.measured_busy_seconds)


def relative_size(result: Result) -> float:
    """Returns the GPU's work in a mean measured step, over that in a mean timed step. It is 1 unless sizes vary."""
    timing = result.details.timing
    if not (timing and timing.measured_busy_seconds and timing.busy_seconds and timing.steps):
        return 1.0
    return timing.measured_busy_seconds * timing.steps / timing.busy_seconds


def devices(result: Result) -> int:
    launches = result.table.launches
    return max(int(launches["device"].nunique()), 1) if "device" in launches else 1


def share_a_device(result: Result) -> bool:
    """True if two processes of a timed loop use one device number.

    Each may have its own CUDA_VISIBLE_DEVICES, and so its own GPU. If they do share one, the timed steps show the
    kernels of only one of them.
    """
    launches, timing = result.table.launches, result.details.timing
    if timing is None or timing.source == "range" or not {"process", "device"} <= set(launches):
        return False
    return bool(launches[["process", "device"]].drop_duplicates()["device"].duplicated().any())


def gpus_of_a_process(result: Result) -> int:
    """Returns the most GPUs that any one process uses."""
    launches = result.table.launches.reindex(columns=["process", "device"], fill_value=0).drop_duplicates()
    return int(launches["process"].value_counts().to_numpy().max(initial=1))
