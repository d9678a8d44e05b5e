"""One sitting at a sweep: take its folder, find what is left, and hand that to the workers or to Slurm."""

import math
import os
import shlex
import signal
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ncu_batch.collect import preflight
from ncu_batch.model.errors import BadInput, Error
from ncu_batch.model.request import Request
from ncu_batch.model.words import counted
from ncu_batch.process.signals import interruptions
from ncu_batch.runs import open_run
from ncu_batch.store.fingerprints import fingerprints
from ncu_batch.store.folder import RESULTS, RunFolder, fresh_path
from ncu_batch.store.lock import writing
from ncu_batch.sweep import config, local, slurm
from ncu_batch.sweep.definition import MOST_RUNS, Case, Sweep, Variables, key_of
from ncu_batch.sweep.entries import entries_of, state_of
from ncu_batch.sweep.folder import Damaged, SweepFolder
from ncu_batch.sweep.progress import Board
from ncu_batch.sweep.schedule import Turn
from ncu_batch.sweep.words import resuming


@dataclass(frozen=True)
class Options:
    """What holds for this sitting only."""

    budget: float | None = None  # in place of the file's
    gpus: tuple[str, ...] = ()
    slurm: bool = False
    quiet: bool = False
    began: float = field(default_factory=time.monotonic)


def folder_for(sweep: Sweep, output: Path | None) -> Path:
    """The same file gets the same folder, which is how running it again does only what is left."""
    folder = SweepFolder(output or RESULTS / f"{Path(sweep.source or '').stem}-sweep")
    if not (folder.exists or folder.is_unused):
        raise BadInput(f"{folder.path} is already in use, and not by a sweep. Choose another folder with -o.")
    with suppress(Damaged):
        if folder.exists and (owner := folder.read().source) != sweep.source and not (output and owner):
            raise BadInput(
                f"{folder.path} belongs to {owner or 'a repeated run'}. Choose another folder with -o"
                + (f", or if this is the same sweep, name that one: -o {folder.path}" if owner else ".")
            )
    return folder.path


def repeat(request: Request, times: int, output: Path | None, options: Options) -> Path:
    """A new sweep of one program."""
    if not 1 <= times <= MOST_RUNS:
        raise BadInput(f"--repeat must be from 1 to {MOST_RUNS:,}, not {times}.")
    if output and not SweepFolder(output).is_unused:
        begun = SweepFolder(output).exists or RunFolder(output).exists
        go_on = f"Go on with `ncu-batch resume {shlex.quote(str(output))}`, or choose" if begun else "Choose"
        raise BadInput(f"{output} is already in use. {go_on} another folder with -o.")
    machine = preflight.survey(request, os.environ)
    preflight.choose_engine(request, machine, os.environ)
    name = Path(next((word for word in request.command if word.endswith((".py", ".sh"))), request.command[0])).stem
    path = output or fresh_path(request.command)
    conduct(Sweep((Case(key_of(name, request, {}), name, name, request, repeats=times),)), {}, path, options)
    return path


def resume(path: Path, overrides: Mapping[str, Any], options: Options) -> None:
    """The sweep file is read again, for the values of `env` and for models that were added."""
    sweep = stored = SweepFolder(path).read()
    variables: Variables = {}
    if stored.source and os.path.exists(stored.source):
        sweep, variables = config.load(Path(stored.source))
    conduct(sweep.overridden({**stored.overrides, **overrides}), variables, path, options)


def conduct(sweep: Sweep, variables: Variables, path: Path, options: Options) -> None:
    folder = SweepFolder(path)
    # A sweep with nothing left needs no GPU; a new one should leave no folder if it cannot begin.
    checked = None if folder.exists else _check(sweep, options)
    path.mkdir(parents=True, exist_ok=True)
    if options.slurm:  # a dropped connection to the login node is no reason to cancel the night's jobs
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with writing(folder.lock) as lock, closing(Board(folder, sweep, options.quiet)) as board:
        if not options.slurm and slurm.queued(folder.tasks()):
            raise Error(f"Slurm still has tasks of this sweep. Follow them with: {resuming(path, True)}")
        turns = board.work_left()
        _check_variables(board, turns, variables)
        places, remark = checked or (_check(sweep, options) if turns else ([], None))
        remarks = [*filter(None, [remark]), *_remarks(board, turns, variables, options)]
        folder.write(sweep)
        total = sum(case.repeats for case in sweep.cases)
        board.say(f"writing to {path}: {len(turns):,} of {counted(total, 'run')} to do")
        for remark in remarks:
            board.say(remark)
        deadline = options.began + (options.budget or sweep.budget or math.inf)
        with interruptions() as interrupt:
            if turns and options.slurm:
                slurm.Cluster(board, deadline).work(turns, interrupt)
            elif turns:
                local.Workers(board, variables, places, lock, deadline).work(turns, interrupt)
        if interrupt.is_set():
            raise KeyboardInterrupt(f"Every finished launch is kept. Go on with: {resuming(path, options.slurm)}")
        if turns and state_of(entries_of(folder, sweep)) == "unfinished":
            board.say(f"the budget ran out. Go on with: {resuming(path, options.slurm)}")


def _check(sweep: Sweep, options: Options) -> tuple[list[local.Place], str | None]:
    if not options.slurm:
        return local.check_machine(sweep, options.gpus)
    slurm.check_cluster()
    return [], None


def _check_variables(board: Board, turns: list[Turn], variables: Variables) -> None:
    for case in (board.cases[turn.key] for turn in turns):
        if case.env and case.key not in variables:
            raise BadInput(
                f"{case.name} needs the values of its `env`, which are never stored, and {board.sweep.source} is gone. "
                f"Put it back, or name a copy: ncu-batch sweep FILE -o {shlex.quote(str(board.folder.path))}"
            )


def _remarks(board: Board, turns: list[Turn], variables: Variables, options: Options) -> list[str]:
    """What the user would rather hear now than in the morning."""
    remarks = []
    with suppress(Damaged):
        before = {case.name: case.key for case in board.folder.read().cases} if board.folder.exists else {}
        for case in board.sweep.cases:
            if before.get(case.name, case.key) != case.key:
                remarks.append(f"{case.name} has changed. Its old runs stay in runs/{before[case.name]}, unused.")
    pending = {turn.key for turn in turns}
    for case in board.sweep.cases:
        if changed := _changed_files(board.folder, case):
            place = board.folder.run(case.key, 1).parent
            remarks.append(f"{changed[0]} has changed since {case.name} was measured. To start over, remove {place}")
        if case.key in pending and not options.slurm:  # a node may have programs that we lack
            try:
                preflight.executable(case.request, {**os.environ, **variables.get(case.key, {})})
            except BadInput as error:
                remarks.append(f"{case.name} will fail: {error}")
    return remarks


def _changed_files(folder: SweepFolder, case: Case) -> list[str]:
    with suppress(Error):
        run = RunFolder(folder.run(case.key, 1))
        then = {k: v for k, v in run.job().environment.program.items() if k in case.request.command[1:]}
        changed = [path for path, digest in fingerprints(then, case.request.cwd).items() if digest != then[path]]
        # Without an inventory there is nothing to outdate: the user is mending a program that crashed.
        return changed if changed and open_run(run.path).inventory else []
    return []
