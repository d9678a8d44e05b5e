"""All attempts of a run, joined launch by launch, or the reason why they must not be joined."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ncu_batch.engines.ncu.alignment import Alignment, align, describe
from ncu_batch.engines.ncu.messages import hides_launches
from ncu_batch.engines.ncu.range_check import RangeCheck, check_range
from ncu_batch.engines.ncu.records import NcuAttempt
from ncu_batch.metrics.counters import NCU_DURATION, is_exact
from ncu_batch.model.attempt import Proof
from ncu_batch.model.formula import profiled_counters
from ncu_batch.model.launch import Floats, Indices, Inventory, Mask, categories, codes, union
from ncu_batch.model.run import Job
from ncu_batch.totals.proofs import immovable, proof_of
from ncu_batch.totals.selection import selected
from ncu_batch.totals.table import Number, exact_sum

_UNSEEN = -2  # in place of a proof: no attempt has recorded this launch's code


def launch_proofs(proofs: Sequence[Proof], readings: pd.DataFrame) -> Indices:
    """Each reading's place in `proofs`, or -1."""
    kernel, code = readings["kernel"], readings["code"]
    return proof_of(proofs, categories(kernel), categories(code), np.stack([codes(kernel), codes(code)], axis=1))


@dataclass(frozen=True, eq=False)
class _Joined:
    attempts: list[tuple[NcuAttempt, Alignment]]
    values: dict[str, Floats]
    disagreement: str | None


def _missed_its_overlap(attempt: NcuAttempt, alignment: Alignment, earlier: dict[str, Floats]) -> bool:
    """It ended before any of the launches that were to show whether it may be joined, so it is not."""
    exact = [earlier[counter] for counter in attempt.plan.counters if is_exact(counter)]
    planned = any((values[alignment.expected] > 0).any() for values in exact)
    return planned and not attempt.outcome.whole and not any((values[alignment.launches] > 0).any() for values in exact)


def _sums(attempt: NcuAttempt) -> dict[str, Number]:
    ranges = attempt.readings
    assert ranges is not None
    return {c: exact_sum(ranges[c].to_numpy()) for c in attempt.plan.counters if ranges[c].notna().all()}


@dataclass(frozen=True, eq=False)
class Measurements:
    """Masks and values have an entry for every launch of the inventory, selected or not."""

    job: Job
    inventory: Inventory
    attempts: Sequence[NcuAttempt]

    @cached_property
    def counters(self) -> tuple[str, ...]:
        """`time` alone needs no ncu, unless the inventory may lack launches."""
        counters, facts = profiled_counters(self.job.formulas), self.inventory.facts
        return (NCU_DURATION,) if not counters and (facts.cut_short or facts.uploads_graphs) else counters

    @cached_property
    def warnings(self) -> list[str]:
        """What ncu warned of, in all attempts."""
        return list(dict.fromkeys(warning for attempt in self.attempts for warning in attempt.warnings))

    @cached_property
    def has_unseen_launches(self) -> bool:
        """True if ncu said that it passes over launches which may be in scope."""
        in_scope = self.drift or (self.inventory.launches["graph"].to_numpy() & self.selected).any()
        return any(map(hides_launches, self.warnings)) and bool(in_scope)

    @cached_property
    def selected(self) -> Mask:
        return selected(self.inventory, self.job.request.scope)

    @cached_property
    def proofs(self) -> tuple[Proof, ...]:
        return tuple({(p.kernel, p.code): p for attempt in self.attempts for p in attempt.proofs}.values())

    @cached_property
    def aligned(self) -> list[tuple[NcuAttempt, Alignment]]:
        """The attempts that measure launch by launch."""
        per_launch = (a for a in self.attempts if a.plan.purpose in ("screen", "measure") and a.plan.replay != "range")
        return [(attempt, align(self.inventory, self.job.request.scope, attempt)) for attempt in per_launch]

    @cached_property
    def racy(self) -> bool:
        """Launches don't come in one fixed order, so nothing can be resumed in the middle of a kernel."""
        return self.inventory.parallel or any(alignment.reordered for _, alignment in self.aligned)

    @property
    def values(self) -> dict[str, Floats]:
        return self._joined.values

    @cached_property
    def drift(self) -> str | None:
        """How the program was first seen to differ between starts."""
        if self.inventory.facts.cut_short:
            return "nsys lost some launches, because its buffers were full or a process ended abruptly"
        parted = next((alignment.parted for _, alignment in self.aligned if alignment.parted), None)
        return parted or self._joined.disagreement or self._range_drift()

    @cached_property
    def _joined(self) -> _Joined:
        """Equal names and grids don't prove equal work, so launches that two attempts share must read the same."""
        values = {counter: np.full(self.inventory.size, np.nan) for counter in self.counters}
        disagreement, joined = None, []
        for attempt, alignment in self.aligned:
            if attempt.readings is None or not len(alignment.rows) or _missed_its_overlap(attempt, alignment, values):
                continue
            joined.append((attempt, alignment))
            for counter in attempt.plan.counters:
                old, new = values[counter], np.full(self.inventory.size, np.nan)
                new[alignment.launches] = attempt.readings[counter].to_numpy()[alignment.rows]
                differing = np.flatnonzero(np.abs(old - new) > 0)
                if is_exact(counter) and len(differing) and not disagreement:
                    at = differing[0]
                    amounts = f"{old[at]:,.0f} at one start and {new[at]:,.0f} at another"
                    disagreement = f"{describe(self.inventory, int(at))} counted {amounts}"
                values[counter] = np.where(self._superseded(old, new), new, old)
        return _Joined(joined, values, disagreement)

    def _superseded(self, old: Floats, new: Floats) -> Mask:
        if not self.racy:
            return np.isnan(old)
        # Which launch is which is less sure here, so all of a kernel's launches come from one attempt.
        kernel = self.inventory.kernel
        better: Mask = np.bincount(kernel, ~np.isnan(new)) > np.bincount(kernel, ~np.isnan(old))
        return better[kernel]

    @cached_property
    def _proof(self) -> Indices:
        """Each launch's place in `proofs`; -1 if its code was recorded but proves nothing, else _UNSEEN."""
        proof = np.full(self.inventory.size, _UNSEEN, dtype=np.int64)
        for attempt, alignment in self._joined.attempts:
            if attempt.plan.sass and attempt.readings is not None:
                proof[alignment.launches] = launch_proofs(self.proofs, attempt.readings)[alignment.rows]
        return proof

    @cached_property
    def _spans(self) -> tuple[Indices, Indices]:
        """For each kernel, the lowest and highest proof among its launches: equal if they all had one code."""
        seen = self._proof != _UNSEEN
        low = np.full(len(self.inventory.kernels), len(self.proofs), dtype=np.int64)
        high = np.full(len(self.inventory.kernels), _UNSEEN, dtype=np.int64)
        np.minimum.at(low, self.inventory.kernel[seen], self._proof[seen])
        np.maximum.at(high, self.inventory.kernel[seen], self._proof[seen])
        return low, high

    @cached_property
    def screened(self) -> Mask:
        """For each kernel, whether the code of one of its launches has been recorded."""
        return np.not_equal(self._spans[1], _UNSEEN)

    @cached_property
    def _immovable(self) -> dict[str, Mask]:
        return immovable(self.proofs, np.maximum(self._proof, -1), self.values)

    @cached_property
    def proof(self) -> Indices:
        """Each launch's place in `proofs`, or -1.

        A name lends its proof only if it was compiled ahead of time. A range takes every launch, whatever its name,
        so there no proof counts until the range has shown which code it ran.
        """
        low, high = self._spans
        trusted = self._range_ran_known_code() if self.job.request.strategy == "range" else ~self.inventory.jit
        lent = np.where((low == high) & trusted, high, -1)[self.inventory.kernel]
        return np.where(self._proof == _UNSEEN, lent, self._proof)

    def _range_ran_known_code(self) -> bool:
        """It made the inventory's launches from the proofs' cubins, and no doubtful name is in two of them."""
        known = {proof.code for proof in self.proofs}
        return any(
            check.same
            and attempt.cubins is not None
            and set(attempt.cubins.codes) == known
            and set(attempt.cubins.namesakes).isdisjoint(self.inventory.facts.jit)
            for attempt, check in self._checked_ranges
        )

    @cached_property
    def zero(self) -> dict[str, Mask]:
        return {counter: holds[self.proof] for counter, holds in self._immovable.items()}

    @cached_property
    def lacking(self) -> dict[str, Mask]:
        """For each counter, the selected launches that are neither measured nor proven zero."""
        none = np.zeros(self.inventory.size, dtype=np.bool_)
        return {c: self.selected & np.isnan(self.values[c]) & ~self.zero.get(c, none) for c in self.counters}

    @cached_property
    def pending(self) -> Mask:
        return union(self.lacking.values(), self.inventory.size)

    @cached_property
    def likely(self) -> dict[str, Mask]:
        """`lacking`, on the guess that a launch not yet seen has the code that its name had so far.

        Only plans rest on the guess. The attempt records each launch's code, and other code is measured again.
        """
        seen, kernel = self._proof != _UNSEEN, self.inventory.kernel
        likely = dict(self.lacking)
        for counter, holds in self._immovable.items():
            moves = np.bincount(kernel, seen & ~holds[np.maximum(self._proof, -1)]) > 0
            likely[counter] = self.lacking[counter] & (seen | (moves | ~self.screened)[kernel])
        return likely

    def _whole_ranges(self, purpose: str) -> list[NcuAttempt]:
        """The attempts whose ranges covered the whole window."""
        attempts = (a for a in self.attempts if (a.plan.purpose, a.plan.replay) == (purpose, "range"))
        regions = max(self.inventory.facts.regions, 1)
        return [a for a in attempts if a.outcome.whole and a.readings is not None and len(a.readings) == regions]

    @cached_property
    def _checked_ranges(self) -> list[tuple[NcuAttempt, RangeCheck]]:
        return [(attempt, check_range(self.inventory, attempt.inside)) for attempt in self._whole_ranges("measure")]

    def range_values(self, purpose: str) -> dict[str, Number]:
        return {c: value for attempt in self._whole_ranges(purpose) for c, value in _sums(attempt).items()}

    def _range_drift(self) -> str | None:
        if parted := next((check.parted for _, check in self._checked_ranges if check.parted), None):
            return parted
        last = self.range_values("measure")
        for attempt in self._whole_ranges("measure"):
            for counter, value in _sums(attempt).items():
                if is_exact(counter) and value != last[counter]:
                    return f"a range over all launches counted {value:,} at one start and {last[counter]:,} at another"
                if is_exact(counter) and value < (launches := exact_sum(self.values[counter])):
                    return f"a range over all launches counted {value:,}, less than the {launches:,} of some of them"
        return None


def measurements_of(job: Job, attempts: Sequence[NcuAttempt]) -> Measurements | None:
    """Returns None until an attempt has listed the launches."""
    inventory = next((attempt.inventory for attempt in attempts if attempt.inventory), None)
    return Measurements(job, inventory, attempts) if inventory else None
