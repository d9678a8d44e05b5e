"""Finds this process's rank in a job that srun, mpirun or torchrun started."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ncu_batch.model.errors import BadInput
from ncu_batch.model.request import Rank, Request

_PLACEHOLDER = "{rank}"
_LAUNCHERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("RANK", "WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


def placed(request: Request, output: Path | None, variables: Mapping[str, str]) -> tuple[Request, Path | None]:
    """Returns the request with its rank, and that rank's folder, if `output` has the placeholder."""
    if output is None or _PLACEHOLDER not in str(output):
        return request, output
    if _PLACEHOLDER in str(output.parent):
        raise BadInput(f"-o {output} has {_PLACEHOLDER} before its last part. Write it as 'DIR/{_PLACEHOLDER}'.")
    pairs = ((variables.get(rank, ""), variables.get(size, "")) for rank, size in _LAUNCHERS)
    found = [(int(rank), int(size)) for rank, size in pairs if rank.isdecimal() and size.isdecimal()]
    if not (found := [(rank, size) for rank, size in found if rank < size]):
        raise BadInput(
            f"-o has {_PLACEHOLDER}, but no launcher gave this process a rank. "
            "Put srun or mpirun before ncu-batch, or set RANK and WORLD_SIZE."
        )
    number, size = max(found, key=lambda pair: pair[1])  # of launchers inside each other, the innermost
    rank = Rank(number, size, variables.get("SLURM_JOB_ID", ""))
    return replace(request, rank=rank), output.with_name(output.name.replace(_PLACEHOLDER, str(number)))
