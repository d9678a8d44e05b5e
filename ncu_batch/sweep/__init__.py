"""Many runs in one folder. Reading a sweep works on any system. Measuring one (`runner`) needs Linux."""

from ncu_batch.sweep.folder import is_sweep
from ncu_batch.sweep.loading import open_sweep

__all__ = ["is_sweep", "open_sweep"]
