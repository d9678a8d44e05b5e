"""Makes an attempt out of the records in its folder, whether or not the program came to its end."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ncu_batch.engines.cupti.attempt import CuptiAttempt, CuptiPlan
from ncu_batch.engines.cupti.counts import COLLECTIVE
from ncu_batch.engines.cupti.disassembly import read_opcodes
from ncu_batch.engines.cupti.records import ProcessRecords, read_processes
from ncu_batch.engines.cupti.steps import find_loop, why_no_steps, with_chosen_steps
from ncu_batch.engines.cupti.storage import Ending, code_folder, facts_folder, read_ending, records_folder
from ncu_batch.engines.cupti.tallies import with_tallies
from ncu_batch.engines.cupti.tools import release_name
from ncu_batch.engines.cupti.tracing import Execution, read_execution
from ncu_batch.engines.inventory import InjectedFacts, build_inventory, read_facts
from ncu_batch.execution.start import how_it_ended
from ncu_batch.inject.launcher import LAUNCH_FAILED
from ncu_batch.labels.timing import busy_nanoseconds
from ncu_batch.model.attempt import Outcome, Proof
from ncu_batch.model.details import Timing
from ncu_batch.model.launch import Inventory, is_communication
from ncu_batch.model.request import Request
from ncu_batch.process.gpu import PERMISSION_FIX
from ncu_batch.process.process_list import ProcessRecord
from ncu_batch.process.process_list import read_processes as read_process_list
from ncu_batch.store.folder import AttemptFolder

_OWN_COLUMNS = ["code", "range", "call_number", "row"]
_OWN_PROFILER = (
    "The program runs torch's profiler. A process can have one user of CUPTI, so that profile lacks its CUDA "
    "activities. The totals here are not affected."
)
_PATCHED_GRAPH = "the program launched a CUDA graph, whose instructions CUPTI adds to those of other launches"


def read_records(folder: AttemptFolder, request: Request) -> CuptiAttempt:
    plan, ending, told = folder.read_plan(CuptiPlan), read_ending(folder), read_facts(facts_folder(folder))
    processes, opcodes = read_processes(records_folder(folder)), read_opcodes(code_folder(folder))
    named = {(each["kernel"], code) for p in processes for each in p.events["kernel"] for code in each["codes"]}
    attempt = CuptiAttempt(
        folder.number,
        plan,
        Outcome(ending.end, ending.seconds, 1, ending.exit_code, ending.kernel, ending.cause, ending.detail),
        proofs=tuple(Proof(kernel, code, opcodes[code]) for kernel, code in sorted(named) if code in opcodes),
        errors=tuple(dict.fromkeys(each["text"] for p in processes for each in p.events["error"])),
        hidden=_blindness(processes, told),
    )
    tree = read_process_list(folder.process_list)
    if any(len(process.tallies) for process in processes):
        attempt = with_tallies(attempt, processes, tree, told, request)
    elif any(len(process.launches) for process in processes):
        execution = read_execution(processes, plan)
        if plan.patches_code and any(map(_has_patched_graph, processes)):
            execution = replace(execution, ranges=execution.ranges * np.nan)
            attempt = replace(attempt, errors=(_PATCHED_GRAPH, *attempt.errors))
        # In a program that was cut off, the layers of its first step could pass for steps.
        has_ended = ending.cause == "window" or (ending.end == "finished" and ending.exit_code == 0)
        loop = find_loop(processes, request) if plan.find_steps and has_ended and not told["loop"] else None
        execution = loop.windowed(execution) if loop else execution
        if inventory := build_inventory(execution.trace, tree, told, request):
            inventory = loop.described(inventory, execution) if loop else with_chosen_steps(inventory, told)
            hidden = attempt.hidden or _loss(processes, execution, inventory, plan.trace)
            attempt = _with_launches(replace(attempt, hidden=hidden), execution, inventory, request, told)
    if inventory := attempt.inventory:
        warnings = (*inventory.facts.warnings, *_background_jobs(ending, tree, {each.pid for each in processes}))
        releases = sorted({release_name(each["cupti"]) for p in processes for each in p.events["start"]})
        facts = replace(inventory.facts, warnings=warnings, cupti=", ".join(releases))
        attempt = replace(attempt, inventory=replace(inventory, facts=facts))
    return replace(attempt, outcome=_judge(attempt, ending, request, told, processes))


def _has_patched_graph(process: ProcessRecords) -> bool:
    """True if a graph was launched once counting had begun, even outside the window."""
    return bool(process.launches["graph"][np.logical_or.accumulate(process.launches["range"] > 0)].any())


def _background_jobs(ending: Ending, tree: dict[int, ProcessRecord], cuda_pids: set[int]) -> list[str]:
    """Returns a warning about orphans that may have had GPU work to do. A CUDA process's own helpers have none."""
    helpers: set[int] = set()
    for each in sorted(tree.values(), key=lambda each: (each.born, each.pid)):
        if each.pid not in cuda_pids and (each.parent in cuda_pids or each.parent in helpers):
            helpers.add(each.pid)
    orphans = (tree.get(pid, ProcessRecord(pid, 0.0, 0)) for pid in ending.orphans if ending.end == "finished")
    names = {each.label or "a process" for each in orphans if each.pid not in helpers}
    warning = (
        f"The command ended while these still ran, so they were ended too: {', '.join(sorted(names))}. "
        "Nothing that they would have launched later is counted. If that matters, make the command wait for them."
    )
    return [warning] if names else []


def _blindness(processes: Sequence[ProcessRecords], told: InjectedFacts) -> str:
    """Returns why the library cannot have seen every launch, as a clause."""
    for process in processes:
        for event in process.events["blind"]:
            if "MULTIPLE_SUBSCRIBERS" in event["text"]:
                return "another profiler in the program is using CUPTI"
            return f"the library could not follow the program ({event['text']})"
        if process.events["device_graph"]:
            return "the program makes graphs that the GPU can launch by itself, and such launches cannot be listed"
    if set(told["software"]) - {process.pid for process in processes}:
        return "a process used the GPU without loading the library, probably because its variables were reset"
    return ""


def _loss(processes: Sequence[ProcessRecords], execution: Execution, inventory: Inventory, has_trace: bool) -> str:
    """Returns why launches of the window may be absent from the records, as a clause."""
    facts = inventory.facts
    limit = execution.origin + int(inventory.launches["issued"].iloc[-1]) if facts.limited else np.inf

    def windows(process: ProcessRecords) -> list[tuple[float, float]]:
        markers = execution.trace.markers  # they open and close in turn
        times = (markers.loc[markers["pid"] == process.pid, "time"] + execution.origin).tolist()
        spans = [(0, np.inf)] if facts.window == "program" else zip(times[::2], [*times[1::2], np.inf], strict=False)
        return [(first, min(last, limit)) for first, last in spans if first <= limit]

    if any(process.saved_until < last for process in processes for _, last in windows(process)):
        return "a process ended so abruptly that its last launches were not saved"
    if any(first <= time <= last for process, time in execution.gaps for first, last in windows(process)):
        if not has_trace:
            return "the program launched a CUDA graph in a start that could not list its nodes"
        return "CUPTI's trace does not match the program's launches, as happens beside another profiler"
    return ""


def _with_launches(
    attempt: CuptiAttempt, execution: Execution, inventory: Inventory, request: Request, told: InjectedFacts
) -> CuptiAttempt:
    window, everything = inventory.launches, execution.trace.launches
    outside = everything.drop(index=pd.Index(window["row"]))
    outside = outside.loc[outside["range"] >= 0, ["range", "kernel", "code"]].drop_duplicates()
    codes = [
        COLLECTIVE if is_communication(k) else code for k, code in zip(outside["kernel"], outside["code"], strict=True)
    ]
    others = pd.DataFrame({"range": outside["range"].to_numpy(), "code": pd.Categorical(codes)}).drop_duplicates()
    facts = inventory.facts
    has_boundaries = attempt.plan.per_launch or attempt.plan.isolates or facts.period
    at_full_speed = not (has_boundaries or "op" in window or "line" in window)
    facts = replace(
        facts,
        cut_short=bool(attempt.hidden),
        jit=(),
        timing=facts.timing or (_window_timing(execution, inventory, request) if at_full_speed else None),
        warnings=(*facts.warnings, *([_OWN_PROFILER] if told["profiler"] else [])),
    )
    return replace(
        attempt,
        inventory=Inventory(window.drop(columns=_OWN_COLUMNS), facts),
        places=window[["range", "code"]].assign(call=window["call_number"]),
        ranges=execution.ranges,
        others=others,
    )


def _window_timing(execution: Execution, inventory: Inventory, request: Request) -> Timing | None:
    launches, steps = inventory.launches, inventory.facts.steps or request.scope.numbered_steps
    if inventory.parallel or inventory.facts.regions > 1 or launches["duration"].isna().any():
        return None
    first, last = int(launches["issued"].iloc[0]), int((launches["start"] + launches["duration"]).max())
    busy = busy_nanoseconds([execution.trace.launches, execution.trace.copies], first, last)
    count = steps[1] - steps[0] if steps and not inventory.facts.limited else None
    return Timing("range", count, (last - first) / 1e9, busy / 1e9, inventory.size) if last > first else None


def _judge(
    attempt: CuptiAttempt, ending: Ending, request: Request, told: InjectedFacts, processes: Sequence[ProcessRecords]
) -> Outcome:
    def crashed(cause: str, detail: str) -> Outcome:
        return replace(attempt.outcome, end="crashed", cause=cause, detail=detail)

    if any("INSUFFICIENT_PRIVILEGES" in error for error in attempt.errors):
        return crashed("permission", f"The driver does not let this user read GPU counters. {PERMISSION_FIX}")
    if ending.end == "stopped" and ending.cause != "window":
        is_early = not (attempt.inventory and attempt.inventory.facts.limited)
        early = replace(attempt.outcome, end="interrupted", cause="early", detail="ended before --max-launches")
        return early if is_early else attempt.outcome
    if ending.cause == "server":
        by_labels = attempt.plan.annotate and told["torch"] and ending.exit_code == 1
        return crashed("labels" if by_labels else "server", ending.detail)
    if not attempt.outcome.whole:
        return attempt.outcome
    if ending.end == "finished" and ending.exit_code != 0:
        detail = f"The program {how_it_ended(ending.exit_code)}.{ending.last_output}"
        if ending.exit_code in (None, -9, -15, 137, 143):  # from outside, so another start may do better
            return crashed("killed", f"the program {how_it_ended(ending.exit_code)}")
        if attempt.plan.annotate and told["torch"] and ending.exit_code != LAUNCH_FAILED:
            return crashed("labels", detail)
        return crashed("library" if processes else "program", detail)
    if request.scope.steps and (detail := why_no_steps(attempt.inventory, processes, request, told)):
        return crashed("request", detail)
    if attempt.inventory is None and attempt.hidden:
        return crashed("library", f"No launch was listed: {attempt.hidden}.")
    if attempt.inventory is None:
        where = " inside its window" if any(process.events["working"] for process in processes) else ""
        advice = "Check that it runs on the GPU, and that no other profiler is loaded into it."
        detail = f"The program launched no kernel{where}, so there is nothing to measure. {advice}{ending.last_output}"
        return crashed("program", detail)
    return attempt.outcome
