"""Every path of a run folder, and reading and writing what they hold. docs/run-format.md describes the format."""

import json
import re
import time
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from ncu_batch.model.attempt import Attempt, Cubins, Outcome, Plan, Proof
from ncu_batch.model.errors import BadInput, Error
from ncu_batch.model.launch import Inventory, ProgramInfo
from ncu_batch.model.run import Job
from ncu_batch.store.files import read_json, read_table, write_json, write_table

FORMAT = 1
RESULTS = Path("results")


@dataclass(frozen=True)
class _Start:
    plan: Plan
    command: tuple[str, ...] = ()
    host: str = ""


@dataclass(frozen=True)
class _Seal:
    outcome: Outcome
    proofs: tuple[Proof, ...] = ()
    inventory: ProgramInfo | None = None
    has_launches: bool = False
    has_inside: bool = False
    cubins: Cubins | None = None


@contextmanager
def _readable(path: Path) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise Error(
            f"{path} is damaged ({error}). Restore it from a copy. "
            "An attempt's folder can also be removed: `ncu-batch resume` then measures its launches again."
        ) from None


class AttemptFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.number = int(path.name)
        self.profiler_log = path / "profiler.log"
        self.program_log = path / "program.log"
        self.census = path / "processes.jsonl"
        self.live_report = path / "report.ncu-rep"
        self.kept_report = path / "report.ncu-rep.xz"
        self._start = path / "plan.json"
        self._launches = path / "launches.npz"
        self._inside = path / "inside.npz"
        self._seal = path / "outcome.json"

    @property
    def begun(self) -> bool:
        return self._start.exists()

    @property
    def sealed(self) -> bool:
        return self._seal.exists()

    def begin(self, plan: Plan, command: Sequence[str], host: str) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        write_json(self._start, _Start(plan, tuple(command), host))

    def start(self) -> _Start:
        with _readable(self._start):
            return read_json(self._start, _Start)

    def seal(self, attempt: Attempt) -> None:
        """The outcome goes last: an attempt that has one is whole."""
        table = attempt.inventory.launches if attempt.inventory else attempt.readings
        if table is not None:
            write_table(self._launches, table)
        if attempt.inside is not None:
            write_table(self._inside, attempt.inside)
        facts = attempt.inventory.facts if attempt.inventory else None
        tables = table is not None, attempt.inside is not None
        write_json(self._seal, _Seal(attempt.outcome, attempt.proofs, facts, *tables, attempt.cubins))

    def read(self) -> Attempt:
        with _readable(self.path):
            seal = read_json(self._seal, _Seal)
            table = read_table(self._launches) if seal.has_launches else None
            inside = read_table(self._inside) if seal.has_inside else None
        if seal.inventory and table is not None:
            return Attempt(self.number, self.start().plan, seal.outcome, inventory=Inventory(table, seal.inventory))
        return Attempt(self.number, self.start().plan, seal.outcome, table, seal.proofs, None, inside, seal.cubins)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.lock = path / "lock"
        self.progress = path / "progress.json"
        self.captures = path / "captures"
        self._job = path / "run.json"
        self._attempts = path / "attempts"

    @property
    def exists(self) -> bool:
        return self._job.is_file()

    def write_job(self, job: Job) -> None:
        write_json(self._job, {"format": FORMAT, **asdict(job)})

    def job(self) -> Job:
        if not self.exists:
            what = "holds no run.json" if self.path.is_dir() else "is no folder"
            raise BadInput(f"{self.path} {what}, so it is not a run. Name the folder that `ncu-batch run` printed.")
        with _readable(self._job):
            version = json.loads(self._job.read_bytes())["format"]
            if version > FORMAT:
                raise Error(f"{self.path} has format {version}, from a newer ncu-batch. Upgrade ncu-batch to open it.")
            return read_json(self._job, Job)

    def attempt_folders(self) -> list[AttemptFolder]:
        return _numbered(self._attempts)

    def attempts(self) -> list[Attempt]:
        return [folder.read() for folder in self.attempt_folders() if folder.sealed]

    def next_attempt(self) -> AttemptFolder:
        return _next_in(self._attempts)

    def next_capture(self) -> AttemptFolder:
        """Apart from the attempts, so that a capture can never enter a total."""
        return _next_in(self.captures)


def _numbered(parent: Path) -> list[AttemptFolder]:
    paths = parent.iterdir() if parent.is_dir() else ()
    return sorted((AttemptFolder(path) for path in paths if path.name.isdecimal()), key=lambda folder: folder.number)


def _next_in(parent: Path) -> AttemptFolder:
    return AttemptFolder(parent / f"{max((folder.number for folder in _numbered(parent)), default=0) + 1:03}")


def fresh_path(command: Sequence[str]) -> Path:
    """A new, empty folder under results/, named for the program and the time."""
    script = next((word for word in command if word.endswith((".py", ".sh"))), command[0])
    name = re.sub(r"[^\w-]+", "_", Path(script).stem, flags=re.ASCII)[:40]
    stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    RESULTS.mkdir(exist_ok=True)
    path, tries = RESULTS / stem, 1
    while True:
        try:
            path.mkdir()
            return path
        except FileExistsError:
            tries += 1
            path = RESULTS / f"{stem}-{tries}"
