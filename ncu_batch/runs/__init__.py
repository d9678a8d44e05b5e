"""A run folder as a result. Needs no GPU and no profiler, and never writes."""

from ncu_batch.runs.loading import StoredRun, load, open_run

__all__ = ["StoredRun", "load", "open_run"]
