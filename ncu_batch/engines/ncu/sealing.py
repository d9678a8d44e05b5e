"""Closing an attempt: proofs from the code that it recorded, its report compressed, and the seal."""

import lzma
import shutil
import socket
from collections.abc import Sequence
from dataclasses import replace

from ncu_batch.engines.ncu.find import Tool
from ncu_batch.engines.ncu.proving import prove, recorded_code
from ncu_batch.engines.ncu.readings import salvage
from ncu_batch.formats.excerpts import copy_without_code
from ncu_batch.model.attempt import Attempt
from ncu_batch.process.process_list import end_members, read_members
from ncu_batch.store.files import replacing
from ncu_batch.store.folder import AttemptFolder, RunFolder


def seal(ncu: Tool, folder: AttemptFolder, attempt: Attempt, earlier: Sequence[Attempt]) -> Attempt:
    """The live report goes last, so this can be done again if it is cut off."""
    if attempt.readings is not None:
        if attempt.plan.sass and attempt.plan.replay != "range":
            known = {(proof.kernel, proof.code) for each in earlier for proof in each.proofs}
            new = recorded_code(attempt.readings) - known
            attempt = replace(attempt, proofs=prove(ncu, folder.live_report, new, attempt.proofs))
        with (
            folder.live_report.open("rb") as live,
            replacing(folder.kept_report) as kept,
            lzma.open(kept, "wb", preset=0) as packed,
        ):
            copy_without_code(live, packed)
    folder.seal(attempt)
    folder.live_report.unlink(missing_ok=True)
    return attempt


def recover(ncu: Tool, run: RunFolder) -> list[Attempt]:
    """The run's attempts, after ending and sealing whatever a killed sitting left open."""
    attempts: list[Attempt] = []
    for folder in run.attempt_folders():
        if folder.sealed:
            attempts.append(folder.read())
            folder.live_report.unlink(missing_ok=True)
        elif folder.begun:
            if folder.start().host == socket.gethostname():
                end_members(read_members(folder.census).values())
            attempts.append(seal(ncu, folder, salvage(folder), attempts))
        else:
            shutil.rmtree(folder.path)
    return attempts
