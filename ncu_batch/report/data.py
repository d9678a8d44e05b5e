"""Writes a result as JSON. Keys may be added to format 1, but none is ever removed or given another meaning."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any

from ncu_batch.comparison.windows import steps_seen
from ncu_batch.efficiency import findings, utilisation
from ncu_batch.efficiency.wall_time import sizes_vary
from ncu_batch.model.details import Details
from ncu_batch.model.formula import featured
from ncu_batch.report.table import records
from ncu_batch.totals.breakdown import analytic_total, grouped
from ncu_batch.totals.table import FileTotal, RankTotal, Result, Total

FORMAT = 1
_ALWAYS = ("value", "unit", "complete", "measured", "proven_zero", "missing")
# Where the work behind each figure comes from: hardware counters, the operators' shapes, or a rule of thumb.
_BASIS = {
    "counted": ["totals", "hfu", "mbu", "kernel_peak_share", "kernel_bandwidth_share", "phases"]
    + [f"{work}_per_{size}" for work in ("flops", "bytes") for size in ("token", "sample")],
    "analytic": ["analytic_flops", "mfu"],
    "estimated": ["findings", "estimated_hfu", "timing.idle"],
}
# Where sizes vary, these set the work of the measured steps against other steps.
_SCALED = ("hfu", "mfu", "mbu", "flops_per_token", "flops_per_sample", "bytes_per_token", "bytes_per_sample")


def basis_json(result: Result) -> dict[str, str]:
    bases = {figure: basis for basis, figures in _BASIS.items() for figure in figures}
    return bases | dict.fromkeys(_SCALED, "estimated") if sizes_vary(result) else bases


def total_json(total: Total, steps: int | None = None) -> dict[str, Any]:
    keys = {key: value for key, value in asdict(total).items() if key in _ALWAYS or value not in (None, {}, ())}
    return keys | {"per_step": total.per_step(steps)} if steps else keys


def details_json(details: Details) -> dict[str, Any]:
    keys = {key: value for key, value in asdict(details).items() if value is not None and key != "peaks"}
    return keys | {"drift": details.drift} if details.run else keys


def _parts_json(parts: Iterable[RankTotal | FileTotal]) -> list[dict[str, Any]]:
    return [vars(part) | {"totals": {name: total_json(total) for name, total in part.totals.items()}} for part in parts]


def result_json(result: Result) -> dict[str, Any]:
    few = replace(result, formulas=tuple(featured(result.without_refused().formulas)))  # `--by module` has all of a set
    return {
        "format": FORMAT,
        "launches": result.launches,
        "kernels": result.kernels,
        "totals": {name: total_json(total, result.details.steps) for name, total in result.totals.items()},
        "analytic_flops": analytic_total(result),
        "steps_seen": steps_seen(result),
        "kernel_seconds": None if result.kernel_time is None else result.kernel_time / 1e9,
        "efficiency": asdict(utilisation(result)),
        "findings": [asdict(finding) for finding in findings(result)],
        "basis": basis_json(result),
        "warnings": list(result.warnings),
        "notes": list(result.notes),
        **({"failure": result.failure} if result.failure else {}),
        **details_json(result.details),
        **({"ranks": _parts_json(result.ranks)} if result.ranks else {}),
        **({"files": _parts_json(result.files)} if result.files else {}),
        # With these rows, a saved report can tell `compare` which module changed.
        **({"by_module": records(grouped(few, "module"))} if "module" in result.table.launches else {}),
    }
