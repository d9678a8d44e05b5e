"""Looks into a test's run without starting another command."""

import math

from ncu_batch.runs import load, open_run


def values(machine, metric="tensor_flops"):
    """Each launch's value, or None where it has none of its own."""
    result = load(machine.folder / "run")
    return [None if math.isnan(value) else value for value in result.table.per_launch(result.formula(metric))]


def attempts(machine):
    return open_run(machine.folder / "run").attempts


def engines(machine):
    return list(dict.fromkeys(attempt.plan.engine for attempt in attempts(machine)))


def ranges(machine):
    """The counters of each range that the stand-in has opened."""
    log = machine.folder / "ranges.log"
    return [line.split() for line in log.read_text().splitlines()] if log.exists() else []
