"""A comparison as JSON and as CSV rows."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import pandas as pd

from ncu_batch.comparison import Comparison, Difference, Member
from ncu_batch.comparison.pairing import Cause
from ncu_batch.comparison.verdicts import amount, worst
from ncu_batch.report.comparison.wording import remarks
from ncu_batch.report.data import FORMAT, total_json


def comparison_json(comparisons: Sequence[Comparison], tolerance: float) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "verdict": worst(each.verdict for each in comparisons),
        "tolerance": tolerance,
        "comparisons": [
            {
                "name": each.name,
                "verdict": each.verdict,
                "runs": [member_json(member) for member in each.members],
                "metrics": {name: asdict(agreement) for name, agreement in each.metrics.items()},
                "differences": [
                    {"runs": [each.baseline, place], **_difference_json(found)}
                    for place, found in each.differences.items()
                ],
                "warnings": list(remarks(each)),
            }
            for each in comparisons
        ],
    }


def member_json(member: Member) -> dict[str, Any]:
    result = member.result
    return {
        "path": member.label,
        "state": member.state,
        "reason": member.reason or None,
        "launches": result.launches if result else None,
        "totals": {name: total_json(total) for name, total in result.totals.items()} if result else {},
    }


def _difference_json(found: Difference) -> dict[str, Any]:
    def with_names(fields: list[tuple[str, Any]]) -> dict[str, Any]:
        return {key: value.name.lower() if isinstance(value, Cause) else value for key, value in fields}

    plain = asdict(found, dict_factory=with_names)
    changes = [{"what": what, "values": values} for what, values in found.changes.items()]
    return {"changes": changes, "parting": plain["divergence"], "metrics": plain["splits"]}


def comparison_rows(comparisons: Sequence[Comparison]) -> pd.DataFrame:
    """Returns a row for each metric of each run. The causes add up to `difference`, the change from the baseline."""
    causes = {cause: cause.name.lower() for cause in Cause}
    rows = []
    for each in comparisons:
        for name, agreement in each.metrics.items():
            for place, member in enumerate(each.members):
                row: dict[str, Any] = {"name": each.name, "metric": name, "verdict": agreement.verdict}
                row |= {"spread": agreement.spread, "run": member.label, "value": amount(member.total(name))}
                row |= {"unit": agreement.unit, "complete": member.settled(name)}
                split = each.differences[place].splits.get(name) if place in each.differences else None
                if split:
                    row |= {"difference": split.difference} | dict.fromkeys(causes.values(), 0)
                    row |= {causes[share.cause]: share.difference for share in split.causes}
                rows.append(row)
        if not each.metrics:
            rows.append({"name": each.name, "verdict": each.verdict})
    columns = ["name", "metric", "verdict", "spread", "run", "value", "unit", "complete", "difference"]
    return pd.DataFrame(rows, columns=[*columns, *causes.values()], dtype=object)
