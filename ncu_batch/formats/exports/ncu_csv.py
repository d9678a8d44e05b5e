"""Telling ncu's CSVs by their header."""

from ncu_batch.formats.exports.cells import Columns
from ncu_batch.formats.exports.ncu_launches import NAMES
from ncu_batch.formats.exports.ncu_long import Long
from ncu_batch.formats.exports.ncu_wide import Wide
from ncu_batch.formats.exports.table import Sheets, Table


def ncu_table(columns: Columns, sheets: Sheets) -> Table | None:
    """The table that this header begins, if it is one of ncu's."""
    name = columns.find(*NAMES)
    if columns.has("Metric Name") and (name is not None or columns.has("ID")):
        if columns.has("Metric Value") or columns.has("Invocations", "Average"):
            return Long(columns, sheets)
    elif columns.has("ID", "Process ID") or (name is not None and any("__" in title for title in columns.titles)):
        return Wide(columns, sheets)
    return None
