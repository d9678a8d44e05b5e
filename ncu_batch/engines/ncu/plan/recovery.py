"""Whom to blame for failed attempts, and which launches to stop asking ncu for."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from ncu_batch.engines.ncu.alignment import Alignment
from ncu_batch.engines.ncu.measurements import Measurements
from ncu_batch.engines.ncu.plan.cost import passes
from ncu_batch.engines.ncu.records import NcuAttempt, Replay
from ncu_batch.model.launch import Indices, Inventory, Mask, union

# A kernel is given up whole after this many of its launches were isolated: fewer if none was ever measured.
_ISOLATED_LAUNCHES = {False: 2, True: 8}


@dataclass(frozen=True, eq=False)
class Blame:
    blocked: Mask  # launches that are no longer profiled one by one
    reasons: dict[int, str]  # by kernel
    exhausted: str | None  # why no further attempt at single launches is worth a start


def is_named(inventory: Inventory, kernel: int, shown: str) -> bool:
    """ncu shows a mangled name, a short one, or the beginning of either."""
    return inventory.kernels[kernel].startswith(shown) or shown in inventory.names[kernel]


def _valueless(attempt: NcuAttempt, alignment: Alignment) -> Mask:
    """For each of the attempt's launches, whether ncu reported it without a value, as after a failed replay."""
    if attempt.readings is None:
        return np.zeros(0, dtype=np.bool_)
    gaps = [np.isnan(attempt.readings[counter].to_numpy()[alignment.rows]) for counter in attempt.plan.counters]
    return union(gaps, len(alignment.rows))


def culprit(inventory: Inventory, attempt: NcuAttempt, alignment: Alignment) -> int | None:
    """The launch at which a failed attempt stopped; None if it had none left."""
    finished = alignment.launches[~_valueless(attempt, alignment)]
    left = alignment.expected[~np.isin(alignment.expected, finished)]
    if shown := attempt.outcome.kernel:
        kernels = [k for k in np.unique(inventory.kernel[left]).tolist() if inventory.kernels[k] == shown]
        kernels = kernels or [k for k in np.unique(inventory.kernel[left]).tolist() if is_named(inventory, k, shown)]
        left = left[np.isin(inventory.kernel[left], kernels)] if kernels else left
    return int(left[0]) if len(left) else None


def _ran_beside(inventory: Inventory, launch: int, others: Indices) -> bool:
    """Whether one of `others` was under way on another stream when this launch ran, and may be waiting for it."""
    streams = inventory.launches["stream"].to_numpy()
    under_way = inventory.starts[others] + inventory.durations[others] > inventory.starts[launch]
    return bool((under_way & (others < launch) & (streams[others] != streams[launch])).any())


def assign_blame(measurements: Measurements) -> Blame:
    """Most hangs are random, so a launch is isolated only when it has failed on every retry.

    A stall between launches names no kernel, so it weighs half. One failure is enough for the partner of an isolated
    launch, and for a kernel that has had a launch isolated and none measured.
    """
    inventory, tries = measurements.inventory, measurements.job.request.retries + 1
    blocked, known = np.zeros(inventory.size, dtype=np.bool_), np.zeros(inventory.size, dtype=np.bool_)
    reasons: dict[int, str] = {}
    strikes, weight = Counter[int](), Counter[int]()
    fruitless, pardoned = 0, _first_replay_failure(measurements)
    for attempt, alignment in measurements.aligned:
        outcome, valueless = attempt.outcome, _valueless(attempt, alignment)
        news = not known[alignment.launches[~valueless]].all()
        known[alignment.launches[~valueless]] = True
        if attempt is pardoned:  # the replay mode takes the blame
            continue
        in_kernel = outcome.kernel is not None or not outcome.failed
        failed_at = culprit(inventory, attempt, alignment) if outcome.failed else None
        for launch in alignment.launches[valueless].tolist() if failed_at is None else [failed_at]:
            kernel = int(inventory.kernel[launch])
            kin = inventory.kernel == kernel
            strikes[launch] += 1
            weight[launch] += 2 if in_kernel else 1
            partner = in_kernel and _ran_beside(inventory, launch, np.flatnonzero(blocked))
            hopeless = in_kernel and kernel in reasons and not known[kin].any()
            if blocked[launch] or not (weight[launch] >= 2 * tries or partner or hopeless):
                continue
            blocked[launch], news = True, news or in_kernel
            reasons.setdefault(kernel, _reason(attempt, launch, strikes[launch], partner))
            if measurements.racy or blocked[kin].sum() >= _ISOLATED_LAUNCHES[bool(known[kin].any())]:
                blocked |= kin
        fruitless = 0 if news or not outcome.failed else fruitless + 1
    exhausted = f"{fruitless} attempts in a row failed without a new launch" if fruitless >= 2 * tries + 2 else None
    last = [attempt.outcome for attempt, _ in measurements.aligned[-max(tries, 2) :]]
    if len(last) == max(tries, 2) and all(outcome.cause == "start-up" for outcome in last):  # no launch is to blame
        exhausted = f"the program failed under ncu before any launch, {len(last)} times (see its program.log)"
    return Blame(blocked, reasons, exhausted)


def _reason(attempt: NcuAttempt, launch: int, strikes: int, partner: bool) -> str:
    outcome = attempt.outcome
    times = "once" if strikes == 1 else f"{strikes} times"
    if not outcome.failed:
        return f"ncu gave no value for launch {launch}, {times}"
    reason = f"ncu {outcome.end} {'in' if outcome.kernel else 'before'} launch {launch}, {times}"
    if partner:
        return f"{reason}; it runs beside a launch that cannot be profiled alone"
    return f"{reason}: {outcome.detail}" if outcome.end == "crashed" and outcome.detail else reason


def _first_replay_failure(measurements: Measurements) -> NcuAttempt | None:
    """The failure of kernel replay after which application replay is tried, if there is one."""
    failures = (a for a, _ in measurements.aligned if a.outcome.cause == "replay" and passes(a.plan.counters) > 1)
    return next(failures, None) if measurements.job.request.fallback else None


def replay_mode(measurements: Measurements, counters: tuple[str, ...]) -> Replay:
    """Application replay needs no copy of the program's memory, but keeps nothing if it fails."""
    in_vain = sum(a.plan.replay == "application" and a.outcome.failed for a, _ in measurements.aligned) >= 2
    return "application" if passes(counters) > 1 and not in_vain and _first_replay_failure(measurements) else "kernel"
