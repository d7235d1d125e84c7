"""Finding the first value at which two runs part."""

from __future__ import annotations

import bisect
import collections
import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscript_ext.graphs.loops import LoopView, view_loop
from onnxscript_ext.graphs.producers import original
from onnxscript_ext.graphs.source_lines import SourceLine, origin_of
from onnxscript_ext.graphs.walk import is_standard, reads
from onnxscript_ext.verifier.differences import Tolerance
from onnxscript_ext.verifier.subjects import EagerScript
from onnxscript_ext.verifier.traces import BodyRun, Trace, ancestry, cut, name

_MAX_RECORDED_BYTES = 2**29
_SEARCH_SECONDS = 30.0


@dataclass
class Divergence:
    """The first value that differs, and the steps of the loops around it."""

    value: ir.Value
    path: tuple[BodyRun, ...]
    result: StepResult | None = None


@dataclass
class StepResult:
    """The first result of a loop's step that differs. Rounding has had the least time to grow."""

    value: ir.Value
    path: tuple[BodyRun, ...]
    want: Any
    candidates: list[Any]
    """The values of the other run that may stand for it."""


class _Pool:
    """Holds the values of the other run, to be looked up by content.

    Names would not do, because passes rename and move values.
    """

    def __init__(self, values: Iterable[Any], tolerance: Tolerance) -> None:
        self._tolerance = tolerance
        self._by_type = collections.defaultdict(list)
        for value in values:
            self._by_type[self._type(value)].append(value)

    @staticmethod
    def _type(value: Any) -> object:
        return (value.dtype, value.shape) if isinstance(value, np.ndarray) else type(value)

    def like(self, want: Any) -> list[Any]:
        return self._by_type[self._type(want)]

    def __contains__(self, want: Any) -> bool:
        others = self.like(want)
        for index, got in enumerate(others):
            if self._matches(want, got):
                others.append(others.pop(index))  # In a loop, the next step's is then the first.
                return True
        return False

    def _matches(self, want: Any, got: Any) -> bool:
        allows = self._tolerance.allows
        is_large = isinstance(want, np.ndarray) and want.size > 1024  # Most differ from the start.
        return (not is_large or allows(want.flat[:64], got.flat[:64])) and allows(want, got)


def between_models(
    first: Trace, second: Trace, output: ir.Value, tolerance: Tolerance
) -> Divergence | None:
    """The first value on the way to an output of ``first`` that ``second`` does not compute."""
    return _first_lost(first, output, _with_branches(second), tolerance)


def _first_lost(
    first: Trace,
    goal: ir.Value,
    others: list[Trace],
    tolerance: Tolerance,
    rows: Sequence[Any] = (),
) -> Divergence | None:
    lost = _missing_from_pool(first, goal, _Pool([*_values(others), *rows], tolerance))
    if not lost:
        return None
    node = lost[0].producer()
    assert node is not None
    goals = [value for value in lost if value.producer() is node]
    if is_standard(node, "If"):
        branch = next(first.steps(node))
        (result, *_) = _results_behind(node, branch.graph, goals[:1])
        found = _first_lost(branch, result, others, tolerance, rows)
    elif (view := view_loop(node)) is not None:
        found = _first_lost_step(first, view, goals, others, tolerance)
    else:
        found = None
    return found or Divergence(lost[0], first.path)


def _first_lost_step(
    first: Trace, loop: LoopView, goals: list[ir.Value], others: list[Trace], tolerance: Tolerance
) -> Divergence | None:
    """Follow a loop beside the other run's, or beside its main graph if it has no such loop."""
    results = _results_behind(loop.node, loop.body, goals)
    twins = _twin_steps(loop.node, first, others, tolerance)
    previous = None
    for step, twin in itertools.zip_longest(first.steps(loop.node), twins or ()):
        if step is None or (twins is not None and twin is None):  # One loop ends sooner.
            if loop.control is None or previous is None:
                return None
            return Divergence(original(loop.control.updated_condition), previous.path)
        theirs = others if twin is None else _with_branches(twin)
        hoisted = _rows_at_step(others, step.path[-1].number)
        pool = _Pool([*_values(theirs), *hoisted], tolerance)
        result = next((v for v in results if step.computed[name(v)] not in pool), None)
        if result is not None:
            if twins is None and previous is None:  # An operator such as LSTM hides its steps.
                return None
            found = _first_lost(step, result, theirs, tolerance, hoisted)
            found = found or Divergence(result, step.path)
            want = step.computed[name(result)]
            found.result = found.result or StepResult(result, step.path, want, pool.like(want))
            return found
        previous = step
    return None


def _with_branches(trace: Trace) -> list[Trace]:
    """The trace and those of the branches that it takes. Passes add and remove guards."""
    taken = (step for node in trace.graph if node.op_type == "If" for step in trace.steps(node))
    return [trace, *(inner for step in taken for inner in _with_branches(step))]


def _values(traces: list[Trace]) -> list[Any]:
    return [*traces[0].given.values(), *(v for trace in traces for v in trace.computed.values())]


def _missing_from_pool(trace: Trace, goal: ir.Value, pool: _Pool) -> list[ir.Value]:
    """The goal and, back from it, each computed value that the pool lacks; earliest first."""
    lost = {goal}

    def is_sound(value: ir.Value) -> bool:
        if value is goal:
            return False
        if value.name not in trace.computed or trace.computed[name(value)] in pool:
            return True
        lost.add(value)
        return False

    ancestry([goal], is_sound)
    return [value for node in trace.graph for value in node.outputs if value in lost]


def _twin_steps(
    loop: ir.Node, first: Trace, others: list[Trace], tolerance: Tolerance
) -> Iterator[Trace] | None:
    """The steps of the other run's loop that stands for this one, whose results differ."""
    pool = _Pool(first.values.values(), tolerance)
    wrong = [
        (trace, node)
        for trace in others
        for node in trace.graph
        if view_loop(node) is not None
        and any(value.name and trace.computed[value.name] not in pool for value in node.outputs)
    ]
    names = {value.name for value in loop.outputs if value.name}
    wrong.sort(key=lambda pair: names.isdisjoint(value.name for value in pair[1].outputs))
    return next((trace.steps(node) for trace, node in wrong), None)


def _rows_at_step(traces: list[Trace], step: int) -> list[Any]:
    """That step's row of each array, in case a value was computed for all steps at once."""
    arrays = (value for value in _values(traces) if isinstance(value, np.ndarray))
    return [array[step, ...] for array in arrays if array.ndim and step < len(array)]


def _results_behind(node: ir.Node, body: ir.Graph, goals: Sequence[ir.Value]) -> list[ir.Value]:
    """The results of the body on which these outputs of its node depend, at any later step."""
    results = [body.outputs[node.outputs.index(goal) - len(node.outputs)] for goal in goals]
    view = view_loop(node)
    while view is not None:
        needed = set(ancestry(results, lambda value: value.graph is not body))
        more = [s.updated for s in view.states if s.inner in needed and s.updated not in results]
        if not more:
            break
        results += more
    order = {value: k for k, value in enumerate(v for inner in body for v in inner.outputs)}
    return sorted(results, key=lambda value: order.get(value, -1))


def between_sessions(
    trace: Trace, outputs: Sequence[ir.Value], tolerance: Tolerance
) -> Divergence | None:
    """The first value on the way to the outputs that onnxruntime's optimisations change.

    A value that is handed out is not optimised away, which hides the fault. So the graph is
    ended after fewer and fewer nodes, and hands out only what the rest would read.
    """
    needed = {v.producer() for v in ancestry(outputs, lambda value: value.name in trace.given)}
    nodes = [
        node
        for node in trace.graph
        if node in needed and any(value.name in trace.computed for value in node.outputs)
    ]

    def changed(count: int) -> list[ir.Value]:
        read = {*outputs, *(value for node in nodes[count:] for value in reads(node))}
        ends = [value for node in nodes[:count] for value in node.outputs if value in read]
        with cut(trace.model, ends, trace.given, optimize=True) as run:
            got = run(trace.given)
        return [v for v in ends if not tolerance.allows(trace.computed[name(v)], got[name(v)])]

    count = bisect.bisect(range(len(nodes) + 1), False, key=lambda k: bool(changed(k)))
    if count > len(nodes):
        return None
    value = changed(count)[-1]
    node = value.producer()
    assert node is not None
    return _first_changed_step(trace, node, value, tolerance) or Divergence(value, trace.path)


def _first_changed_step(
    trace: Trace, node: ir.Node, goal: ir.Value, tolerance: Tolerance
) -> Divergence | None:
    """Run each step of a body again, optimised, on the inputs that it had when it was not."""
    steps = trace.steps(node)
    if (start := next(steps, None)) is None:
        return None
    results = _results_behind(node, start.graph, [goal])
    with cut(trace.model, results, start.given, optimize=True) as run:
        for step in itertools.chain([start], steps):
            got = run(step.given)
            changed = [
                v for v in results if not tolerance.allows(step.computed[name(v)], got[name(v)])
            ]
            if changed:
                break
        else:
            return None
    found = between_sessions(step, results, tolerance)
    if found and not found.result and view_loop(node) is not None:
        key = name(changed[0])
        found.result = StepResult(changed[0], step.path, step.computed[key], [got[key]])
    return found


def from_eager_mode(script: EagerScript, trace: Trace, tolerance: Tolerance) -> Divergence | None:
    """The first value of the script's own model that its line does not compute in eager mode."""
    recorded: dict[tuple[SourceLine, str], list[Any]] = collections.defaultdict(list)
    room = _MAX_RECORDED_BYTES

    def record(line: SourceLine, operator: str, value: Any) -> None:
        nonlocal room
        if (room := room - getattr(value, "nbytes", 0)) < 0:
            raise MemoryError
        recorded[line, operator].append(value)

    script.run([trace.given[name(value)] for value in trace.graph.inputs], watcher=record)
    pools = {key: _Pool(values, tolerance) for key, values in recorded.items()}
    deadline = time.monotonic() + _SEARCH_SECONDS
    for value, run in _in_order(trace):
        node = value.producer()
        assert node is not None
        if time.monotonic() > deadline:
            break
        # The converter adds nodes of its own, which eager mode does not run.
        pool = next((pools.get((line, node.op_type)) for line in origin_of(node)), None)
        got = run.computed[name(value)]
        if pool is not None and pool.like(got) and got not in pool:
            return Divergence(value, run.path)
    return None


def _in_order(trace: Trace) -> Iterator[tuple[ir.Value, Trace]]:
    """Each computed value at every depth, in the order of the run."""
    for node in trace.graph:
        for step in trace.steps(node):
            yield from _in_order(step)
        yield from ((value, trace) for value in node.outputs if value.name in trace.computed)
