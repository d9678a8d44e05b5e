"""The stand-in for nsys. It exports the tables of a real trace, the environment in clear text included."""

import os
import sqlite3
import sys
import time
from collections import defaultdict
from pathlib import Path

from standin.serving import serve

_TABLES = """
CREATE TABLE StringIds (id, value);
CREATE TABLE ANALYSIS_DETAILS (stopTime);
CREATE TABLE DIAGNOSTIC_EVENT (text, globalPid, severity);
CREATE TABLE NVTX_EVENTS (start, end, eventType, text, textId, globalTid);
CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, globalTid, correlationId, nameId);
CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end, deviceId, contextId, streamId, correlationId, globalPid,
    demangledName, mangledName, registersPerThread, staticSharedMemory, gridX, gridY, gridZ, blockX, blockY, blockZ);
"""


def is_fork(pid):
    parent = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1]
    return Path(f"/proc/{pid}/cmdline").read_bytes() == Path(f"/proc/{parent}/cmdline").read_bytes()


class Recorder:
    def __init__(self, flags):
        self.flags = flags
        self.rows, self.strings, self.open = defaultdict(list), {}, defaultdict(list)
        self.began, self.stopped, self.confused = time.monotonic_ns(), False, False

    def string(self, text):
        return self.strings.setdefault(text, len(self.strings))

    def answer(self, message, process):
        if message["pid"] != process.pid and is_fork(message["pid"]) and "--trace-fork-before-exec" not in self.flags:
            return b"."
        now, op, pid = time.monotonic_ns() - self.began, message["op"], 1 << 48 | message["pid"] << 24
        thread, calls = pid | message["thread"], self.rows["CUPTI_ACTIVITY_KIND_RUNTIME"]
        if op == "push":
            self.open[thread].append((now, message["text"]))
        elif op == "pop":
            start, text = self.open[thread].pop()
            self.rows["NVTX_EVENTS"].append((start, now, 59, text, None, thread))
        elif op == "confuse":
            self.confused = "nvtx" in self.flags["--trace"]
        elif op == "lose":
            texts = ("CUDA injection initialized successfully.", "Not all CUDA events might have been collected.")
            self.rows["DIAGNOSTIC_EVENT"] += [(text, pid, 2) for text in texts]
            del self.rows["CUPTI_ACTIVITY_KIND_KERNEL"][-message["launches"] :]
        elif op == "diagnose":
            self.rows["DIAGNOSTIC_EVENT"].append((message["text"], pid, 2))
        else:
            call = message["api"] if op in ("launch", "call") else f"cudaProfiler{op.title()}_v4000"
            calls.append((now, thread, len(calls), self.string(call)))
        if self.confused:
            self.rows["DIAGNOSTIC_EVENT"] = [("Error when processing events: Source ID=", None, 2)]
        elif op == "launch":
            names = self.string(message.get("name", message["kernel"])), self.string(message["kernel"])
            place = (now + 5000, now + 5000 + message["duration"], 0, 1, message["stream"], len(calls) - 1, pid)
            shape = (32, 0, message["grid"], 1, 1, message["block"], 1, 1)
            self.rows["CUPTI_ACTIVITY_KIND_KERNEL"].append((*place, *names, *shape))
        return b"."

    def tick(self, _):
        if (request := Path(os.environ["TMPDIR"], "stop")).exists():
            self.export()
            request.unlink()

    def export(self):
        if self.stopped:
            return
        self.stopped, path = True, self.flags["--output"].replace("%%", "%") + ".sqlite"
        self.string(
            "\0".join(f"{name}={value}" for name, value in os.environ.items()).encode(errors="replace").decode()
        )
        self.rows["StringIds"] = [(number, text) for text, number in self.strings.items()]
        self.rows["ANALYSIS_DETAILS"] = [(time.monotonic_ns() - self.began,)]
        with sqlite3.connect(path) as database:
            database.executescript(_TABLES)
            for table in ("NVTX_EVENTS", "CUPTI_ACTIVITY_KIND_RUNTIME", "CUPTI_ACTIVITY_KIND_KERNEL"):
                if not self.rows[table]:
                    database.execute(f"DROP TABLE {table}")
            for table, rows in self.rows.items():
                if rows:
                    database.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)


def main():
    verb, *arguments = sys.argv[1:]
    if verb == "--version":
        return print("NVIDIA Nsight Systems version 2099.1.1.0")  # newer than any real one on this machine
    if verb == "stop":
        (request := Path(os.environ["TMPDIR"], "stop")).touch()
        while request.exists():
            time.sleep(0.02)
        return 0
    flags = {}
    while arguments[0].startswith("--"):
        flag, _, value = arguments.pop(0).partition("=")
        flags[flag] = value
    print("Collecting data...", flush=True)
    recorder = Recorder(flags)
    status = serve(arguments, recorder.answer, tick=recorder.tick)
    recorder.export()
    return status if status >= 0 else 128 - status
