"""One self-contained page for a run, a sweep or a comparison.

Python decides what the page says, as the plain data of `blocks`; page.js draws that data, and only ever as text.
"""

from collections.abc import Sequence

from ncu_batch.comparison import Comparison
from ncu_batch.report.html.comparison import comparison_views
from ncu_batch.report.html.document import document
from ncu_batch.report.html.run import MOST_LAUNCHES, run_view
from ncu_batch.report.html.sweep import sweep_views
from ncu_batch.report.sweep.models import Model
from ncu_batch.totals.table import Result

__all__ = ["comparison_page", "run_page", "sweep_page"]


def run_page(result: Result) -> str:
    return document([run_view(result, MOST_LAUNCHES)])


def sweep_page(title: str, models: Sequence[Model]) -> str:
    return document(sweep_views(title, models))


def comparison_page(sources: Sequence[str], comparisons: Sequence[Comparison], tolerance: float) -> str:
    return document(comparison_views(" vs ".join(sources), comparisons, tolerance))
