"""Measures the peak of the memory that torch's allocator has allocated during each module's call.

The allocator keeps one peak, so it is reset at every call. The program still reads the peaks it would have read.
"""

import threading
from typing import Any, Callable, Dict, Iterator, List, Optional, Tuple

from .wrapping import after_fork, around, note


class Peaks:
    def __init__(self, torch: Any, mark: Callable[[str, str], None]) -> None:
        self._torch, self._mark = torch, mark
        self._read: Any = getattr(torch._C, "_cuda_memoryStats", None)
        self._reset: Any = getattr(torch._C, "_cuda_resetPeakMemoryStats", None)
        self._hidden: Dict[int, Dict[Tuple[str, str], int]] = {}
        self._open: Dict[object, List[int]] = {}
        self._highest: Dict[str, int] = {}
        self._renew_lock()
        after_fork(self._renew_lock)
        for name in ("_cuda_memoryStats", "_accelerator_getDeviceStats"):
            around(torch._C, name, self._program_reads)
        for name in ("_cuda_resetPeakMemoryStats", "_accelerator_resetPeakStats"):
            around(torch._C, name, self._program_resets)

    def measure(self, path: str, inputs: Any) -> Optional[Callable[[], None]]:
        torch = self._torch
        if self._read is None or not torch.cuda.is_initialized():
            return None
        devices = (each.get_device() for each in inputs if type(each) is torch.Tensor and each.is_cuda)
        device, call = next(devices, None), object()
        if device is None:
            device = torch._C._cuda_getDevice()
        with self._lock:
            self._collect(device)
            self._open[call] = [device, 0]

        def stop() -> None:
            with self._lock:
                self._collect(device)
                peak = self._open.pop(call)[1]
            if peak > self._highest.get(path, 0):
                self._highest[path] = peak
                self._mark("peak", "{}|{}".format(peak, path))

        return stop

    def _collect(self, device: int) -> None:
        if self._read is None:
            return
        try:
            stats = self._read(device)
            self._reset(device)
        except RuntimeError:
            self._read = None
            note("This program's CUDA allocator keeps no statistics, so modules have no peak memory.")
            return
        hidden = self._hidden.setdefault(device, {})
        for key, stat in _with_peaks(stats):
            if stat["peak"] > hidden.get(key, 0):
                hidden[key] = stat["peak"]
        for call in self._open.values():
            if call[0] == device:
                call[1] = max(call[1], stats["allocated_bytes"]["all"]["peak"])

    def _program_reads(self, args: Any, kwargs: Any) -> Callable[[Any], None]:
        def restore_peaks(stats: Any) -> None:
            hidden = self._hidden.get(args[0], {})
            for key, stat in _with_peaks(stats or {}):
                stat["peak"] = max(stat["peak"], hidden.get(key, 0))

        return restore_peaks

    def _program_resets(self, args: Any, kwargs: Any) -> None:
        with self._lock:
            if args[0] in self._hidden:
                self._collect(args[0])
                del self._hidden[args[0]]

    def _renew_lock(self) -> None:
        self._lock = threading.RLock()


def _with_peaks(stats: Dict[str, Any]) -> Iterator[Tuple[Tuple[str, str], Dict[str, int]]]:
    for name, pools in stats.items():
        if isinstance(pools, dict):
            for pool, stat in (("", pools),) if "peak" in pools else pools.items():
                if isinstance(stat, dict) and "peak" in stat:
                    yield (name, pool), stat
