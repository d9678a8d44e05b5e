"""Lists the window's launches, where the library has recorded each one."""

import numpy as np
import pandas as pd

from ncu_batch.engines.cupti.read.activity import told_stretches, with_activity
from ncu_batch.engines.cupti.read.evidence import Evidence
from ncu_batch.engines.cupti.read.facts import launch_facts
from ncu_batch.engines.cupti.read.listing import Listing
from ncu_batch.engines.cupti.read.losses import lost_launches
from ncu_batch.engines.cupti.read.records import ProcessRecords
from ncu_batch.engines.cupti.read.replays import unread_bodies
from ncu_batch.engines.cupti.read.steps import find_loop, with_chosen_steps
from ncu_batch.engines.cupti.read.tracing import OWN_COLUMNS, Execution, read_execution
from ncu_batch.engines.inventory import build_inventory, has_torch_steps
from ncu_batch.engines.restarts import AUTOTUNING
from ncu_batch.metrics.counters import tensor_path
from ncu_batch.model.launch import Inventory
from ncu_batch.model.reasons import Fault


def list_launches(seen: Evidence) -> Listing | None:
    """Returns None if the window has no launch."""
    if not any(len(process.launches) for process in seen.processes):
        return None
    execution, inventory = _in_window(read_execution(seen.processes, seen.plan), seen)
    if inventory is None:
        return None
    window = inventory.launches
    # A block has its own words for a graph with unknown code, which has most often been captured before it.
    may_be_unread = any(map(tensor_path, seen.plan.counters)) and not seen.request.block
    unread = unread_bodies(seen.processes, window) if may_be_unread else []
    launches = _with_trials(window).drop(columns=list(OWN_COLUMNS))
    return Listing(
        Inventory(launches, launch_facts(inventory, execution.trace, seen), inventory.timeline),
        places=window[["range", "code", "pooled"]].assign(call=window["call_number"]),
        ranges=execution.ranges * np.nan if has_patched_graph(seen) else execution.ranges,
        outside=execution.trace.launches.drop(index=pd.Index(window["row"])),
        loss=lost_launches(seen, execution, inventory),
        faults=tuple(map(Fault.of, unread)),
    )


def has_patched_graph(seen: Evidence) -> bool:
    """True if a graph was launched once counting with patched code had begun, even outside the window."""

    def has_graph(process: ProcessRecords) -> bool:
        has_begun = np.logical_or.accumulate(process.launches["range"] > 0)
        return bool(process.launches["graph"][has_begun].any())

    return seen.plan.patches_code and any(map(has_graph, seen.processes))


def _in_window(execution: Execution, seen: Evidence) -> tuple[Execution, Inventory | None]:
    """Returns the execution with its window marked, and that window's inventory."""
    ending = seen.ending
    # In a program that was cut off, the layers of its first step could pass for steps.
    has_ended = ending.cause == "window" or (ending.end == "finished" and ending.exit_code == 0)
    needs_loop = seen.plan.find_steps and has_ended and not has_torch_steps(seen.told)
    loop = find_loop(seen.processes, seen.request) if needs_loop else None
    if loop:
        execution = loop.windowed(execution)
    elif seen.told["threads"] and not has_torch_steps(seen.told):
        return execution, None  # any region is one of a single thread's steps
    inventory = build_inventory(execution.trace, seen.tree, seen.told, seen.request)
    if inventory is None:
        return execution, None
    inventory = loop.described(inventory, execution) if loop else with_chosen_steps(inventory, seen.told)
    stretches = loop.stretches(execution) if loop else told_stretches(seen.told, inventory)
    return execution, with_activity(inventory, execution.trace, stretches, seen.processes)


def _with_trials(window: pd.DataFrame) -> pd.DataFrame:
    if not window["trial"].any():
        return window
    phases = window["phase"].astype(object) if "phase" in window else ""
    return window.assign(phase=pd.Categorical(np.where(window["trial"], AUTOTUNING, phases)))
