"""Module, operator, phase, line and step of each launch of a PyTorch program that was labelled."""

from typing import Any

import numpy as np
import pandas as pd

from ncu_batch.labels.flops import Convolutions, analytic_flops
from ncu_batch.labels.marks import Marks
from ncu_batch.labels.operators import Operators
from ncu_batch.labels.timeline import Timeline, pick
from ncu_batch.model.launch import Indices, Mask

COMPILED, GRAPH = "compiled region", "CUDA graph"


class Activity:
    """What each thread was doing, as the `in` marks tell."""

    def __init__(self, timeline: Timeline, marks: Marks) -> None:
        self._timeline = timeline
        self._events, texts = marks.of("in")
        self._states, unique = pd.factorize(texts)
        fields = np.array([[*text.split("|", 2), "", ""][:3] for text in unique.tolist()], dtype=object)
        self._phase, self._how, self._path = fields.reshape(-1, 3).T

    def at(self, moments: Indices) -> tuple[Any, Any, Any]:
        """The phase, the kind of call and the module's path."""
        states = self._state(moments)
        return pick(self._phase, states, ""), pick(self._how, states, ""), pick(self._path, states, "")

    def _state(self, moments: Indices) -> Indices:
        return np.asarray(pick(self._states, self._timeline.latest(self._events, moments)))

    def callers(self, moments: Indices, handed: Mask, autograd: Mask, otherwise: Indices) -> Indices:
        """For the `handed` moments, the same time in the thread of their process that is waiting in backward."""
        timeline, callers = self._timeline, otherwise.copy()
        waits = self._phase == "backward"
        pids, since = timeline.pids[timeline.lanes(moments)], np.full(len(moments), -1)
        for lane in np.unique(timeline.lanes(self._events[waits[self._states]])).tolist():
            if autograd[lane]:
                continue
            places = np.flatnonzero(handed & (pids == timeline.pids[lane]))
            there = timeline.moved(moments[places], lane)
            event = timeline.latest(self._events, there)
            began = pick(self._events, event) % timeline.length
            better = pick(waits[self._states], event, False) & (began > since[places])
            callers[places[better]], since[places[better]] = there[better], began[better]
        return callers

    def node_callers(self, operators: Operators, autograd: Mask) -> Indices:
        """A reentrant checkpoint calls backward from autograd's own thread, for nodes that it made there."""
        starts = operators.starts
        nested = pick(self._phase == "backward", self._state(starts), False)
        handed = autograd[self._timeline.lanes(starts)] & ~nested & (operators.sequence >= 0)
        return self.callers(starts, handed, autograd, starts)


def working_lanes(timeline: Timeline, operators: Operators, activity: Activity) -> Mask:
    """The threads that run autograd nodes without having called backward."""
    starts = operators.starts[operators.node == np.arange(len(operators.node))]
    lanes = timeline.lanes(starts[activity.at(starts)[0] != "backward"])
    main = timeline.pids == timeline.threads & 0xFFFFFFFF
    return np.asarray((np.bincount(lanes, minlength=len(main)) > 0) & ~main)


def torch_columns(
    launches: pd.DataFrame,
    timeline: Timeline,
    marks: Marks,
    operators: Operators,
    activity: Activity,
    autograd: Mask,
    callers: Indices,
) -> dict[str, Any]:
    moments = timeline.moments(launches, "issued")
    ranges = operators.nest.innermost(moments)
    origins = operators.origins(activity.node_callers(operators, autograd))
    phase, how, path = activity.at(moments)

    # Backward's launches belong where their node was made, unless a checkpoint is running the module again.
    in_node = pick(operators.node, ranges) >= 0
    recomputed = np.where(in_node & (path != ""), "yes", "").astype(object)
    origin = np.where(path == "", pick(origins, ranges), -1)
    borrowed = origin >= 0
    made = operators.starts[origin[borrowed]]
    made_how = how.copy()
    _, made_how[borrowed], path[borrowed] = activity.at(made)
    place = np.where(in_node & (path == ""), callers, moments)
    place[borrowed] = made

    # A loss written with functions runs in no module, but backward comes through it.
    outermost = operators.nest.enclosing(np.ones(len(origins), dtype=np.bool_), outermost=True)
    differentiated = np.isin(pick(outermost, ranges), outermost[origins[origins >= 0]])
    phase[differentiated & (phase == "")] = "forward"
    phase[in_node | (moments != callers)] = "backward"

    operator = pick(operators.operator, ranges)
    regions = pick(operators.region, np.where(borrowed, origin, ranges))
    region = operators.names(regions)
    region[(regions < 0) & (made_how == "compiled")] = COMPILED
    op = operators.names(operator)
    op[(operator < 0) & (how == "graph")] = GRAPH
    compiled = region != ""
    op[(operator < 0) & compiled] = region[(operator < 0) & compiled]

    classes = {name: facts["class"] for name, facts in marks.modules().items()}
    found, paths = pd.factorize(path)
    class_name = np.array([classes.get(each, "") for each in paths.tolist()], dtype=object)[found]
    class_name[compiled] = COMPILED
    inside = compiled & (path != "")
    path[inside] += "."
    path[compiled] += "(" + region[compiled] + ")"
    return {
        "module": path,
        "class": class_name,
        "op": op,
        "shapes": operators.shapes(operator),
        "phase": phase,
        "recomputed": recomputed,
        "line": marks.lines(place),
        "step": marks.steps(moments),
        "analytic_flops": analytic_flops(
            launches, ranges, operators, Convolutions(timeline, marks, operators, origins)
        ),
    }
