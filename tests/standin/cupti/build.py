"""Compiles the stand-in and the engine's library. What has been compiled is kept under build/, by its sources."""

import fcntl
import hashlib
import importlib.util
import subprocess
from pathlib import Path

from standin.cupti.cubin import cubin

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
NATIVE = ROOT / "ncu_batch" / "inject" / "native"
SHARED = ("-shared", "-fPIC", "-Wl,-z,nodelete")


def in_wheels(*parts):
    """Returns the places of NVIDIA's wheels that exist, in the order of `parts`."""
    nvidia = importlib.util.find_spec("nvidia")
    places = (Path(root, part) for part in parts for root in (nvidia.submodule_search_locations if nvidia else ()))
    return [place for place in places if place.exists()]


def compiler_flags():
    headers = in_wheels(*(f"{part}/include" for part in ("cuda_cupti", "cuda_runtime", "nvtx", "cu13")))
    real_cupti = f'-DREAL_CUPTI_FOLDER="{in_wheels("cuda_cupti/lib")[0]}"'
    return ["-std=c++17", real_cupti, *(f"-isystem{folder}" for folder in headers)]


def compiled(name, folder, *flags):
    """Compiles a folder's C++ files as one, since NVIDIA's headers take most of the time."""
    command = ["c++", *compiler_flags(), "-x", "c++", "-", "-x", "none", *map(str, flags), "-pthread", "-ldl"]
    sources = sorted([*folder.glob("*.cpp"), *folder.glob("*.h")])
    digest = hashlib.sha256(repr((command, [source.read_bytes() for source in sources])).encode()).hexdigest()[:16]
    path = ROOT / "build" / "tests" / digest / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name("lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # against pytest's other workers
        if not path.exists():
            text = "".join(f'#include "{source}"\n' for source in sources if source.suffix == ".cpp")
            subprocess.run([*command, "-o", path.with_name("draft")], input=text, text=True, check=True)
            path.with_name("draft").rename(path)
    return path


def standin_library():
    return compiled("libcuda.so.1", HERE, *SHARED, "-Wl,-Bsymbolic")


def engine_library():
    """Returns the library that the install built, unless a source has changed since."""
    built = NATIVE / "libncu_batch.so"
    changed = max(source.stat().st_mtime for pattern in ("*.cpp", "*.h") for source in NATIVE.glob(pattern))
    if built.exists() and built.stat().st_mtime >= changed:
        return built
    return compiled(built.name, NATIVE, *SHARED, "-fvisibility=hidden")


def add_cupti(variables):
    """Takes the variables of `standin.install.install`, and returns those that also select the cupti engine."""
    folder, library = Path(variables["LD_LIBRARY_PATH"]), standin_library()
    (folder / "tiny_matmul.cubin").write_bytes(cubin({"tiny_matmul": ["HMMA.16816.F32"]}))
    return {
        **variables,
        "LD_LIBRARY_PATH": str(library.parent),
        "NCU_BATCH_CUPTI": str(library),
        "NCU_BATCH_LIBRARY": str(engine_library()),
        "STANDIN_PLAIN_DRIVER": str(folder / "libcuda.so.1"),
        "STANDIN_TINY_MATMUL": str(folder / "tiny_matmul.cubin"),
    }
