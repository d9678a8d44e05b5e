"""Starting a program, and answering what it sends."""

import ctypes
import json
import os
import selectors
import socket
import subprocess
import uuid
from contextlib import suppress

_SET_CHILD_SUBREAPER = 36
DEFAULTS = {"grid": 1, "block": 32, "stream": 7, "duration": 5000, "api": "cudaLaunchKernel_v7000"}


def serve(command, answer, variables=None, tick=lambda process: None, wait_for_orphans=False):
    """`answer(message, process)` gives the reply, or None to leave the sender waiting. Returns the exit status."""
    address = f"standin-{uuid.uuid4().hex}"
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(f"\0{address}")  # abstract, so that a kill leaves no file
        server.listen()
        selector = selectors.DefaultSelector()
        selector.register(server, selectors.EVENT_READ)
        if wait_for_orphans:
            ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        process = subprocess.Popen(command, env={**os.environ, **(variables or {}), "STANDIN_SOCKET": address})
        while process.poll() is None:
            tick(process)
            for key, _ in selector.select(0.01):
                if key.fileobj is server:
                    connection = server.accept()[0]
                    selector.register(connection, selectors.EVENT_READ, connection.makefile("rb"))
                    continue
                try:
                    message = {**DEFAULTS, **json.loads(key.data.readline())}
                    key.fileobj.sendall(answer(message, process) or b"")
                except (ValueError, ConnectionError):
                    selector.unregister(key.fileobj)
        with suppress(ChildProcessError):
            while wait_for_orphans:
                os.wait()
        return process.returncode
