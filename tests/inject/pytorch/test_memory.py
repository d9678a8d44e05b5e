"""Peak memory, against an allocator that keeps torch's statistics."""

from types import SimpleNamespace

import pytest

from ncu_batch.inject.pytorch.memory import Peaks


class Allocator:
    now = peak = 0

    def allocate(self, size):
        self.now += size
        self.peak = max(self.peak, self.now)

    def stats(self, device):
        stat = {"current": self.now, "peak": self.peak}
        return {"num_ooms": 0, "allocated_bytes": {"all": dict(stat)}, "oversize_segments": dict(stat)}

    def reset(self, device):
        self.peak = self.now


@pytest.fixture
def setup():
    allocator, marks = Allocator(), []
    calls = {"_cuda_memoryStats": allocator.stats, "_cuda_resetPeakMemoryStats": allocator.reset}
    torch = SimpleNamespace(
        _C=SimpleNamespace(**calls, _cuda_getDevice=lambda: 0), cuda=SimpleNamespace(is_initialized=lambda: True)
    )
    return allocator, torch._C, Peaks(torch, lambda kind, text: marks.append(text)), marks


def test_a_module_has_its_own_peak_and_a_parent_the_highest(setup):
    allocator, _, peaks, marks = setup
    allocator.allocate(10)
    parent = peaks.measure("Net", ())
    for path, size in ("Net.big", 500), ("Net.small", 20):
        stop = peaks.measure(path, ())
        allocator.allocate(size)
        allocator.allocate(-size)
        stop()
    parent()
    assert marks == ["510|Net.big", "30|Net.small", "510|Net"]


def test_the_program_reads_the_peaks_it_would_have_read(setup):
    allocator, calls, peaks, _ = setup
    allocator.allocate(900)
    allocator.allocate(-800)
    peaks.measure("Net", ())()
    assert calls._cuda_memoryStats(0)["allocated_bytes"]["all"]["peak"] == 900
    assert calls._cuda_memoryStats(0)["oversize_segments"]["peak"] == 900
    calls._cuda_resetPeakMemoryStats(0)
    assert calls._cuda_memoryStats(0)["allocated_bytes"]["all"]["peak"] == 100
