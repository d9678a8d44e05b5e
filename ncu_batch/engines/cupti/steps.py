"""Makes the window of `--steps` where PyTorch does not mark them: from the repetition in each process's launches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ncu_batch.engines.cupti.records import ProcessRecords
from ncu_batch.engines.cupti.tracing import Execution
from ncu_batch.engines.inventory import InjectedFacts, finished_steps, too_few_steps
from ncu_batch.labels.repetition import FEWEST_REPEATS, Repetition, main_loop, without_trials
from ncu_batch.labels.timing import busy_nanoseconds
from ncu_batch.model.details import Timing
from ncu_batch.model.launch import Indices, Inventory, text_column
from ncu_batch.model.request import Request
from ncu_batch.model.words import counted

AUTO_STEPS = 3


def call_sequence(process: ProcessRecords) -> tuple[Indices, Indices]:
    """Returns a number for each launch call, equal where kernel and sizes are, and how many kernels each call runs."""
    calls, graphs = process.launches, process.events["graph"]
    # A program may take turns between graphs that hold the same kernels.
    contents = np.array(["", *(repr((graph["kernels"], graph["counts"])) for graph in graphs)], dtype=object)
    sizes = {f"{key}{axis}": calls[key][:, axis] for key in ("grid", "block") for axis in range(3)}
    table = pd.DataFrame({"kernel": calls["kernel"], "graph": pd.factorize(contents)[0][calls["graph"]], **sizes})
    numbers = table.groupby(list(table), sort=False).ngroup().to_numpy().astype(np.int64)
    names = ["", *(each["kernel"] for each in process.events["kernel"])]
    kernels = calls["kernel"][np.unique(numbers, return_index=True)[1]]
    nodes = np.array([1, *(max(graph["nodes"], 1) for graph in graphs)], np.int64)
    return without_trials(numbers, [names[kernel] for kernel in kernels]), nodes[calls["graph"]]


def counted_calls(process: ProcessRecords) -> int:
    """Returns how many calls the process had made when it last stopped counting, so that its loop could be timed."""
    return int(process.events["paused"][-1]["launches"]) if process.events["paused"] else len(process.launches)


def _loops(processes: Sequence[ProcessRecords]) -> dict[ProcessRecords, Repetition]:
    """Returns the longest loop, and those of the processes that work beside it."""
    found = {each: loop for each in processes if len(each.launches) and (loop := main_loop(*call_sequence(each)))}
    ranked = sorted(found, key=lambda each: -found[each].size)
    return {each: found[each] for each in ranked if 2 * found[each].repeats >= found[ranked[0]].repeats}


@dataclass(frozen=True)
class Loop:
    """The steps from `first` up to `end` of each process that has the loop."""

    repetitions: dict[ProcessRecords, Repetition]
    first: int
    end: int
    wants_time: bool

    def windowed(self, execution: Execution) -> Execution:
        """Returns the execution as if each process had a profiler region around these steps."""
        rows = []
        for process, loop in self.repetitions.items():
            issued = process.launches["issued"][loop.begin_of(self.first) : loop.begin_of(self.end)] - execution.origin
            rows += [(process.pid, issued[0], True), (process.pid, issued[-1] + 1, False)]
        markers = pd.DataFrame(rows, columns=["pid", "time", "opens"])
        return replace(execution, trace=replace(execution.trace, markers=markers))

    def described(self, inventory: Inventory, execution: Execution) -> Inventory:
        """Returns the inventory with each launch's step, the step time, and a note on how the steps were found."""
        launches, steps = inventory.launches, np.zeros(inventory.size, np.int64)
        pids = execution.trace.launches["pid"].to_numpy()[launches["row"]]
        for process, each in self.repetitions.items():
            own = pids == process.pid
            steps[own] = (launches["call_number"].to_numpy()[own] - each.start) // each.period
        labels = text_column([str(step) for step in range(self.first, self.end)], steps - self.first)
        process, loop = next(iter(self.repetitions.items()))
        timing = _timing(process, loop, execution) if self.wants_time else None
        note = (
            f"Steps were found from the order of launches: one sequence of {counted(loop.period, 'call')} came "
            f"{loop.repeats:,} times in a row. Step 0 is the first of those, after {counted(loop.start, 'other call')}."
        )
        if self.wants_time and not timing:
            note += " There is no step time, since the loop ended too soon. Let it run for a few seconds."
        facts = replace(inventory.facts, steps=(self.first, self.end), period=loop.period, timing=timing)
        return Inventory(launches.assign(step=labels), replace(facts, notes=(note, *facts.notes)))


def find_loop(processes: Sequence[ProcessRecords], request: Request) -> Loop | None:
    """Returns None if there is no loop, or it has fewer steps than were asked for."""
    if not (loops := _loops(processes)):
        return None
    if steps := request.scope.numbered_steps:
        is_enough = all(loop.repeats >= steps[1] for loop in loops.values())
        return Loop(loops, *steps, wants_time=bool(request.timed_steps)) if is_enough else None
    end = min(loop.steps_before(counted_calls(process)) or loop.repeats for process, loop in loops.items())
    return Loop(loops, max(end - AUTO_STEPS, 0), end, wants_time=True)


def _timing(process: ProcessRecords, loop: Repetition, execution: Execution) -> Timing | None:
    """Times the later half of the steps that ran without counters, from the GPU's start of one to that of another."""
    counted_steps, last = loop.steps_before(counted_calls(process)) + 1, loop.repeats - 1
    first = (counted_steps + last) // 2
    if first < counted_steps or first >= last:
        return None
    own = execution.trace.launches[execution.trace.launches["pid"] == process.pid]
    steps = (own["call_number"] - loop.start) // loop.period
    timed = own[steps.between(first, last)]
    begin, end = (own.loc[steps == step, "start"].min() for step in (first, last))
    if timed["duration"].isna().any() or not end > begin:
        return None
    busy = busy_nanoseconds([timed, execution.trace.copies], begin, end)
    launches = int(steps.between(first, last - 1).sum())
    return Timing("timed steps", last - first, float(end - begin) / 1e9, busy / 1e9, launches)


def with_chosen_steps(inventory: Inventory, told: InjectedFacts) -> Inventory:
    """Returns the inventory with the steps that `--steps auto` chose in a PyTorch loop, if it did."""
    for (first, end), *_ in told["window"].values():
        note = f"Steps are those of the PyTorch loop. They were measured from step {first}, when warm-up was over."
        facts = replace(inventory.facts, steps=(first, end), notes=(note, *inventory.facts.notes))
        return replace(inventory, facts=facts)
    return inventory


def why_no_steps(
    inventory: Inventory | None, processes: Sequence[ProcessRecords], request: Request, told: InjectedFacts
) -> str:
    """Returns the message for a program that ended without the steps that were asked for, or an empty one."""
    steps, calls = request.scope.numbered_steps, sum(len(process.launches) for process in processes)
    if told["loop"] and steps:
        return too_few_steps(request, told)
    if told["loop"]:
        done, ends = finished_steps(told), [windows[0][1] for windows in told["window"].values()]
        if ends and done >= max(ends):
            return ""
        return (
            f"The program ended after {counted(done, 'step')}, before --steps auto had seen its warm-up end and "
            f"measured {AUTO_STEPS} more. Let it run longer, name the steps as in --steps 1:2, or leave out --steps."
        )
    if inventory or not calls:
        return ""
    if steps and (loops := _loops(processes)):
        repeats = min(loop.repeats for loop in loops.values())
        return f"--steps {steps[0]}:{steps[1]} needs {steps[1]} steps, and the program's loop ended after {repeats}."
    return (
        f"--steps found no steps: the program has no PyTorch loop, and its {counted(calls, 'launch')} do not end in a "
        f"sequence of kernels and sizes that comes {FEWEST_REPEATS} times in a row. Leave out --steps to measure it "
        "whole, or choose a part with a profiler region, --nvtx or --max-launches."
    )
