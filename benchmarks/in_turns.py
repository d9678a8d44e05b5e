"""One of the two programs of `whole_job.py time`. It runs a model of the zoo, and waits while the other has its turn.

python benchmarks/in_turns.py MODEL STEPS STEPS_IN_A_TURN FOLDER alone|counted
"""

import socket
import sys
import time
from pathlib import Path

import torch
from tenacity import retry, stop_after_delay, wait_fixed

PATIENCE = 120  # seconds for the other to start


@retry(stop=stop_after_delay(PATIENCE), wait=wait_fixed(0.1), reraise=True)
def connect(path: Path) -> socket.socket:
    other = socket.socket(socket.AF_UNIX)
    other.connect(str(path))
    return other


def accept(path: Path) -> socket.socket:
    with socket.create_server(str(path), family=socket.AF_UNIX) as server:
        server.settimeout(PATIENCE)
        return server.accept()[0]


def main(model: str, steps: int, turn: int, folder: Path, name: str) -> None:
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "workloads"))
    import zoo

    torch.manual_seed(0)
    step = getattr(zoo, model)()
    step(), step()
    torch.cuda.synchronize()
    other = (accept if name == "alone" else connect)(folder / "turns")
    for first in range(0, steps, turn):
        if (first or name == "counted") and not other.recv(1):
            sys.exit("The other program ended early.")
        began = time.perf_counter()
        if not first:
            torch.cuda.profiler.start()
        for _ in range(min(turn, steps - first)):
            step()
        torch.cuda.synchronize()
        if first + turn >= steps:
            torch.cuda.profiler.stop()
        seconds = time.perf_counter() - began
        with (folder / name).open("a") as file:
            print(round(seconds, 4), file=file)
        other.send(b".")
    if name == "alone":
        other.recv(1)  # shutting down would disturb the other's last turn


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4]), sys.argv[5])
