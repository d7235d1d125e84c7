"""Turning a Loop that counts through the rows of tensors into a Scan."""

from __future__ import annotations

from collections.abc import Container

import numpy as np
import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim, maximum
from onnxscript_ext.errors import Declined, ShapeError, require
from onnxscript_ext.graphs.dataflow import needed
from onnxscript_ext.graphs.loops import Control, LoopView, ScannedInput, StackedOutput, StateValue
from onnxscript_ext.graphs.producers import made_by, operands, original
from onnxscript_ext.graphs.walk import is_standard, reads
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.shapes.types import SequenceType
from onnxscript_ext.simplifier.evaluation import FLOATS
from onnxscript_ext.transforms.emitter import Emitter, twin
from onnxscript_ext.transforms.fragments import Fragment
from onnxscript_ext.transforms.loops.equal_batches import keeps_shape
from onnxscript_ext.transforms.loops.invariants import invariant_nodes
from onnxscript_ext.transforms.loops.row_reads import RowFinder, RowSource
from onnxscript_ext.transforms.loops.zero_steps import entry_conditions, scalar, without_steps
from onnxscript_ext.transforms.size_sources import SizeSources

_SPLITTABLE = (*FLOATS, ir.DataType.INT32, ir.DataType.INT64, ir.DataType.BOOL)


def loop_to_scan(proofs: Proofs, view: LoopView, *, at_any_cost: bool = False) -> LoopView:
    """Replace the Loop, guarded if it may not run, and return the Scan. Raises ``Declined``.

    A Loop that only counts needs a tensor of all its counts, and is replaced only ``at_any_cost``.
    """
    conversion = _Conversion(proofs, view, at_any_cost)
    try:
        return conversion.run()
    except (Declined, ShapeError) as reason:
        conversion.outer.keep([])
        conversion.inner.keep([])
        raise Declined(str(reason)) from None


class _Conversion:
    def __init__(self, proofs: Proofs, view: LoopView, at_any_cost: bool) -> None:
        self._proofs, self._view, self._at_any_cost = proofs, view, at_any_cost
        self._control = require(view.control, "it is no Loop")
        self._facts = require(proofs.inferencer.loops.get(view.node), "its types are not known")
        self.outer, self.inner = Emitter(proofs), Emitter(proofs)
        self._renamed: dict[ir.Value, ir.Value] = {}
        self._invariant = invariant_nodes(proofs, view)
        self._fixed = [*reads(view.node), *(v for node in self._invariant for v in node.outputs)]
        self._scanned: dict[RowSource, ScannedInput] = {}

    def run(self) -> LoopView:
        proofs, view = self._proofs, self._view
        items = {state.final: item for state in view.states if (item := _appended(proofs, state))}
        carried = [state for state in view.states if state.final not in items]
        listed = list(items.values())
        for dtype in (proofs.type_of(item).dtype for item in listed):
            require(dtype in _SPLITTABLE, f"onnxruntime has no SplitToSequence for {dtype}")
        items.update((part.outer, part.inner) for part in view.stacked)
        self._require_steady(carried, list(items.values()))
        scan, carried = self._scan(carried, list(items.values()))

        fragment = Fragment(self.outer, list(scan.node.outputs), entry_conditions(self.outer, view))
        if fragment.conditions:
            fragment = fragment.otherwise(without_steps(proofs, view, carried, listed))
        results = {state.final: state.initial for state in view.states}  # For those nobody reads.
        results.update(zip([*(s.final for s in carried), *items], fragment.outputs, strict=True))
        for final in (state.final for state in view.states if state.final in items):
            results[final] = self.outer.op("SplitToSequence", results[final], keepdims=0)
        outputs = [results[value] for value in view.node.outputs]
        for value in Fragment(self.outer, outputs).replace(view.node):
            _skip_sequence(proofs, value)
        return scan

    def _require_steady(self, carried: list[StateValue], collected: list[ir.Value]) -> None:
        proofs = self._proofs
        symbols = proofs.symbols(self._fixed)
        for state in carried:
            steady = keeps_shape(proofs, state.initial, state.inner, state.updated)
            require(steady, f"its state `{state.inner.name}` is no tensor of a steady shape")
        for value in collected:
            steady = proofs.is_steady(value, symbols)
            require(steady, f"the shape of `{value.name}` may change from step to step")

    def _trips(self) -> tuple[ir.Value, Dim | None]:
        """The number of steps of a Loop that starts: a scalar, and what is known of it."""
        proofs, control, outer = self._proofs, self._control, reads(self._view.node)
        if control.trips is not None and _always_continues(proofs, control):
            return scalar(self.outer, control.trips), proofs.type_of(control.trips).scalar
        trips = require(self._facts.trips, "its number of steps is not known before it runs")
        for value in outer:
            found = proofs.type_of(value)
            is_count = found.dtype == ir.DataType.INT64 and found.rank == 0
            bound = found.scalar if is_count else None
            if bound is not None and maximum(bound, 0) == trips:
                return value, bound
        return SizeSources(proofs, outer).size(self.outer, trips), trips

    def _scan(
        self, carried: list[StateValue], collected: list[ir.Value]
    ) -> tuple[LoopView, list[StateValue]]:
        """The Scan, and those of the states that it still has to carry."""
        proofs, control = self._proofs, self._control
        for node in self._invariant:
            self.outer.copy(node, self._renamed)
        fixed = set(self._fixed)
        body = [node for node in self._view.body if not fixed.issuperset(node.outputs)]
        count, trips = self._trips()
        finder = RowFinder(proofs, self._facts.step, trips)
        from_outside = [n for n in body if n.inputs and n.inputs[0] in fixed]
        rows = {n.outputs[0]: found for n in from_outside if (found := finder.find(n))}
        impure = [value for node in body if not proofs.is_pure(node) for value in node.outputs]
        carried, nodes, used = _live(body, carried, [*collected, *impure], rows)

        for value in (control.counter, *(state.inner for state in carried)):
            self._renamed[value] = twin(proofs, value)
        going = np.ones([1] * len(proofs.required_shape(control.inner_condition)), bool)
        self._renamed[control.inner_condition] = self.inner.constant(going)
        for value, found in rows.items():
            if value in used:
                self._read_row(value, found)
        for node in nodes:
            self.inner.copy(node, self._renamed)

        scanned = list(self._scanned.values())
        # A Scan needs a tensor as long as the loop, which one that only counts may not afford.
        gathers = any(is_standard(node, "Gather") for node in from_outside)
        is_worth_it = bool(scanned or collected or gathers or self._at_any_cost)
        require(is_worth_it, "it neither reads rows nor collects results")
        if control.counter in used or not scanned:
            # Without Abs, onnxruntime makes a Slice of a Gather by it, which hides a bad index.
            counts = self.outer.op("Abs", self.outer.op("Range", 0, count, 1))
            axes = range(1, 1 + len(proofs.required_shape(control.counter)))
            scanned.append(
                ScannedInput(self.outer.unsqueeze(counts, axes), self._new(control.counter))
            )
        states = [
            StateValue(s.initial, self._new(s.inner), self._new(s.updated), twin(proofs, s.final))
            for s in carried
        ]
        stacked = [
            StackedOutput(self._new(value), ir.Value(name=value.name)) for value in collected
        ]
        require(bool(states or stacked), "nothing reads its results")
        scan = self.outer.scan(self.inner.nodes, states, scanned, stacked)
        proofs.inferencer.infer_node(scan.node)
        return scan, carried

    def _new(self, value: ir.Value) -> ir.Value:
        return self._renamed.get(value, value)

    def _read_row(self, value: ir.Value, rows: RowSource) -> None:
        """Take a value from a scanned input."""
        shape = list(self._proofs.required_shape(rows.tensor))
        del shape[rows.axis]
        if rows not in self._scanned:
            self._proofs.set_shape(row := ir.Value(name=value.name), rows.tensor, shape)
            whole = self.outer.move_axis(self._new(rows.tensor), rows.axis, 0)
            self._scanned[rows] = ScannedInput(whole, row, 0, rows.reverse)
        added = range(rows.axis, rows.axis + len(self._proofs.required_shape(value)) - len(shape))
        self._renamed[value] = self.inner.unsqueeze(self._scanned[rows].inner, added)


def _live(
    body: list[ir.Node],
    states: list[StateValue],
    results: list[ir.Value],
    given: Container[ir.Value],
) -> tuple[list[StateValue], list[ir.Node], set[ir.Value]]:
    """The states, nodes and values that matter. An index of its own stops mattering to a Scan."""
    used: set[ir.Value] = set()
    while True:
        live = [s for s in states if s.inner in used or s.final.uses() or s.final.is_graph_output()]
        roots = [*results, *(state.updated for state in live)]
        nodes = needed(body, roots, given)
        now = {*roots, *(value for node in nodes for value in reads(node))}
        if now == used:
            return live, nodes, used
        used = now


def _always_continues(proofs: Proofs, control: Control) -> bool:
    result = original(control.updated_condition)
    unchanged = result is control.inner_condition or result is control.condition
    return unchanged or proofs.type_of(result).data == (1,)


def _appended(proofs: Proofs, state: StateValue) -> ir.Value | None:
    """What each step appends, if the state is a list that starts empty and no step reads."""
    found = proofs.inferencer.type_of(state.initial)
    insert = made_by(original(state.updated), "SequenceInsert")
    if not isinstance(found, SequenceType) or found.length != 0 or insert is None:
        return None
    sequence, item, *position = operands(insert)
    unread = len(state.inner.uses()) == 1 and not state.inner.is_graph_output()
    unread = unread and len(insert.outputs[0].uses()) + insert.outputs[0].is_graph_output() == 1
    return item if sequence is state.inner and unread and not position else None


def _skip_sequence(proofs: Proofs, sequence: ir.Value) -> None:
    """Let those who join a sequence that we split from a stack take the stack itself."""
    split = made_by(sequence, "SplitToSequence")
    for user in dict.fromkeys(sequence.consumers()):
        if split is None or not is_standard(user, "ConcatFromSequence"):
            continue
        (stack,), emit = operands(split), Emitter(proofs)
        rank, axis = len(proofs.required_shape(stack)), user.attributes.get_int("axis", 0)
        if user.attributes.get_int("new_axis", 0):
            if -rank <= axis < rank:
                Fragment(emit, [emit.move_axis(stack, 0, axis)]).replace(user)
        elif -rank < axis < rank - 1 and proofs.opset >= 14:
            axis %= rank - 1
            moved = emit.move_axis(stack, 0, axis)
            Fragment(emit, [emit.merge_axes(moved, axis)]).replace(user)
