"""Closing an attempt: proofs from the code that it recorded, its report compressed, and the seal."""

import lzma
from collections.abc import Sequence
from dataclasses import replace

from ncu_batch.engines.ncu.find import Tool
from ncu_batch.engines.ncu.proving import prove, recorded_code
from ncu_batch.engines.ncu.records import NcuAttempt, live_report, write_attempt
from ncu_batch.formats.excerpts import copy_without_code
from ncu_batch.store.files import replacing
from ncu_batch.store.folder import AttemptFolder


def seal(ncu: Tool, folder: AttemptFolder, attempt: NcuAttempt, earlier: Sequence[NcuAttempt]) -> NcuAttempt:
    """The live report goes last, so this can be done again if it is cut off."""
    if attempt.readings is not None:
        if attempt.plan.sass and attempt.plan.replay != "range":
            known = {(proof.kernel, proof.code) for each in earlier for proof in each.proofs}
            new = recorded_code(attempt.readings) - known
            attempt = replace(attempt, proofs=prove(ncu, live_report(folder), new, attempt.proofs))
        with (
            live_report(folder).open("rb") as live,
            replacing(live_report(folder).with_suffix(".ncu-rep.xz")) as kept,
            lzma.open(kept, "wb", preset=0) as packed,
        ):
            copy_without_code(live, packed)
    write_attempt(folder, attempt)
    live_report(folder).unlink(missing_ok=True)
    return attempt
