"""Runs a short helper command."""

import os
import subprocess


def call(*command: str, timeout: float = 120) -> tuple[int, str]:
    """A short command's exit status and output, in the C locale so that numbers and messages are predictable."""
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**os.environ, "LC_ALL": "C"},
            timeout=timeout,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return 1, str(error)
    return done.returncode, done.stdout.decode(errors="replace")
