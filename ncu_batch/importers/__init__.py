"""Loads profiler output that was made without ncu-batch into the same result that a run gives."""

from ncu_batch.importers.results import load_files, load_kernels

__all__ = ["load_files", "load_kernels"]
