"""Hashes of the program's files, which show whether it has changed."""

import hashlib
import os
from collections.abc import Iterable


def fingerprints(paths: Iterable[str], cwd: str) -> dict[str, str]:
    found = {}
    for path in paths:
        digest = hashlib.sha256()
        try:
            with open(os.path.join(cwd, path), "rb") as file:
                while piece := file.read(1 << 20):
                    digest.update(piece)
        except OSError:
            continue
        found[path] = digest.hexdigest()[:24]
    return found
