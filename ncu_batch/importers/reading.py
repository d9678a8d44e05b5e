"""What the importers of all formats share."""

from dataclasses import dataclass

import pandas as pd

from ncu_batch.model.errors import BadInput

_COLUMNS = ["kernel", "name", "process", "device", "stream", "grid", "block", "duration"]


@dataclass(frozen=True)
class Options:
    path: str
    counters: bool  # whether the counters' values are wanted, or only the launches
    decimal: str | None = None
    nsys: str | None = None

    def refuse_counters(self, what: str) -> None:
        if self.counters:
            raise BadInput(f"this is {what}, which has times but no counters. Use: ncu-batch kernels {self.path}")


def launch_columns(launches: pd.DataFrame) -> pd.DataFrame:
    """Returns the columns that an import keeps, with `process` in place of `pid`."""
    process = launches["pid"].astype("category").cat.rename_categories(lambda pid: f"pid {pid}")
    return launches.assign(process=process)[_COLUMNS].reset_index(drop=True)
