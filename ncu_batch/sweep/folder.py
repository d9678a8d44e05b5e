"""The paths of a sweep folder, and reading and writing its files. docs/sweeps.md describes the format."""

import os
import shlex
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import get_type_hints

import msgspec

from ncu_batch.model.errors import BadInput, Error
from ncu_batch.model.request import Request
from ncu_batch.store.files import read_json, write_json
from ncu_batch.sweep.definition import Sweep

FORMAT = 1
Tasks = dict[str, tuple[str, int]]  # the key and repeat of each Slurm task that may still be queued, by the task's id


class Damaged(Error):
    """sweep.json cannot be read. Running the sweep file writes it again."""


@dataclass(frozen=True)
class _Version:
    format: int


def is_sweep(path: str | os.PathLike[str]) -> bool:
    return SweepFolder(Path(path)).exists


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.lock = path / "lock"
        self.slurm = path / "slurm"
        self._tasks = self.slurm / "tasks.json"
        self._sweep = path / "sweep.json"

    @property
    def exists(self) -> bool:
        return self._sweep.is_file()

    @property
    def is_unused(self) -> bool:
        """True if it is absent or empty, or a sweep was killed here before it wrote sweep.json."""
        if not self.path.is_dir():
            return not self.path.exists()
        return all(entry == self.lock or entry.name.startswith(".sweep.json") for entry in self.path.iterdir())

    def run(self, key: str, repeat: int) -> Path:
        return self.path / "runs" / key / str(repeat)

    def resume_command(self, on_slurm: bool = False) -> str:
        return f"ncu-batch resume {shlex.quote(str(self.path))}{' --slurm' if on_slurm else ''}"

    def write(self, sweep: Sweep) -> None:
        write_json(self._sweep, {"format": FORMAT, **asdict(sweep)})

    def read(self) -> Sweep:
        if not self.exists:
            raise BadInput(f"{self.path} holds no sweep.json. Name the folder that `ncu-batch sweep` printed.")
        try:
            if (version := read_json(self._sweep, _Version).format) > FORMAT:
                raise Error(f"{self.path} has format {version}, from a newer ncu-batch. Upgrade ncu-batch to open it.")
            sweep = read_json(self._sweep, Sweep)
            for name, value in sweep.overrides.items():
                msgspec.convert(value, get_type_hints(Request)[name])
            return sweep
        except (ValueError, KeyError, BadInput) as error:
            raise Damaged(
                f"{self._sweep} is damaged ({error}). Restore it from a copy, or run "
                f"`ncu-batch sweep FILE -o {self.path}`, which finds the runs again."
            ) from None

    def failure(self, key: str, repeat: int) -> str | None:
        """Why a run failed, where its own folder cannot say: for example, its program does not exist."""
        with suppress(OSError, ValueError, KeyError):
            return read_json(self.run(key, repeat).with_suffix(".failure.json"), dict[str, str])["reason"]
        return None

    def set_failure(self, key: str, repeat: int, reason: str | None) -> None:
        path = self.run(key, repeat).with_suffix(".failure.json")
        if reason is None:
            path.unlink(missing_ok=True)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_json(path, {"reason": reason})

    def tasks(self) -> Tasks:
        try:
            return read_json(self._tasks, Tasks)
        except FileNotFoundError:
            return {}
        except ValueError as error:
            raise Error(
                f"{self._tasks} is damaged ({error}), so this sweep's Slurm tasks are unknown. Wait until squeue shows "
                "none of them, or cancel them. Then remove that file and repeat the command: no measurement is lost."
            ) from None

    def set_tasks(self, tasks: Tasks) -> None:
        self.slurm.mkdir(exist_ok=True)
        write_json(self._tasks, tasks)
