"""A result as JSON. Keys may be added to format 1, but none is ever removed or given another meaning."""

from dataclasses import asdict
from typing import Any

from ncu_batch.model.details import Details
from ncu_batch.totals.table import Result, Total

FORMAT = 1
_ALWAYS = ("value", "unit", "complete", "measured", "proven_zero", "missing")


def total_json(total: Total) -> dict[str, Any]:
    return {key: value for key, value in asdict(total).items() if key in _ALWAYS or value not in (None, {}, ())}


def details_json(details: Details) -> dict[str, Any]:
    keys = {key: value for key, value in asdict(details).items() if value is not None and key != "peaks"}
    return keys | {"drift": details.drift} if details.run else keys


def result_json(result: Result) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "launches": result.launches,
        "kernels": result.kernels,
        "totals": {name: total_json(total) for name, total in result.totals.items()},
        "warnings": list(result.warnings),
        "notes": list(result.notes),
        **({"failure": result.failure} if result.failure else {}),
        **details_json(result.details),
    }
