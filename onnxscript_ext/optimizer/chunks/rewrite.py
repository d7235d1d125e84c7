"""Deciding which states of a Scan run in chunks, and putting the guarded result in its place."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim, evaluate, symbols_of
from onnxscript_ext.errors import Declined, ShapeError, require
from onnxscript_ext.graphs.dataflow import needed
from onnxscript_ext.graphs.loops import (
    FINISHED,
    LoopView,
    ScannedInput,
    StackedOutput,
    StateValue,
    holds_loop,
    is_loop,
)
from onnxscript_ext.graphs.producers import original
from onnxscript_ext.graphs.walk import reads
from onnxscript_ext.optimizer.chunks.arithmetic import LEAST_EXPONENT
from onnxscript_ext.optimizer.chunks.operands import exponent_of
from onnxscript_ext.optimizer.chunks.scan import ChunkedScan
from onnxscript_ext.optimizer.context import Context
from onnxscript_ext.optimizer.recognize.matrix_states import (
    KEY,
    VALUE,
    MatrixState,
    is_updated_linearly,
    recognize_matrix_state,
)
from onnxscript_ext.optimizer.recognize.terms import Term
from onnxscript_ext.optimizer.schedule.schedule import Schedule, ScheduleOptions
from onnxscript_ext.optimizer.schedule.steps import Steps
from onnxscript_ext.transforms.emitter import Emitter
from onnxscript_ext.transforms.fragments import Fragment
from onnxscript_ext.transforms.loops.requirements import required_view

MIN_STEPS = 16
"""With fewer steps, the loop is about as fast."""

_MIN_MATRIX = 64
"""For a matrix with fewer elements, the tables of a chunk are more work than its steps."""

_LARGE_MATRIX = 1024
_USUAL_SIZE = 64
_MAX_DEPTH = 16


def run_in_chunks(
    context: Context, view: LoopView, depth: int, typical: Mapping[str, int]
) -> LoopView | None:
    """Run the matrix states of a Scan that lies in ``depth`` bodies in chunks, if it has any.

    Returns the Scan that is still to be optimised: the given one, a copy of it that serves short
    sequences, or None if no sequence is short.
    """
    linear = [state for state in view.states if is_updated_linearly(view, state)]
    matrices = [state for state in linear if _may_be_matrix(context, state)]
    if not matrices:
        return view
    try:
        found = _recognized(context, view, matrices, linear, typical)
        require(context.target.guards, "it needs a guard on its results, which is not portable")
        require(context.opset >= 13, "it needs opset 13")
        is_plain = all(map(context.is_pure, view.body)) and not holds_loop(view.body)
        require(is_plain, "the body holds a loop, or an operator that is random or unknown")
        require(depth <= _MAX_DEPTH, "its guards would be nested too deeply")
        rewrite = _Rewrite(Steps(context, view), found, typical)
        short = rewrite.apply()
    except (Declined, ShapeError) as reason:
        context.declined("chunks", reason)
        return view
    for node in rewrite.later_scans:  # They may hold the next layer.
        run_in_chunks(context, required_view(node), depth + 2, typical)
    return short


def few_steps(context: Context, view: LoopView) -> dict[str, int]:
    """Typical sizes for the Scan that serves short sequences, in which each further If shows."""
    return dict.fromkeys(symbols_of(context.required_shape(view.scanned[0].outer)[0]), 1)


def _may_be_matrix(context: Context, state: StateValue) -> bool:
    """Whether the state has two axes other than a batch of open size."""
    shape = context.known_shape(state.inner) or ()
    fixed = sum(isinstance(size, int) and size > 1 for size in shape)
    return fixed >= 2 or sum(not isinstance(size, int) for size in shape) >= 2


def _at(size: Dim, typical: Mapping[str, int]) -> int:
    return evaluate(size, {**dict.fromkeys(symbols_of(size), _USUAL_SIZE), **typical})


def _elements(found: MatrixState, typical: Mapping[str, int]) -> int:
    return math.prod(_at(found.sizes.get(label, 0), typical) for label in (KEY, VALUE))


def _recognized(
    context: Context,
    view: LoopView,
    matrices: list[StateValue],
    linear: list[StateValue],
    typical: Mapping[str, int],
) -> list[MatrixState]:
    """The states to run in chunks: matrices, and vectors that share the decay of one."""
    found, reasons = [], {}
    for state in linear:
        try:
            require(context.type_of(state.inner).dtype in LEAST_EXPONENT, "it would round too much")
            found.append(recognize_matrix_state(context, view, state))
        except Declined as reason:
            reasons[state.inner] = str(reason)
    inner = {state.state.inner for state in found}
    for matrix in found:
        if not inner.isdisjoint(state.inner for state in _feeding(view, matrix.inputs)):
            reasons[matrix.state.inner] = "what it writes or asks depends on a matrix state"
    found = [state for state in found if state.state.inner not in reasons]
    large = {_group(state) for state in found if _elements(state, typical) >= _MIN_MATRIX}
    first = matrices[0].inner
    why = reasons.get(first, "it is no matrix, or too small a one to gain")
    require(bool(large), f"`{first.name}`: {why}")
    return [state for state in found if _group(state) in large]


def _group(found: MatrixState) -> tuple[object, ...]:
    """Equal for states that can share one Scan over chunks."""
    sizes = [found.sizes[label] for label in (*found.batch, KEY)]
    return found.decay, *sizes


def _read_for(
    view: LoopView, results: Sequence[ir.Value], given: Iterable[ir.Value]
) -> set[ir.Value]:
    """The results, and all that is read to compute them from the given values."""
    nodes = needed(list(view.body), results, set(given))
    return {*results, *(value for node in nodes for value in reads(node))}


def _feeding(view: LoopView, values: Sequence[ir.Value]) -> list[StateValue]:
    """The states that the values depend on, in this step or through earlier ones."""
    states: list[StateValue] = []
    while True:
        read = _read_for(view, [*values, *(state.updated for state in states)], ())
        if len(more := [state for state in view.states if state.inner in read]) == len(states):
            return states
        states = more


class _Rewrite:
    """Emits the work that feeds the matrix states, their chunks, and the work that reads them."""

    def __init__(self, steps: Steps, found: list[MatrixState], typical: Mapping[str, int]) -> None:
        self._steps, self._context, self._view = steps, steps.context, steps.view
        self._found, self._typical = found, typical
        self._emitters: list[Emitter] = []
        self.later_scans: list[ir.Node] = []
        """What is left of the loop, to run on the results of the chunks."""
        terms = (term for state in found for term in state.decay)
        inputs = [exponent_of(factor) for term in terms for factor in term.factors]
        inputs += [value for state in found for value in state.inputs]
        self._inputs = [value for value in inputs if value and value in steps.varying]
        self._earlier = _feeding(self._view, self._inputs)
        done = [*self._earlier, *(state.state for state in found)]
        self._later = [state for state in self._view.states if state not in done]

    def apply(self) -> LoopView | None:
        require(
            _at(self._steps.length, self._typical) >= MIN_STEPS, "there are too few steps to gain"
        )
        try:
            result = self._checked()
            result.conditions = self._size_conditions(result.emitter)
        except (Declined, ShapeError):
            for emit in self._emitters:
                emit.keep([])
            raise
        self._explain()
        short = None
        if result.conditions:
            fallback = self._copy()
            short = required_view(fallback.emitter.nodes[0])
            result = result.otherwise(fallback)
            result.emitter.nodes[-1].metadata_props[FINISHED] = "guard"
        else:
            for node in result.emitter.nodes:
                if is_loop(node):
                    node.metadata_props[FINISHED] = "chunks"
        result.replace(self._view.node)
        return short

    def _emitter(self) -> Emitter:
        self._emitters.append(Emitter(self._context))
        return self._emitters[-1]

    def _copy(self) -> Fragment:
        emit = self._emitter()
        return Fragment(emit, list(emit.copy(self._view.node, {}).outputs))

    def _checked(self) -> Fragment:
        """The chunks, and an If that takes their results or else runs the loop."""
        steps, view, emit, after = self._steps, self._view, self._emitter(), self._emitter()
        readers = [read.value for state in self._found for read in state.reads]
        shared = [
            *self._inputs,
            *(v for s in self._earlier for v in (s.inner, original(s.updated))),
        ]
        results = [state.updated for state in self._later] + [part.inner for part in view.stacked]
        used = _read_for(view, results, [*readers, *shared])
        wanted = [*self._inputs, *(value for value in shared if value in used & steps.varying)]
        stacked = [StackedOutput(v, ir.Value(), 0, steps.reverse) for v in dict.fromkeys(wanted)]
        finals, stacks = self._part(emit, replace(view, states=self._earlier, stacked=stacked))
        over_time = {part.inner: whole for part, whole in zip(stacked, stacks, strict=True)}

        conditions, known = [], dict(over_time)
        for group in dict.fromkeys(map(_group, self._found)):
            states = [state for state in self._found if _group(state) == group]
            scan = ChunkedScan(emit, steps, over_time, states, self._chunk_size(states))
            conditions += scan.conditions
            finals |= scan.finals(after)
            known |= scan.reads(after)

        own = {part.inner for part in view.scanned}
        more = [ScannedInput(known[v], v, 0, steps.reverse) for v in known if v not in own]
        last, stacks = self._part(
            after, replace(view, states=self._later, scanned=view.scanned + more)
        )
        outputs = [(finals | last)[state.inner] for state in view.states] + stacks
        self.later_scans = list(filter(is_loop, after.keep(outputs)))
        taken = Fragment(after, outputs, conditions).otherwise(self._copy())
        after.nodes[-1].metadata_props[FINISHED] = "guard"
        emit.nodes.extend(after.nodes)
        return Fragment(emit, taken.outputs)

    def _part(
        self, emit: Emitter, view: LoopView
    ) -> tuple[dict[ir.Value, ir.Value], list[ir.Value]]:
        """Emit some of the Scan's states and stacked values, with as little as can be in a Scan."""
        options = ScheduleOptions(native=False, blocks=False, wide=False)
        fragment = Schedule(Steps(self._context, view), options).sinking().build().fragment
        emit.nodes.extend(fragment.emitter.nodes)
        require(not fragment.conditions, "the work around it would take too much memory")
        finals = {s.inner: final for s, final in zip(view.states, fragment.outputs, strict=False)}
        return finals, fragment.outputs[len(view.states) :]

    def _chunk_size(self, states: Sequence[MatrixState]) -> int:
        is_large = max(_elements(state, self._typical) for state in states) >= _LARGE_MATRIX
        return 32 if is_large and not any(state.recalls for state in states) else 16

    def _size_conditions(self, emit: Emitter) -> list[ir.Value]:
        """That there are enough steps, and that no state is empty, unless that is proved."""
        sizes = (size for state in self._found for size in state.sizes.values())
        least = {**dict.fromkeys(sizes, 1), self._steps.length: MIN_STEPS}
        return [
            emit.op("Less", bound - 1, self._steps.size_sources.size(emit, size))
            for size, bound in least.items()
            if not self._context.inferencer.less_equal(bound, size)
        ]

    def _explain(self) -> None:
        for group in dict.fromkeys(map(_group, self._found)):
            states = [state for state in self._found if _group(state) == group]
            names = ", ".join(f"`{state.state.inner.name}`" for state in states)
            checks = ["the results are finite"]
            checks += ["the decay is between 0 and 1"] * (states[0].decay != (Term(),))
            checks += ["the delta rule does not diverge"] * any(state.recalls for state in states)
            checks += ["a chunk decays by less than e^40"] * states[0].decays_by_row
            length = f"{self._steps.length} >= {MIN_STEPS}"
            is_long = self._context.inferencer.less_equal(MIN_STEPS, self._steps.length)
            checks += [] if is_long else [length]
            detail = f"{names} in chunks of {self._chunk_size(states)} steps"
            detail += f"; guarded at run time: {', '.join(checks)}"
            detail += f"; proved from the sizes and `assume`: {length}" if is_long else ""
            self._context.applied("chunks", detail)
