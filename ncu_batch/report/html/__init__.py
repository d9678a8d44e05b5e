"""One self-contained page for a run, a sweep or a comparison.

Python decides what the page says, as the plain data of `blocks`. page.js draws that data, always as text.
"""

from ncu_batch.report.html.comparison import comparison_page
from ncu_batch.report.html.run import run_page
from ncu_batch.report.html.sweep import sweep_page

__all__ = ["comparison_page", "run_page", "sweep_page"]
