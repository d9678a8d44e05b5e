"""What real releases of ncu print of a recording must total as the recording does."""

import os
import subprocess
from pathlib import Path

import pytest

from ncu_batch.importers import load_files

RECORDINGS = Path(__file__).resolve().parents[1] / "recordings"
NCUS = [path for path in os.environ.get("NCU_BATCH_TEST_NCU", "").split(":") if path]
pytestmark = pytest.mark.skipif(not NCUS, reason="NCU_BATCH_TEST_NCU names no real ncu")
PAGES = ["", "--page raw", "--print-summary per-kernel", "--print-summary per-kernel --page raw"]
PAGES += ["--print-summary per-gpu"]
DETAILS = ["--print-fp", "--print-metric-name label-name", "--page raw --print-metric-instances values"]


@pytest.mark.parametrize("ncu", NCUS or [None])
@pytest.mark.parametrize("style", ["", "--csv"])
@pytest.mark.parametrize("recording", ["gemms", "ladder", "handshake_range"])
def test_every_printed_form_gives_the_totals_of_its_report(tmp_path, ncu, style, recording):
    report = RECORDINGS / f"{recording}.ncu-rep"
    expected = load_files([str(report)])
    for options in PAGES[:2] if "range" in recording else PAGES + DETAILS:
        command = [ncu, "--import", report, "--print-units", "base", *style.split(), *options.split()]
        (tmp_path / "printed").write_bytes(subprocess.run(command, capture_output=True, check=True).stdout)
        result = load_files([str(tmp_path / "printed")])
        assert (result.launches, result.kernels, result.warnings) == (expected.launches, expected.kernels, ()), options
        # Only the raw page shows the duration that every report holds.
        hidden = set() if "raw" in options else {"time", "gpu__time_duration.sum"}
        assert result.totals == {name: each for name, each in expected.totals.items() if name not in hidden}, options
