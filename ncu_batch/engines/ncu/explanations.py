"""What a reader of a run's totals has to know besides the numbers."""

import shlex

import numpy as np

from ncu_batch.engines.ncu.measurements import Measurements
from ncu_batch.engines.ncu.ncu import filter_flags
from ncu_batch.engines.ncu.plan.drift import hung_kernels
from ncu_batch.engines.ncu.plan.ranges import refusal
from ncu_batch.engines.ncu.plan.recovery import assign_blame
from ncu_batch.engines.ncu.records import Filter, NcuPlan
from ncu_batch.metrics.counters import is_exact
from ncu_batch.model.attempt import Stop
from ncu_batch.model.details import SkippedKernel
from ncu_batch.model.words import counted
from ncu_batch.totals.table import exact_sum


def drift(measurements: Measurements, complete: bool) -> list[str]:
    if not measurements.drift:
        return []
    if complete:
        outcome = "These totals are of one execution, whose launches replace the inventory's; another may differ."
    else:
        outcome = "No execution was measured whole, so this is the best single one, and `missing` is an estimate."
        if hung := hung_kernels(measurements):
            outcome += f" Left out because ncu fails in them: {', '.join(sorted(hung))}."
        if measurements.job.request.scope.nvtx:
            outcome += " --nvtx can be resolved only as far as the launches match the inventory."
    advice = "" if measurements.job.request.deterministic else " --deterministic fixes seeds and turns off autotuning."
    return [f"The program differs between starts: {measurements.drift}. {outcome}{advice}"]


def warnings(measurements: Measurements) -> list[str]:
    found = [f"ncu warned: {warning}" for warning in measurements.warnings[:5]]
    if measurements.has_unseen_launches:
        found.append("ncu cannot see every launch of this program's graphs, so `missing` is only a lower bound.")
    return found


def history(measurements: Measurements) -> list[str]:
    outcomes = [attempt.outcome for attempt in measurements.attempts]
    notes = []
    listing = next(attempt.plan for attempt in measurements.attempts if attempt.inventory)
    if any(outcome.cause == "labels" for outcome in outcomes) and not listing.annotate and listing.nvtx:
        notes.append(
            "The program failed with our PyTorch labels in it, so its launches have none. Totals are unaffected."
        )
    if not listing.nvtx:
        notes.append("This program could not be traced with its NVTX calls, so its launches have no ranges or modules.")
    if measurements.zero and not measurements.drift:
        zero = measurements.selected & np.logical_and.reduce(list(measurements.zero.values()))
        calling = sum(measurements.proofs[proof].calls for proof in np.unique(measurements.proof[zero]))
        if calling:
            notes.append(
                f"{counted(calling, 'kernel')} proven zero can call unlisted code (usually assert). Each was measured "
                "in full at its first launch, and is taken to do no tensor work at the others."
            )
    return notes


def verification(measurements: Measurements, step: NcuPlan | Stop) -> tuple[list[str], str | None]:
    """Notes, and a failure."""
    if not measurements.job.request.verify or isinstance(step, NcuPlan):
        return [], None
    if measurements.drift or measurements.pending.any():
        return ["--verify was passed over: it needs one total made of single launches to compare with."], None
    ranged = measurements.range_values("verify")
    for counter in filter(is_exact, measurements.counters):
        if counter not in ranged:
            return [], "--verify could not measure its range. The last attempt's profiler.log says why."
        if ranged[counter] != (launches := exact_sum(measurements.values[counter])):
            amounts = f"the launches add up to {launches:,} in {counter}, and a range counted {ranged[counter]:,}"
            return [], f"--verify failed: {amounts}. If the program varies between starts, use --deterministic."
    return ["Verified: a range over the whole window gives the same counts."], None


def skipped(measurements: Measurements, step: NcuPlan | Stop, path: str) -> tuple[SkippedKernel, ...]:
    """Launches without a value of their own, by kernel, the longest first."""
    inventory, request, pending = measurements.inventory, measurements.job.request, measurements.pending
    ranged = measurements.range_values("measure")
    in_range = all(counter in ranged for counter, launches in measurements.lacking.items() if launches.any())
    if measurements.drift or not pending.any() or (in_range and request.strategy == "range"):
        return ()
    blame = assign_blame(measurements)
    if isinstance(step, NcuPlan):
        pending, otherwise = pending & blame.blocked, ""  # the rest are simply still to come
    else:
        otherwise = blame.exhausted or step.reason or "the range that was to measure them failed"
    if in_range or isinstance(step, NcuPlan) or request.strategy == "range":
        fallback = ""
    elif not request.fallback:
        fallback = ". --no-fallback rules out a range"
    else:
        fallback = f". A range did not help: {refusal(measurements) or 'it failed, or no start was left for it'}"
    busy = inventory.durations[measurements.selected].sum()
    groups = []
    for kernel in np.unique(inventory.kernel[pending]).tolist():
        launches = np.flatnonzero(pending & (inventory.kernel == kernel))
        groups.append(
            SkippedKernel(
                name=inventory.names[kernel],
                kernel=inventory.kernels[kernel],
                launches=len(launches),
                first=int(launches[0]),
                time_share=float(inventory.durations[launches].sum() / busy) if busy else 0.0,
                in_range=in_range,
                reason=blame.reasons.get(kernel, otherwise) + fallback,
                reproduce=_reproduction(measurements, int(launches[0]), path),
            )
        )
    return tuple(sorted(groups, key=lambda group: -group.time_share))


def _reproduction(measurements: Measurements, launch: int, path: str) -> str:
    inventory, request = measurements.inventory, measurements.job.request
    if request.scope.steps or request.deterministic:  # these need our launcher
        return f"ncu-batch capture {path} --launch {launch}"
    number = int(inventory.invocation[launch])
    wanted = Filter(only=(inventory.kernels[inventory.kernel[launch]],), invocations=((number, number),))
    region = ["--profile-from-start", "off"] if inventory.facts.window == "region" else []
    flags = ["--clock-control", "none", *region, *filter_flags(wanted), "--metrics", ",".join(measurements.counters)]
    return shlex.join(["ncu", *flags, *request.command])
