"""What samples of a whole GPU say about the timed steps. Figures that come from it are estimates."""

from dataclasses import dataclass
from typing import Literal

# Why the samples give no estimate.
# brief:  the timed steps were too short for the rate at which the driver refreshes its samples
# shared: another program worked on the GPU, and samples cannot tell its work from ours
ActivityProblem = Literal["brief", "shared"]


@dataclass(frozen=True)
class TensorActivity:
    cycles_per_second: float | None  # in which a multiprocessor's tensor cores worked: the mean over the GPUs
    gpus: int  # of the program, that worked during the timed steps
    problem: ActivityProblem | None = None
    mma_sync_share: float = 0.0  # of the time in matrix kernels: that in kernels with only the older instructions
    mma_sync_growth: float = 1.0  # those kernels' share of all kernel time after the window, over that in the window
    has_integers: bool = False  # some kernel multiplies integers, which takes cycles and does no FLOPs


@dataclass(frozen=True)
class ActivitySample:
    """One GPU since its previous sample, as `live.recording` writes it while a program runs."""

    gpu: str  # its UUID, as nvidia-smi has it
    time: float  # of the end, in seconds of the monotonic clock
    seconds: float
    tensor_cycles: float  # in which a mean multiprocessor's tensor cores worked
    busy_seconds: float
    processes: int  # that ran kernels in the last second
