"""Opens whatever can be compared: a run, a sweep, a saved report, or a profiler's file."""

import os
from pathlib import Path
from typing import Any

from ncu_batch.comparison import NamedRun
from ncu_batch.comparison.groups import Source
from ncu_batch.comparison.saved import read_saved
from ncu_batch.importers import load_files
from ncu_batch.model.errors import COMPLETE, Error
from ncu_batch.runs import open_run
from ncu_batch.sweep import is_sweep, open_sweep
from ncu_batch.totals.table import Result


def open_source(path: str, **reading: Any) -> Source:
    """`reading` has the options of `load_files`."""
    if os.path.isfile(path) and os.access(path, os.R_OK) and (models := read_saved(Path(path))):
        return Source(path, models)
    if not os.path.isdir(path):
        return source_of(load_files([path], **reading))
    if is_sweep(path):
        return Source(path, {model.name: list(model.repeats) for model in open_sweep(path)})
    stored, label = open_run(path), str(Path(path))
    try:
        run = NamedRun(label, stored.result, stored.state, stored.result.failure or "")
    except Error as error:  # one run without a result must not hide the others
        run = NamedRun(label, None, stored.state, str(error))
    return Source(path, {"": [run]})


def source_of(result: Result) -> Source:
    label = result.details.run or result.title
    state = result.details.state or ("complete" if result.exit_code == COMPLETE else "incomplete")
    return Source(label, {"": [NamedRun(label, result, state, result.failure or "")]})
