"""The stand-in for nvidia-smi. STANDIN_GPU holds JSON: `id`, `name`, `capability`, `clock`, `count`, and
`gone`, a file that hides the GPUs.
"""

import json
import os
import sys


def main():
    settings = json.loads(os.environ.get("STANDIN_GPU", "{}"))
    if os.path.exists(settings.get("gone", "")):
        print("No devices were found")
        return 6
    fields = next(word for word in sys.argv if word.startswith("--query-gpu=")).partition("=")[2].split(",")
    for index in range(settings.get("count", 1)):
        values = {
            "index": index,
            "uuid": f"GPU-standin-{settings.get('id', 0)}-{index}",
            "name": settings.get("name", "NVIDIA Stand-in"),
            "compute_cap": settings.get("capability", "9.0"),
            "driver_version": "580.178.04",
            "clocks.max.sm": settings.get("clock", 1980),
            "memory.used": 0,
            "utilization.gpu": 100,
        }
        print(", ".join(str(values[field]) for field in fields))
    return 0
