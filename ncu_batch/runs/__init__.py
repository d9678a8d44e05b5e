"""Reads a run folder as a result. It needs no GPU and no profiler, and never writes."""

from ncu_batch.runs.loading import StoredRun, load, open_run

__all__ = ["StoredRun", "load", "open_run"]
