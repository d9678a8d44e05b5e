"""The Python API: `run`, `load` and `compare`."""

import json
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from ncu_batch import comparison
from ncu_batch.comparison.gates import parse_condition
from ncu_batch.efficiency import Finding, Utilisation, findings, utilisation
from ncu_batch.execution.own_rank import placed
from ncu_batch.model.errors import BadInput, Error
from ncu_batch.model.request import DEFAULT_METRIC, Request, Scope, Steps
from ncu_batch.report.comparison.exports import comparison_json, view_rows
from ncu_batch.report.comparison.markdown import comparison_markdown
from ncu_batch.report.comparison.text import comparison_text
from ncu_batch.report.sweep.exports import sweep_rows
from ncu_batch.report.sweep.text import sweep_text
from ncu_batch.report.text import summary
from ncu_batch.report.view_options import Slicing, checked_views
from ncu_batch.report.views import view
from ncu_batch.runs import load as load_result
from ncu_batch.sources import compare_sources, open_source, source_of
from ncu_batch.sweep import is_sweep, open_sweep
from ncu_batch.totals.table import Result, Total

__all__ = ["BadInput", "Comparison", "Error", "Run", "Sweep", "Total", "compare", "load", "run"]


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
    """Opens a stored run, job or sweep. It needs no GPU."""
    return Sweep(Path(path)) if is_sweep(path) else Run(load_result(Path(path)))


def run(
    command: Sequence[str | os.PathLike[str]],
    *,
    metrics: str | Sequence[str] = (),
    output: str | os.PathLike[str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
    steps: Steps | None = None,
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
    ready: str | None = None,
    drive: str | None = None,
    stop_after_region: bool = False,
    totals_only: bool = False,
    sets: str | Sequence[str] = (),
    sections: str | Sequence[str] = (),
    cache_control: str | None = None,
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
        metrics=_several(metrics) or (() if sets or sections else (DEFAULT_METRIC,)),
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
        ready=ready,
        drive=drive,
        stop_after_region=stop_after_region,
        totals_only=totals_only,
        sets=_several(sets),
        sections=_several(sections),
        cache_control=cache_control,
    )
    options = RunOptions({**os.environ, **(env or {})}, budget, quiet)
    return Run(begin(*placed(request, None if output is None else Path(output), options.variables), options).result)


class Comparison:
    """The outcome of `compare`. `str()` gives the text that the command prints."""

    def __init__(self, models: list[comparison.Comparison], tolerance: float) -> None:
        self._models, self._tolerance = models, tolerance

    @property
    def verdict(self) -> str:
        """`identical`, `within_tolerance`, `different` or `incomplete`."""
        return comparison.verdict_of(self._models)

    @property
    def exit_code(self) -> int:
        return comparison.exit_code(self._models)

    @property
    def passed(self) -> bool:
        """True if every `fail_if` gate passed or, without gates, if the runs agree. False if nobody can tell."""
        return self.exit_code == 0

    def __bool__(self) -> bool:
        """Same as `passed`, so that `assert compare(...)` is a real check."""
        return self.passed

    def by(self, key: str) -> pd.DataFrame:
        """The rows of `compare --by KEY --csv`, the largest change first."""
        return view_rows(self._models, checked_views(key)).infer_objects()

    def markdown(self, by: str | None = None) -> str:
        return comparison_markdown(self._models, self._tolerance, by and checked_views(by))

    def to_dict(self, by: str | None = None) -> dict[str, Any]:
        """What `compare --json` prints."""
        return dict(json.loads(json.dumps(comparison_json(self._models, self._tolerance, by and checked_views(by)))))

    def __str__(self) -> str:
        return comparison_text(self._models, self._tolerance)


def compare(
    baseline: Run | Sweep | str | os.PathLike[str],
    *others: Run | Sweep | str | os.PathLike[str],
    metrics: str | Sequence[str] = (),
    tolerance: float = comparison.TOLERANCE,
    fail_if: str | Sequence[str] = (),
) -> Comparison:
    """Compare runs, sweeps, saved reports or ncu's files, as `ncu-batch compare` does. It needs no GPU.

    `tolerance` is a fraction. A gate that fails raises nothing: see `Comparison.passed`.
    """
    if not tolerance >= 0:
        raise BadInput(f"{tolerance!r} is not a tolerance. Give a fraction, such as 0.05.")
    conditions = [parse_condition(text) for text in _several(fail_if)]
    given = [each.path if isinstance(each, Sweep) else each for each in (baseline, *others)]
    sources = [source_of(each._result) if isinstance(each, Run) else open_source(os.fspath(each)) for each in given]
    return Comparison(compare_sources(sources, tolerance, _several(metrics), conditions), tolerance)


def _several(value: str | Sequence[str]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value)
