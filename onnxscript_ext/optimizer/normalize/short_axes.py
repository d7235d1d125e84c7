"""Turning a state whose last axis is short, so that a long one comes last.

onnxruntime broadcasts one row at a time. On Mamba's state of ``[batch, 1536, 16]`` it spends more
time in starting rows than in computing them, which it does not on ``[batch, 16, 1536]``.
"""

from __future__ import annotations

import functools
from dataclasses import replace

import onnx_ir as ir

from onnxscript_ext.errors import Declined, ShapeError, require
from onnxscript_ext.graphs.loops import LoopView, StateValue
from onnxscript_ext.graphs.producers import made_by
from onnxscript_ext.graphs.walk import reads
from onnxscript_ext.operators.traits import BROADCASTING, ELEMENTWISE
from onnxscript_ext.optimizer.context import Context
from onnxscript_ext.optimizer.recognize.labels import (
    CONTRACTIONS,
    REARRANGEMENTS,
    Labels,
    aligned,
    labelled,
    operand_labels,
    present,
)
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.transforms.emitter import Emitter, twin
from onnxscript_ext.transforms.fragments import Fragment
from onnxscript_ext.transforms.loops.requirements import required_view

_MAX_SHORT = 32
_MIN_LONG = 64
_MAX_NODES = 200
_FLOATS = (ir.DataType.FLOAT, ir.DataType.DOUBLE)


def short_axes_first(context: Context, view: LoopView) -> LoopView:
    """Swap the last two axes of each state that gains by it, and return the Scan."""
    if not context.target.slow_on_short_rows:
        return view
    for index in range(len(view.states)):
        state = view.states[index]
        long, short = (0, 0, *(context.known_shape(state.inner) or ()))[-2:]
        if not isinstance(long, int) or not isinstance(short, int):
            continue
        if long < _MIN_LONG or not 1 < short <= min(_MAX_SHORT, long // 4):
            continue
        turning = _Turning(context, view, state)
        try:
            view = turning.apply()
            context.applied(
                "short-axis-first", f"`{state.inner.name}` is kept as [{short}, {long}]"
            )
        except (Declined, ShapeError) as reason:
            turning.body.keep([])
            context.declined("short-axis-first", reason)
    return view


class _Turning:
    """Writes a new body, in which the values that are as large as the state lie turned."""

    def __init__(self, context: Context, view: LoopView, state: StateValue) -> None:
        self._context, self._view, self._state = context, view, state
        self._labels = labelled(context, state.inner)
        *batch, self._long, self._short = self._labels
        self._turned: Labels = (*batch, self._short, self._long)
        self.body = Emitter(context)
        self._renamed = {value: twin(context, value) for value in view.body.inputs}
        self._inner = ir.Value(name=state.inner.name)
        *sizes, long, short = context.required_shape(state.inner)
        context.set_shape(self._inner, state.inner, (*sizes, short, long))
        self._known = {(state.inner, self._labels): self._inner}
        self._broadcasts = False

    def apply(self) -> LoopView:
        context, view, state, renamed = self._context, self._view, self._state, self._renamed
        require(context.type_of(state.inner).dtype in _FLOATS, "it is not float32 or float64")
        is_simple = len(view.body) <= _MAX_NODES and all(map(context.is_pure, view.body))
        require(is_simple, "the body is too large, or has a random or unknown operator")
        whole = {state.inner}
        for node in view.body:
            if whole.isdisjoint(reads(node)):
                self.body.copy(node, renamed)
            elif self._is_whole(node.outputs[0]):
                whole.update(node.outputs)
            else:
                renamed[node.outputs[0]] = self._read(node, whole)
        others = [s.updated for s in view.states if s is not state] + [
            p.inner for p in view.stacked
        ]
        require(whole.isdisjoint(others), "the whole state of each step is used")
        updated = self._place(state.updated, self._labels)
        require(self._broadcasts, "nothing is broadcast along its rows")

        emit = Emitter(context)
        initial = aligned(emit, state.initial, self._labels, self._turned)
        states = [
            StateValue(initial, self._inner, updated, ir.Value())
            if s is state
            else StateValue(s.initial, renamed[s.inner], renamed[s.updated], ir.Value())
            for s in view.states
        ]
        scanned = [replace(part, inner=renamed[part.inner]) for part in view.scanned]
        stacked = [replace(p, inner=renamed[p.inner], outer=ir.Value()) for p in view.stacked]
        nodes = self.body.keep([*(s.updated for s in states), *(p.inner for p in stacked)])
        scan = emit.scan(nodes, states, scanned, stacked).node
        context.inferencer.infer_node(scan)
        outputs, index = list(scan.outputs), view.states.index(state)
        outputs[index] = aligned(emit, outputs[index], self._turned, self._labels)
        Fragment(emit, outputs).replace(view.node)
        return required_view(scan)

    def _is_whole(self, value: ir.Value) -> bool:
        def long_axes(of: ir.Value) -> list[str]:
            return sorted(str(size) for size in self._context.required_shape(of) if size != 1)

        return long_axes(value) == long_axes(self._state.inner)

    def _place(self, value: ir.Value, labels: Labels) -> ir.Value:
        """A value of the old body in the new one, with the axes of the turned state."""
        if (value, labels) not in self._known:
            require({*present(labels)} <= {*self._labels}, "it is summed along another axis")
            require(value is not self._state.inner, "its axes change places")
            if value.graph is self._view.body and {self._long, self._short} <= {*labels}:
                node = require(made_by(value), f"`{value.name}` would be turned at each step")
                placed = self._compute(node, labels)
            else:
                placed = aligned(self.body, self._renamed.get(value, value), labels, self._turned)
            self._known[value, labels] = placed
        return self._known[value, labels]

    def _compute(self, node: ir.Node, labels: Labels) -> ir.Value:
        parts = operand_labels(self._context, node, labels)
        self._broadcasts |= any((self._long in own) != (self._short in own) for _, own in parts)
        if node.op_type in ("Einsum", "MatMul", "Mul"):
            return self._product(parts)
        inputs = [self._place(*part) for part in parts]
        if node.op_type in REARRANGEMENTS - {"Expand"}:
            return inputs[0]
        require(node.op_type in ELEMENTWISE | BROADCASTING, f"it goes through {node.op_type}")
        attributes = {name: attribute.value for name, attribute in node.attributes.items()}
        return self.body.op(node.op_type, *inputs, **attributes)

    def _product(self, parts: list[tuple[ir.Value, Labels]]) -> ir.Value:
        """The product of the factors. Those that lack an axis are multiplied first."""
        groups: dict[tuple[bool, bool], list[ir.Value]] = {}
        for value, labels in parts:
            kind = self._short in labels, self._long in labels
            groups.setdefault(kind, []).append(self._place(value, labels))
        multiply = functools.partial(self.body.op, "Mul")
        made = {kind: functools.reduce(multiply, values) for kind, values in groups.items()}
        is_float = self._context.type_of(parts[0][0]).dtype in _FLOATS
        if is_float and {(True, False), (False, True)} <= made.keys():
            made[True, False] = self.body.op("MatMul", made[True, False], made.pop((False, True)))
        return functools.reduce(multiply, made.values())

    def _read(self, node: ir.Node, whole: set[ir.Value]) -> ir.Value:
        """A sum over the short axis. Weights along that axis make it a product by a row."""
        require(node.op_type in CONTRACTIONS - {"Gemm"}, f"{node.op_type} reads it")
        result = labelled(self._context, node.outputs[0])
        parts = operand_labels(self._context, node, result)
        value, own = next(part for part in parts if part[0] in whole)
        sizes = [size for size in self._context.required_shape(value) if size != 1]
        in_order = [size for size in self._context.required_shape(self._state.inner) if size != 1]
        require(sizes == in_order, "it is read in another layout")
        names = dict(zip(present(own), present(self._labels), strict=True))
        result = tuple(names.get(label, label) for label in result)
        kept = {*present(self._labels)} - {self._short}
        require({*present(result)} == kept, "it is summed along another axis")
        parts = [(v, tuple(names.get(label, label) for label in labels)) for v, labels in parts]
        if len(parts) == 1 and (product := made_by(value, "Mul")):
            parts = operand_labels(self._context, product, parts[0][1])
        rows = [part for part in parts if self._short in part[1] and self._long not in part[1]]
        matrix = self._product([part for part in parts if part not in rows])
        if rows:
            *batch, _, _ = self._turned
            row = aligned(
                self.body,
                self._product(rows),
                (*self._turned[:-1], None),
                (*batch, None, self._short),
            )
            total = self.body.op("MatMul", row, matrix)
        else:
            total = self.body.compute(lambda terms: apply("ReduceSum", terms, [-2]), matrix)[0]
        return aligned(self.body, total, (*self._turned[:-2], None, self._long), result)
