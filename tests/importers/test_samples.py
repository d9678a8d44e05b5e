"""Other people's files, which are kept outside the repository."""

import json
from pathlib import Path

import pytest

from ncu_batch.importers import load_files, load_kernels
from ncu_batch.model.errors import BadInput

SAMPLES = Path(__file__).resolve().parents[3] / "shared" / "samples"
if not (SAMPLES / "MANIFEST.json").exists():
    pytest.skip(f"the samples are not in {SAMPLES}", allow_module_level=True)


@pytest.mark.parametrize("sample", json.loads((SAMPLES / "MANIFEST.json").read_text()), ids=lambda each: each["file"])
def test_a_sample_gives_what_its_manifest_expects(sample):
    path, expect = str(SAMPLES / sample["file"]), sample["expect"]

    def load():
        return load_files([path]) if sample["verb"] == "sum" else load_kernels(path)

    if "error" in expect:
        with pytest.raises(BadInput, match=expect["error"]):
            load()
        return
    result = load()
    assert (result.launches, result.kernels) == (expect["launches"], expect["kernels"])
    assert {name: result.totals[name].value for name in expect["totals"]} == pytest.approx(expect["totals"], rel=1e-14)
    assert {name: total.missing for name, total in result.totals.items() if total.missing} == expect["missing"]
    assert bool(set(result.details.rounded or ()) & set(expect["totals"])) == expect.get("rounded", False)
    assert result.exit_code == (3 if expect["missing"] else 0)
