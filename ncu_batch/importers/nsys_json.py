"""Imports the output of `nsys stats --format json`: for each report, an array with an object a row."""

import json
import re

from ncu_batch.formats.exports.launches import Export, FileLaunches
from ncu_batch.formats.exports.nsys_stats import NsysReports
from ncu_batch.formats.exports.source import Options, Source, whole_text
from ncu_batch.formats.exports.table import Header, Table
from ncu_batch.model.errors import BadInput

_ARRAY = re.compile(r"^[ \t]*(?=\[\s*\{)|(?<=\])(?=\[\s*\{)", re.M)


def matches(source: Source) -> bool:
    text = source.head_text
    return bool(re.search(r'"(?:Total Time|Duration|Kernel Dur) ?\(\w+\)"\s*:', text) and _ARRAY.search(text))


def read(source: Source, options: Options) -> Export:
    text, forms, end, line = whole_text(source), FileLaunches("point"), 0, 1
    reports = NsysReports(forms)
    while array := _ARRAY.search(text, end):
        for announcement in text[end : array.end()].splitlines():
            reports.take_announcement(announcement)
        line += text.count("\n", end, array.end())
        try:
            rows, end = json.JSONDecoder(parse_float=str, parse_int=str).raw_decode(text, array.end())
        except (ValueError, RecursionError) as error:
            raise BadInput(f"its JSON is cut off or damaged ({error}). Run `nsys stats` again.") from None
        titles = list(dict.fromkeys(title for row in rows if isinstance(row, dict) for title in row))
        if isinstance(table := reports.table(Header(titles), "JSON"), Table):
            for place, row in enumerate(rows, 1):
                cells = [str(row.get(title) or "") if isinstance(row, dict) else "" for title in titles]
                if not table.take([*cells, ""], line):
                    raise BadInput(f"row {place} of the array at line {line} has no count or no time. Fill it in.")
        line += text.count("\n", array.end(), end)
    reports.drop_repeats()
    filled = [launches for launches in forms.values() if any(launches.counts)]
    if len(filled) != 1:
        fault = "mixes summaries and traces" if filled else "has no kernel report"
        raise BadInput(f"this output of nsys {fault}. Make one with `nsys stats -r cuda_gpu_kern_sum -f json REPORT`.")
    return filled[0].export()
