"""All that can be checked before the program starts."""

import difflib
import os
import shutil
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ncu_batch.engines.ncu import ncu
from ncu_batch.engines.ncu.find import Tool, call, find_ncu, find_nsys
from ncu_batch.engines.ncu.messages import PERMISSION_FIX, Messages
from ncu_batch.examples import TINY_MATMUL
from ncu_batch.metrics import formulas
from ncu_batch.metrics.chips import Chip, chip_of
from ncu_batch.metrics.counters import NCU_DURATION
from ncu_batch.model.attempt import Filter, Plan
from ncu_batch.model.errors import BadInput, Error
from ncu_batch.model.formula import Formula
from ncu_batch.model.request import Request
from ncu_batch.process import gpu
from ncu_batch.store import cache

ROOM_TO_BEGIN = 256 << 20
NO_PERMISSION = f"The driver does not let this user read GPU counters (ERR_NVGPUCTRPERM). {PERMISSION_FIX}"


@dataclass(frozen=True)
class Machine:
    gpus: list[gpu.Gpu]
    chip: Chip
    ncu: Tool
    nsys: Tool


def survey(request: Request, environment: Mapping[str, str]) -> Machine:
    if sys.platform != "linux":
        raise Error("Measuring needs Linux. `report`, `compare`, `kernels FILE` and `sum` work here.")
    executable(request, environment)
    gpus = gpu.visible_gpus(environment)
    chip = chip_for(gpus)
    profiler = find_ncu(request.ncu, chip.name)
    return Machine(gpus, chip, profiler, find_nsys(request.nsys, profiler))


def executable(request: Request, environment: Mapping[str, str]) -> str:
    if not os.path.isdir(request.cwd):
        raise BadInput(f"The program's folder {request.cwd} does not exist. Restore it, or begin a new run.")
    name = request.command[0]
    local = os.path.join(request.cwd, name)
    if found := shutil.which(local if "/" in name else name, path=environment.get("PATH", os.defpath)):
        return found
    if not os.path.isfile(local):
        hint = "Check its spelling and PATH." if " " not in name else "Leave out the quotes around the command."
        raise BadInput(f"There is no program {name!r}. {hint}")
    hint = f"python {name}" if name.endswith(".py") else f"./{name}" if "/" not in name else f"chmod +x {name}"
    raise BadInput(f"{name!r} cannot be run as it is. Try: {hint}")


def chip_for(gpus: list[gpu.Gpu]) -> Chip:
    if len({each.capability for each in gpus}) > 1:
        have = ", ".join(f"{each.index} ({each.name})" for each in gpus)
        raise BadInput(
            f"The visible GPUs have different counters: {have}. Choose among them with CUDA_VISIBLE_DEVICES."
        )
    if not (chip := chip_of(gpus[0].capability)):
        raise Error(f"{gpus[0].name} has compute capability {gpus[0].capability}; ncu-batch knows Volta to Blackwell.")
    return chip


def resolve_metrics(names: tuple[str, ...], profiler: Tool, chip: Chip) -> tuple[Formula, ...]:
    """ncu itself would run the whole program with a misspelt metric, print n/a and exit 0."""
    offered = ncu.offered_metrics(profiler, chip.name)
    if not offered:
        raise Error(f"ncu lists no metrics for {chip.name}. See: {profiler.path} --query-metrics --chips {chip.name}")
    resolved = tuple(formulas.resolve(name, chip, offered) for name in dict.fromkeys(names))
    for name in (name for name in names if "." in name):
        if name not in (full := ncu.offered_suffixes(profiler, chip.name, name.partition(".")[0])):
            near = difflib.get_close_matches(name, full, n=3, cutoff=0)
            raise BadInput(f"There is no metric {name!r} on {chip.name}. Did you mean {' or '.join(near)}?")
    return resolved


def check_room(folder: Path) -> int:
    """The bytes free where the run goes. The trace and the program's output pass through the temporary folder."""
    folder = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    for place, fix in ((Path(tempfile.gettempdir()), "set TMPDIR"), (folder, "choose another folder with -o")):
        if (free := shutil.disk_usage(place).free) < ROOM_TO_BEGIN:
            raise Error(
                f"{place} has only {free >> 20} MiB free, and needs {ROOM_TO_BEGIN >> 20}. Free some, or {fix}."
            )
    return free


def check_permission(profiler: Tool, gpus: list[gpu.Gpu]) -> None:
    """Where the driver's settings leave doubt, profile one tiny kernel. Other faults show later, with their log.

    That takes seconds, so a success is remembered. If it no longer holds, the first attempt says the same.
    """
    key = (gpus[0].uuid, gpus[0].driver, *gpu.credentials())
    if gpu.counters_surely_open() or cache.recall("permission", key):
        return
    with tempfile.TemporaryDirectory(prefix="ncu-batch-") as scratch:
        plan = Plan("measure", counters=(NCU_DURATION,), filter=Filter(count=1))
        command = ncu.profile_command(profiler, plan, Path(scratch, "probe.ncu-rep"), region=False)
        messages = Messages()
        messages.feed(call(*command, sys.executable, "-I", "-S", str(TINY_MATMUL), timeout=60)[1])
    if messages.cause == "permission":
        raise Error(NO_PERMISSION)
    if messages.done and not messages.errors:
        cache.keep("permission", key, "granted")
