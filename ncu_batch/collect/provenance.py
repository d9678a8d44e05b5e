"""What a run was made with, and whether that still holds when it is resumed."""

import os
from collections.abc import Mapping

from ncu_batch import __version__
from ncu_batch.collect.preflight import executable
from ncu_batch.engines.base import Setup
from ncu_batch.execution.session import Machine
from ncu_batch.model.errors import BadInput
from ncu_batch.model.launch import Inventory
from ncu_batch.model.request import Request
from ncu_batch.model.run import Environment, Job
from ncu_batch.process.command import call
from ncu_batch.store.fingerprints import fingerprints

# Other files on a command line may be the program's own output.
_PROGRAM_TEXT = (".py", ".sh", ".yaml", ".yml", ".toml")


def environment_of(request: Request, machine: Machine, variables: Mapping[str, str]) -> Environment:
    files = [word for word in request.command[1:] if word.endswith(_PROGRAM_TEXT)]
    program = fingerprints([file for file in files if os.path.isfile(os.path.join(request.cwd, file))], request.cwd)
    # By name, since another node may keep the same program in another place.
    found = executable(request, variables)
    program[request.command[0]] = fingerprints([found], request.cwd).get(found, "")
    status, commit = call("git", "-C", request.cwd, "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*")
    return Environment(
        gpu=machine.gpus[0].name,
        chip=machine.chip.name,
        driver=machine.gpus[0].driver,
        ncu_batch=__version__,
        commit=commit.strip() if status == 0 else "",
        program=program,
    )


def check_unchanged(job: Job, inventory: Inventory, now: Environment, setup: Setup) -> None:
    then, sources = job.environment, inventory.facts.sources
    files, current = then.program | sources, now.program | fingerprints(sources, job.request.cwd)
    changes = [f"{path} has changed" for path, digest in files.items() if current.get(path) != digest][:3]
    if then.gpu != now.gpu:
        changes.append(f"the GPU was {then.gpu} and is now {now.gpu}")
    for tool in setup.pinned:
        if (version := getattr(then, tool)) and version != setup.versions[tool]:
            fix = f" (--{tool} names another)" if hasattr(job.request, tool) else ""
            changes.append(f"{tool} was {version} and is now {setup.versions[tool]}{fix}")
    if changes:
        raise BadInput(
            f"This run cannot go on, since new launches could not be added to the old ones: {'; '.join(changes)}. "
            "Undo that, or begin a new run. `ncu-batch report` still shows what it has."
        )
