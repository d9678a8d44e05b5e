"""Reads a run folder, or a job's, as a result. It needs no GPU and no profiler, and never writes."""

from pathlib import Path

from ncu_batch.runs.loading import StoredRun, open_run
from ncu_batch.runs.ranks import is_job, job_result
from ncu_batch.totals.table import Result

__all__ = ["StoredRun", "is_job", "load", "open_run"]


def load(path: Path | str) -> Result:
    return job_result(path) if is_job(path) else open_run(path).result
