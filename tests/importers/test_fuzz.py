"""Damaged text ends in a result or a clear error. NCU_BATCH_FUZZ_ROUNDS sets how long to try."""

import csv
import json
import os
import random

from formats import forms

from ncu_batch.importers import load_files, load_kernels
from ncu_batch.model.errors import BadInput
from ncu_batch.report.data import result_json
from ncu_batch.report.text import summary

ROUNDS = int(os.environ.get("NCU_BATCH_FUZZ_ROUNDS", "300"))
NSYS = (
    'Time (%),Total Time (ns),Instances,Avg (ns),Name\n99.2,120639,12,10053.3,"rung(int, int)"\n0.8,10,1,10.0,k\n',
    "Start (ns),Duration (ns),CorrId,GrdX,GrdY,GrdZ,BlkX,BlkY,BlkZ,Device,Strm,Name\n7,26,1,1,1,1,32,1,1,H (0),14,k\n",
)
WORDS = (
    *'",;\t\n\r\0 .-()[]²٣\xa0\ufeff',
    *("", "nan", "n/a", "1e99", "1.000", "1,234", "9" * 400, "-1", "0", "Gbyte", "range", "Duration", "\x1b[", '""'),
    *("==ERROR== ", "Section:", "-----", ", Context 1, Stream 2", ", Invocations 0", "Metric Name", "ID", "x__y.sum"),
)


def damaged(rng):
    known, locale = forms.launches(rng.random(), rng.randint(1, 3)), rng.choice(list(forms.LOCALES))
    texts = [form(known, locale) for form in rng.sample(forms.CSVS + forms.LOGS, 2)]
    texts += [rng.choice(forms.CSVS)(known, locale, delimiter=";", quoting=csv.QUOTE_MINIMAL), rng.choice(NSYS)]
    text = rng.choice(texts)
    for _ in range(rng.randint(1, 6)):
        start, other = rng.randint(0, len(text)), rng.choice(texts)
        piece = other[rng.randrange(len(other)) :][: rng.randrange(300)] if rng.random() < 0.3 else rng.choice(WORDS)
        text = text[:start] + piece + text[start + rng.choice((0, 0, 1, 1, 3, 10, 100, 5000)) :]
    data = text.encode(rng.choice(("utf-8", "utf-8", "utf-16")))
    return data if rng.random() < 0.9 else data[: rng.randint(0, len(data))] + rng.randbytes(5)


def test_damaged_text_ends_in_a_result_or_a_clear_error(tmp_path):
    path, outcomes = tmp_path / "file", set()
    for seed in range(ROUNDS):
        path.write_bytes(damaged(random.Random(seed)))
        try:
            result = load_files([str(path)] * (1 + seed % 2)) if seed % 3 else load_kernels(str(path))
        except BadInput as error:
            assert str(error).startswith(f"{path}: "), seed
            outcomes.add(error.exit_code)
            continue
        assert summary(result), seed
        for total in json.loads(json.dumps(result_json(result), allow_nan=False))["totals"].values():
            assert total["measured"] + total["missing"] == result.launches, seed
        outcomes.add(result.exit_code)
    assert outcomes == {0, 2, 3}
