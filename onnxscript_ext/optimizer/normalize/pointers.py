"""Finding a back pointer only when it is followed.

Viterbi's first loop stacks ``argmax(scores[:, None] + transitions, 0)``, and its second reads one
element of each row. If the first stacks the scores, the second can search that one column alone.
"""

from __future__ import annotations

import onnx_ir as ir

from onnxscript_ext.errors import Declined, ShapeError, require
from onnxscript_ext.graphs.dataflow import drop_unneeded, needed
from onnxscript_ext.graphs.loops import (
    LoopView,
    ScannedInput,
    StackedOutput,
    rebuild_loop,
    view_loop,
)
from onnxscript_ext.graphs.producers import made_by, operands
from onnxscript_ext.graphs.walk import is_standard
from onnxscript_ext.operators.traits import BROADCASTING, ELEMENTWISE, REDUCTIONS
from onnxscript_ext.optimizer.context import Context
from onnxscript_ext.optimizer.recognize.labels import (
    REARRANGEMENTS,
    Labels,
    aligned,
    labelled,
    operand_labels,
    present,
    summed_axes,
)
from onnxscript_ext.simplifier.half_precision import may_be_wider
from onnxscript_ext.transforms.emitter import Emitter, declare_ends, twin
from onnxscript_ext.transforms.fragments import Fragment

_SEARCHED, _KEPT = "searched", "kept"
_SEARCHES = ("ArgMax", "ArgMin")


def defer_pointers(context: Context, view: LoopView) -> None:
    """Move each stacked ArgMax or ArgMin into the Scan that reads one element of it."""
    for part in view.stacked:
        if any(node.op_type in _SEARCHES for node in needed(list(view.body), [part.inner])):
            deferral = _Deferral(context, view, part)
            try:
                deferral.apply()
                context.applied("defer-argmax", f"`{part.outer.name}` is found where it is read")
            except (Declined, ShapeError) as reason:
                deferral.discard()
                context.declined("defer-argmax", reason)


class _Deferral:
    """Writes the work for one element of a stacked vector, on vectors along the searched axis."""

    def __init__(self, context: Context, view: LoopView, part: StackedOutput) -> None:
        self._context, self._view, self._part = context, view, part
        self._outside, self._forward, self._backward = (Emitter(context) for _ in range(3))
        self._known: dict[tuple[ir.Value, Labels], ir.Value] = {}
        self._scores: ir.Value | None = None
        self._row, self._index = ir.Value(), ir.Value()

    def discard(self) -> None:
        for emit in (self._outside, self._forward, self._backward):
            emit.keep([])

    def apply(self) -> None:
        context, view, part = self._context, self._view, self._part
        reader, scanned, pick = _only_reader(context, part.outer)
        require(context.type_of(part.inner).rank == 1, "it is no vector")
        self._row, self._index = twin(context, scanned.inner), operands(pick)[1]
        found = self._element(part.inner, labelled(context, part.inner, [_KEPT]))
        found = self._backward.squeeze(found, [0])
        scores = require(self._scores, "it reads nothing of the step")

        part.inner = self._forward.op("Identity", scores)
        assert view.node.graph is not None
        view.node.graph.insert_before(view.node, self._outside.nodes)
        view.body.extend(self._forward.nodes)
        part.outer.type = part.outer.shape = None
        rebuild_loop(view)
        drop_unneeded(view.body)
        context.inferencer.infer_node(view.node)
        context.inferencer.types[scanned.inner] = context.type_of(self._row)
        Fragment(self._backward, [found]).replace(pick)
        self._row.replace_all_uses_with(scanned.inner)
        for body in (view.body, reader.body):
            declare_ends(context, body)

    def _element(self, value: ir.Value, labels: Labels) -> ir.Value:
        """The part of a value that the one element needs."""
        if (value, labels) not in self._known:
            require({*present(labels)} <= {_KEPT, _SEARCHED}, "it has a further axis")
            if value.graph is not self._view.body:
                table = aligned(self._outside, value, labels, (_KEPT, _SEARCHED))
                found = self._backward.op("Gather", table, self._index if _KEPT in labels else 0)
            elif _KEPT in labels:
                found = self._compute(require(made_by(value), "it reads a whole input"), labels)
            else:
                require(self._scores is None, "it would need several values of each step")
                is_wider = may_be_wider(value, self._context.inferencer)
                require(not is_wider, "a float16 result would be rounded on its way out")
                self._scores, found = aligned(self._forward, value, labels, (_SEARCHED,)), self._row
                self._context.set_shape(found, value, self._context.required_shape(self._scores))
            self._known[value, labels] = found
        return self._known[value, labels]

    def _compute(self, node: ir.Node, labels: Labels) -> ir.Value:
        kind, emit = node.op_type, self._backward
        attributes = {name: attribute.value for name, attribute in node.attributes.items()}
        if kind in _SEARCHES or kind in REDUCTIONS:
            source = operands(node)[0]
            require(_SEARCHED not in labels, "it is searched twice")
            axes = (
                [attributes.get("axis", 0)]
                if kind in _SEARCHES
                else summed_axes(self._context, node)
            )
            is_matrix = self._context.type_of(source).rank == 2 and len(axes) == 1
            require(is_matrix, "it does not search one matrix")
            names = (_KEPT, _SEARCHED) if axes[0] % 2 else (_SEARCHED, _KEPT)
            column = self._element(source, labelled(self._context, source, names))
            ties = {
                name: value for name, value in attributes.items() if name == "select_last_index"
            }
            return emit.op(kind, column, **ties)
        inputs = [self._element(*part) for part in operand_labels(self._context, node, labels)]
        if kind in REARRANGEMENTS - {"Expand"}:
            return inputs[0]
        require(kind in ELEMENTWISE | BROADCASTING, f"it goes through {kind}")
        return emit.op(kind, *inputs, **attributes)


def _only_reader(context: Context, stack: ir.Value) -> tuple[LoopView, ScannedInput, ir.Node]:
    """The Scan that alone reads the stack, its input, and the Gather that alone reads each row."""
    reader = require(view_loop(_only_consumer(stack)), "no Scan reads it")
    scanned = require(
        next((p for p in reader.scanned if p.outer is stack), None), "it is not scanned"
    )
    pick = _only_consumer(scanned.inner)
    picks_one = is_standard(pick, "Gather") and context.type_of(pick.inputs[1]).rank == 0
    require(picks_one and scanned.axis == 0, "more than one element of a row is read")
    return reader, scanned, pick


def _only_consumer(value: ir.Value) -> ir.Node:
    uses = [use for use in value.uses() if use.node.graph is not None]
    require(len(uses) == 1 and not value.is_graph_output(), f"`{value.name}` has several readers")
    return uses[0].node
