"""Putting the stand-ins where a test's ncu-batch will find them."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def install(folder):
    """Returns the variables that select them. Like the real one, `ncu` is a shell script that passes no signal on."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for name, module in (("ncu", "ncu"), ("nsys", "nsys"), ("nvidia-smi", "nvidia_smi")):
        code = f"import sys; sys.path.insert(0, {str(HERE.parent)!r}); from standin.{module} import main; exit(main())"
        command = shlex.join([sys.executable, "-I", "-S", "-c", code.replace("exit(", "sys.exit(")])
        (folder / name).write_text(f'#!/bin/sh\n{command} "$@"\nexit $?\n')
        (folder / name).chmod(0o755)
    if compiler := shutil.which("cc"):
        subprocess.run(
            [compiler, "-w", "-shared", "-fPIC", "-o", folder / "libcuda.so.1", HERE / "libcuda.c"], check=True
        )
    return {
        "PATH": f"{folder}{os.pathsep}{os.environ['PATH']}",
        "LD_LIBRARY_PATH": str(folder),
        "NCU_BATCH_CUPTI": str(folder / "no-libcupti"),  # which leaves the ncu engine alone
        "XDG_CACHE_HOME": str(folder / "cache"),
    }
