"""Stands in for a CUDA build's NVTX and for the driver. The injected sitecustomize has to chain to this one."""

import ctypes
import os
import sys
import types


class Finder:
    def find_spec(self, name, path=None, target=None):
        if name == "torch.cuda.nvtx":
            ctypes.CDLL(os.path.join(os.environ["BUILT"], "libcuda.so.1"))
            library = ctypes.CDLL(os.path.join(os.environ["BUILT"], "nvtx.so"))
            library.install()
            sys.modules["torch._C"]._nvtx = types.SimpleNamespace(
                markA=lambda text: library.event(b"mark", text.encode()),
                rangePushA=lambda text: library.event(b"push", text.encode()),
                rangePop=lambda: library.event(b"pop", b""),
            )


sys.meta_path.insert(0, Finder())
