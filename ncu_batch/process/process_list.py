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
class Member:
    pid: int
    born: float
    parent: int
    label: str = ""


class ProcessList:
    """The descendants of this process. Only new ids are examined, which keeps it cheap on a busy host."""

    def __init__(self, file: str) -> None:
        self.members: dict[int, Member] = {}
        self._file = file
        self._unrelated: set[int] = set()
        self._commands: dict[int, list[str]] = {}

    def update(self) -> None:
        present = set(psutil.pids())
        self._unrelated &= present
        self.members = {pid: member for pid, member in self.members.items() if pid in present}
        for pid in sorted(present - self._unrelated - set(self.members)):
            self._examine(pid)
        for member in list(self.members.values()):
            with suppress(psutil.Error):
                process = psutil.Process(member.pid)
                if (command := process.cmdline()) and command != self._commands.get(member.pid):
                    self._commands[member.pid] = command
                    self._record(replace(member, label=_label(command, process.environ())))

    def descendants(self, roots: Collection[int]) -> list[Member]:
        """Return the roots and all that they started, also where a parent has since died."""
        found = set(roots)
        for member in sorted(self.members.values(), key=lambda member: (member.born, member.pid)):
            if member.parent in found:
                found.add(member.pid)
        return [member for pid, member in self.members.items() if pid in found]

    def _examine(self, pid: int) -> bool:
        if pid not in self.members and pid not in self._unrelated:
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                parent = process.ppid()
                if parent == os.getpid() or (parent and self._examine(parent)):
                    self._commands.pop(pid, None)
                    self._record(Member(pid, process.create_time(), parent))
                elif process.ppid() == parent:  # if not, it was orphaned just now, perhaps to us
                    self._unrelated.add(pid)
        return pid in self.members

    def _record(self, member: Member) -> None:
        self.members[member.pid] = member
        with suppress(OSError), open(self._file, "a") as file:  # a full disk must not end the watch
            file.write(json.dumps(asdict(member)) + "\n")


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


def read_members(file: Path) -> dict[int, Member]:
    members = {}
    with suppress(FileNotFoundError):
        for line in file.read_text(errors="replace").splitlines():
            with suppress(ValueError, TypeError):  # a line that was cut off
                member = Member(**json.loads(line))
                members[member.pid] = member
    return members


def stable_names(members: dict[int, Member], pids: Collection[int]) -> dict[int, str]:
    """Name these processes by rank or command. Those of one name are numbered by their place in the tree."""

    def place(pid: int) -> list[tuple[float, int]]:
        lineage: list[tuple[float, int]] = []
        while pid in members and len(lineage) <= len(members):
            lineage.insert(0, (members[pid].born, pid))
            pid = members[pid].parent
        return lineage or [(float("inf"), pid)]

    labels = {pid: (members[pid].label if pid in members else "") or "process" for pid in sorted(pids, key=place)}
    alike, seen = Counter(labels.values()), Counter[str]()
    for pid, label in labels.items():
        seen[label] += 1
        labels[pid] = f"{label} #{seen[label]}" if alike[label] > 1 else label
    return labels


def end_members(members: Collection[Member]) -> None:
    """Kill these processes, except where the id now belongs to another process."""
    for member in members:
        with suppress(psutil.Error):
            process = psutil.Process(member.pid)
            if abs(process.create_time() - member.born) < 0.02:
                process.kill()
