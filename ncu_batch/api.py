"""The Python API: `run` and `load`."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

import pandas as pd

from ncu_batch.efficiency import Finding, Utilisation, findings, utilisation
from ncu_batch.model.errors import BadInput, Error
from ncu_batch.model.request import DEFAULT_METRIC, Request, Scope
from ncu_batch.report.sweep.exports import sweep_rows
from ncu_batch.report.sweep.text import sweep_text
from ncu_batch.report.text import summary
from ncu_batch.report.view_options import Slicing, checked_views
from ncu_batch.report.views import view
from ncu_batch.runs import load as load_result
from ncu_batch.sweep import is_sweep, open_sweep
from ncu_batch.totals.table import Result, Total

__all__ = ["BadInput", "Error", "Run", "Sweep", "Total", "load", "run"]


class Run:
    """A measured program. Get one from `run` or `load`."""

    def __init__(self, result: Result) -> None:
        self._result = result

    @property
    def path(self) -> Path:
        return Path(self._result.details.run or "")

    @property
    def totals(self) -> dict[str, Total]:
        """By the names that the metrics were asked for."""
        return dict(self._result.totals)

    @property
    def complete(self) -> bool:
        """Whether every total covers every launch, and nothing failed."""
        return self._result.exit_code == 0

    @property
    def warnings(self) -> tuple[str, ...]:
        return (*self._result.warnings, *filter(None, [self._result.failure]))

    @property
    def efficiency(self) -> Utilisation:
        """Step time, GPU idle, HFU and MFU, with the fields of the JSON's `efficiency`."""
        return utilisation(self._result)

    @property
    def findings(self) -> list[Finding]:
        """What to fix first. Each finding has `kind`, `seconds` and `text`."""
        return findings(self._result)

    def by(
        self, key: str, *, sort: str | None = None, top: int | None = None, depth: int | None = None, fold: bool = False
    ) -> pd.DataFrame:
        """Returns the rows of `report --by KEY --csv` with the flags of the same names. Unknown is None or NaN."""
        return view(self._result, checked_views(key), Slicing(sort, top, depth, fold)).infer_objects()

    def __str__(self) -> str:
        return summary(self._result)

    def __repr__(self) -> str:
        return f"ncu_batch.load({str(self.path)!r})"


class Sweep:
    """A stored sweep. Get one from `load`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._models = open_sweep(path, quick=True)

    @property
    def complete(self) -> bool:
        """Whether every run is complete."""
        return all(model.state == "complete" for model in self._models)

    @cached_property
    def runs(self) -> dict[str, list[Run | None]]:
        """The repeats of each model, by its name. A repeat without a result is None. This reads every run whole."""
        models = open_sweep(self.path)
        return {model.name: [Run(run.result) if run.result else None for run in model.repeats] for model in models}

    def table(self) -> pd.DataFrame:
        """Returns the rows of `report --csv`, one for each model. Unknown is None or NaN."""
        return sweep_rows(self._models).infer_objects()

    def __str__(self) -> str:
        return sweep_text(self._models)

    def __repr__(self) -> str:
        return f"ncu_batch.load({str(self.path)!r})"


def load(path: str | os.PathLike[str]) -> Run | Sweep:
    """Opens a stored run or sweep. It needs no GPU."""
    return Sweep(Path(path)) if is_sweep(path) else Run(load_result(Path(path)))


def run(
    command: Sequence[str | os.PathLike[str]],
    *,
    metrics: str | Sequence[str] = DEFAULT_METRIC,
    output: str | os.PathLike[str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
    steps: tuple[int, int] | None = None,
    max_launches: int | None = None,
    nvtx: str | Sequence[str] = (),
    kernel: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
    strategy: str = "auto",
    engine: str = "auto",
    timed_steps: int = 0,
    tokens: int | None = None,
    samples: int | None = None,
    peaks: Mapping[str, float] | None = None,
    verify: bool = False,
    deterministic: bool = False,
    annotate: bool = True,
    budget: float | None = None,
    quiet: bool = False,
) -> Run:
    """Measure a program, as `ncu-batch run` does with the flags of the same names.

    `env` is added to this process's variables, and `budget` is in seconds. Raises `BadInput` or `Error` where the
    command line exits with 2 or 1 and prints no total. Missing launches raise nothing: see `Run.complete`.
    """
    from ncu_batch.collect.loop import begin  # Linux only, unlike the rest
    from ncu_batch.execution.session import RunOptions

    if isinstance(command, str):
        raise BadInput(f"The command must be a list of words, such as {command.split()!r}: no shell is involved.")
    request = Request(
        command=tuple(os.fspath(word) for word in command),
        cwd=os.path.abspath(cwd or "."),
        metrics=_several(metrics) or (DEFAULT_METRIC,),
        scope=Scope(steps, max_launches, _several(nvtx), _several(kernel), _several(exclude)),
        strategy=strategy,
        verify=verify,
        deterministic=deterministic,
        annotate=annotate,
        engine=engine,
        timed_steps=timed_steps,
        tokens=tokens,
        samples=samples,
        peaks=dict(peaks or {}),
    )
    options = RunOptions({**os.environ, **(env or {})}, budget, quiet)
    return Run(begin(request, None if output is None else Path(output), options).result)


def _several(value: str | Sequence[str]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value)
