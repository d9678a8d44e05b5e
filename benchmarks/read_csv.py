"""Measures the time and peak memory of `ncu-batch sum` on a large CSV: python benchmarks/read_csv.py [--launches N]"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

COUNTERS = [
    f"sm__ops_path_tensor_src_{ending}.sum"
    for ending in ("bf16_dst_fp32", "fp16", "tf32_dst_fp32", "fp64", "fp8", "int8", "int1")
]
HEAD = '"ID","Process ID","Process Name","Host Name","Kernel Name","Context","Stream","Block Size","Grid Size","Device","CC"'  # noqa: E501
KERNELS = 50


def value(launch: int, place: int) -> int:
    return (launch * 7919 + place) % 10**9 * 512


def lines(form: str, launches: int, counters: list[str]) -> Iterator[str]:
    """As ncu prints under an English locale, with thousands separators."""
    if form == "long":
        yield f'{HEAD},"Section Name","Metric Name","Metric Unit","Metric Value"\n'
    else:
        yield HEAD + "".join(f',"{counter}"' for counter in counters) + "\n"
        yield ",".join(['""'] * (11 + len(counters))) + "\n"
    for launch in range(launches):
        name = f"void at::native::vectorized_elementwise_kernel<4, Functor{launch % KERNELS}<float>>(int, T2, T3)"
        head = (
            f'"{launch}","805","python3","127.0.0.1","{name}","1","7","(128, 1, 1)","({launch % 97}, 1, 1)","0","9.0"'
        )
        cells = [f'"{value(launch, place):,}"' for place in range(len(counters))]
        if form == "long":
            for counter, cell in zip(counters, cells, strict=True):
                yield f'{head},"Command line profiler metrics","{counter}","",{cell}\n'
        else:
            yield ",".join([head, *cells]) + "\n"


def measure(form: str, launches: int, metrics: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "launches.csv")
        with path.open("w") as file:
            file.writelines(lines(form, launches, COUNTERS[:metrics]))
        start = time.perf_counter()
        command = [sys.executable, "-m", "ncu_batch", "sum", str(path), "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            assert process.stdout is not None
            output = process.stdout.read()
            usage = os.wait4(process.pid, 0)[2]
        seconds, size = time.perf_counter() - start, path.stat().st_size
    totals = json.loads(output)["totals"]
    for place, counter in enumerate(COUNTERS[:metrics]):
        assert totals[counter]["value"] == sum(value(launch, place) for launch in range(launches)), counter
    print(
        f"{form}, {launches:,} launches x {metrics} metrics, {size / 1e6:,.0f} MB: {seconds:.1f} s wall, "
        f"{usage.ru_utime + usage.ru_stime:.1f} s CPU, {usage.ru_maxrss * 1024 / 1e6:,.0f} MB peak",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--launches", type=int, default=1_000_000)
    launches = parser.parse_args().launches
    for form, share, metrics in (("long", 4, 1), ("long", 1, 1), ("long", 1, 7), ("wide", 1, 7)):
        measure(form, launches // share, metrics)


if __name__ == "__main__":
    main()
