"""Records the processes of a tree on disk, to name them alike at every start, and so that a later run can end them."""

import json
import os
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import psutil

_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK")


@dataclass(frozen=True)
class ProcessRecord:
    pid: int
    born: float
    parent: int
    label: str = ""


class ProcessList:
    """The descendants of this process. Only new ids are examined, which keeps it cheap on a busy host."""

    def __init__(self, file: str) -> None:
        self.records: dict[int, ProcessRecord] = {}
        self._file = file
        self._unrelated: set[int] = set()
        self._commands: dict[int, list[str]] = {}

    def update(self) -> None:
        present = set(psutil.pids())
        self._unrelated &= present
        self.records = {pid: record for pid, record in self.records.items() if pid in present}
        for pid in sorted(present - self._unrelated - set(self.records)):
            self._examine(pid)
        for record in list(self.records.values()):
            with suppress(psutil.Error):
                process = psutil.Process(record.pid)
                if (command := process.cmdline()) and command != self._commands.get(record.pid):
                    self._commands[record.pid] = command
                    self._record(replace(record, label=_label(command, process.environ())))

    def descendants(self, roots: Collection[int]) -> list[ProcessRecord]:
        """Return the roots and all that they started, also where a parent has since died."""
        found = set(roots)
        for record in sorted(self.records.values(), key=lambda record: (record.born, record.pid)):
            if record.parent in found:
                found.add(record.pid)
        return [record for pid, record in self.records.items() if pid in found]

    def _examine(self, pid: int) -> bool:
        if pid not in self.records and pid not in self._unrelated:
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                parent = process.ppid()
                if parent == os.getpid() or (parent and self._examine(parent)):
                    self._commands.pop(pid, None)
                    self._record(ProcessRecord(pid, process.create_time(), parent))
                elif process.ppid() == parent:  # if not, it was orphaned just now, perhaps to us
                    self._unrelated.add(pid)
        return pid in self.records

    def _record(self, record: ProcessRecord) -> None:
        self.records[record.pid] = record
        with suppress(OSError), open(self._file, "a") as file:  # a full disk must not end the watch
            file.write(json.dumps(asdict(record)) + "\n")


def _label(command: list[str], environment: dict[str, str]) -> str:
    for variable in _RANK_VARIABLES:
        if environment.get(variable, "").isdigit():
            return f"rank {environment[variable]}"
    words = [os.path.basename(command[0])]
    if "--multiprocessing-fork" in command:
        words.append("worker")
    elif words[0].startswith("python"):
        words += [os.path.basename(word) for word in command[1:] if word.endswith(".py")][:1]
    return os.fsencode(" ".join(words)).decode(errors="replace")


def read_processes(file: Path) -> dict[int, ProcessRecord]:
    records = {}
    with suppress(FileNotFoundError):
        for line in file.read_text(errors="replace").splitlines():
            with suppress(ValueError, TypeError):  # a line that was cut off
                record = ProcessRecord(**json.loads(line))
                records[record.pid] = record
    return records


def stable_names(records: dict[int, ProcessRecord], pids: Collection[int]) -> dict[int, str]:
    """Name these processes by rank or command. Those of one name are numbered by their place in the tree."""

    def place(pid: int) -> list[tuple[float, int]]:
        lineage: list[tuple[float, int]] = []
        while pid in records and len(lineage) <= len(records):
            lineage.insert(0, (records[pid].born, pid))
            pid = records[pid].parent
        return lineage or [(float("inf"), pid)]

    labels = {pid: (records[pid].label if pid in records else "") or "process" for pid in sorted(pids, key=place)}
    alike, seen = Counter(labels.values()), Counter[str]()
    for pid, label in labels.items():
        seen[label] += 1
        labels[pid] = f"{label} #{seen[label]}" if alike[label] > 1 else label
    return labels


def kill_processes(records: Collection[ProcessRecord]) -> None:
    """Kill these processes, except where the id now belongs to another process."""
    for record in records:
        with suppress(psutil.Error):
            process = psutil.Process(record.pid)
            if abs(process.create_time() - record.born) < 0.02:
                process.kill()
