"""Reads what `report --json` printed, so that it can serve as a baseline."""

import json
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd

from ncu_batch.comparison.verdicts import NamedRun
from ncu_batch.model.details import Details
from ncu_batch.model.errors import BadInput
from ncu_batch.model.formula import Formula, Term
from ncu_batch.totals.table import LaunchTable, Number, Result, Total

_DETAILS = ("command", "scope", "deterministic", "environment", "engine", "drift", "steps", "rounded")


@dataclass(frozen=True, eq=False)
class SavedReport(Result):
    """A result that has totals, and perhaps the rows of one view, but no launches."""

    saved_totals: dict[str, Total] = field(default_factory=dict)
    saved_launches: int = 0
    time: Total | None = None
    analytic: Number | None = None
    efficiency: dict[str, Number | None] = field(default_factory=dict)
    rows: list[dict[str, Any]] = field(default_factory=list)

    @property
    def totals(self) -> dict[str, Total]:
        return self.saved_totals

    @property
    def kernel_time(self) -> Number | None:
        return self.time.value if self.time else None

    @property
    def launches(self) -> int:
        return self.saved_launches

    def with_time(self) -> "SavedReport":
        if not self.time or "time" in self.totals:
            return self
        totals = self.totals | {"time": self.time}
        return replace(self, saved_totals=totals, formulas=_formulas(totals))


class _Efficiency(msgspec.Struct):
    step_seconds: float | None = None
    idle: float | None = None
    hfu: float | None = None
    mfu: float | None = None


class _Run(msgspec.Struct):
    """The keys that are read of a run's report, or of one of a sweep's `runs`."""

    launches: int | None
    totals: dict[str, Total]
    path: str = ""
    state: str | None = None
    reason: str | None = None
    failure: str | None = None
    warnings: tuple[str, ...] = ()
    kernel_seconds: float | None = None
    analytic_flops: int | float | None = None
    efficiency: _Efficiency | None = None
    rows: list[dict[str, str | int | float | bool | None]] = []
    command: tuple[str, ...] | None = None
    scope: str | None = None
    deterministic: bool | None = None
    environment: dict[str, Any] | None = None
    engine: str | None = None
    drift: str | None = None
    steps: int | None = None
    rounded: tuple[str, ...] | None = None


class _Model(msgspec.Struct):
    name: str
    runs: list[_Run]


def read_saved(path: Path) -> dict[str, list[NamedRun]] | None:
    """Returns the runs of each model in a saved report, or None if this is some other kind of file."""
    with path.open("rb") as file:
        head = file.read(1 << 16).replace(b"\0", b"")  # PowerShell's > writes UTF-16
    if b"{" not in head[:16] or not re.search(rb'"format": ?\d|"proven_zero"|"analytic_flops"', head):
        return None
    try:
        data = json.loads(path.read_bytes(), parse_constant=lambda _: None)
        if "format" not in data:
            return None
        if data["format"] != 1 or not ("totals" in data or "models" in data):
            raise ValueError("it is not what this version's `report --json` prints")
        if "totals" in data:
            return {"": [_named_run(str(path), msgspec.convert(data, _Run))]}
        models = msgspec.convert(data["models"], list[_Model])
        return {
            each.name: [_named_run(f"{path} ({run.path})", run) for run in each.runs] for each in models if each.runs
        }
    except (ValueError, msgspec.ValidationError) as error:
        fix = "Save it again, with nothing else in the file: ncu-batch report DIR --json > baseline.json"
        raise BadInput(f"{path} cannot serve as a saved report: {error}. {fix}") from None


def _named_run(label: str, run: _Run) -> NamedRun:
    complete = all(total.complete for total in run.totals.values())
    state = run.state or ("failed" if run.failure else "complete" if complete else "incomplete")
    if run.launches is None:
        return NamedRun(label, None, state, run.reason or "")
    for key in ("software", "program"):
        msgspec.convert((run.environment or {}).get(key, {}), dict[str, str])
    details = msgspec.convert({key: getattr(run, key) for key in _DETAILS}, Details)
    # A total that is incomplete though no launch is missing lacks an unknown number of them.
    cut_off = any(not (each.complete or each.missing or each.not_collected) for each in run.totals.values())
    time = None if not run.kernel_seconds else Total(round(run.kernel_seconds * 1e9), "ns", True, run.launches, 0, 0)
    result = SavedReport(
        label,
        LaunchTable(pd.DataFrame(columns=["kernel", "name"]), {}, cut_off=cut_off or not (complete or time)),
        _formulas(run.totals),
        run.warnings,
        details=details,
        failure=run.failure or (run.reason or "It failed." if state == "failed" else None),
        saved_totals=run.totals,
        saved_launches=run.launches,
        time=time,
        analytic=run.analytic_flops,
        efficiency=msgspec.structs.asdict(run.efficiency or _Efficiency()),
        rows=_whole_rows(run),
    )
    return NamedRun(label, result, state, run.reason or run.failure or "")


def _formulas(totals: dict[str, Total]) -> tuple[Formula, ...]:
    return tuple(Formula(name, each.unit, (Term(name),), each.mean is None) for name, each in totals.items())


def _whole_rows(run: _Run) -> list[dict[str, Any]]:
    """Returns the rows, or none if --top or --fold changed them: a row that is absent would be taken for zero."""
    for name in (*run.totals, "launches", "duration", "analytic_flops"):
        msgspec.convert([row.get(name) for row in run.rows], list[int | float | None])
    folded = any(re.search("[*}]", str(row.get("module"))) for row in run.rows)
    launches = sum(int(row.get("launches") or 0) for row in run.rows)
    return run.rows if launches == run.launches and not folded else []
