"""Runs and files as the plain data that comparisons and reports take."""

from collections.abc import Callable
from pathlib import Path

from ncu_batch.comparison import Member
from ncu_batch.model.errors import COMPLETE, Error
from ncu_batch.runs import open_run
from ncu_batch.totals.table import Result


def run_member(path: Path) -> Member:
    run = open_run(path)
    try:
        return Member(str(path), run.result, run.state, run.failure or "")
    except Error as error:  # one run without a result must not hide the others
        return Member(str(path), None, run.state, str(error))


def file_member(path: str, load: Callable[[list[str]], Result]) -> Member:
    result = load([path])
    return Member(result.title, result, "complete" if result.exit_code == COMPLETE else "incomplete")
