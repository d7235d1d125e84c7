"""Moving the work that makes a wide scanned input into the Scan.

Mamba's reference code computes ``exp(dt * A)`` for all steps before its loop, in a tensor that is
16 times as large as ``dt``. One step of it stays in the cache, and all of them do not.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator

import onnx_ir as ir

from onnxscript_ext.dims.algebra import evaluate, product, symbols_of
from onnxscript_ext.errors import Declined, ShapeError, require
from onnxscript_ext.graphs.loops import FINISHED, LoopView, ScannedInput, rebuild_loop
from onnxscript_ext.graphs.producers import made_by
from onnxscript_ext.graphs.walk import all_nodes, detach
from onnxscript_ext.operators.traits import BROADCASTING, ELEMENTWISE
from onnxscript_ext.optimizer.context import Context
from onnxscript_ext.optimizer.recognize.labels import (
    REARRANGEMENTS,
    Labels,
    aligned,
    labelled,
    operand_labels,
    present,
)
from onnxscript_ext.optimizer.schedule.steps import NARROW
from onnxscript_ext.transforms.emitter import Emitter

_MIN_ROW = 1024
"""A step of fewer elements gains less from the cache than its further nodes cost."""

_USUAL_SIZE = 8
_MAX_NODES = 32
_FLOATS = (ir.DataType.FLOAT, ir.DataType.DOUBLE)


def move_wide_work_in(context: Context, view: LoopView) -> LoopView:
    """Compute in the body each scanned input that is broadcast from far smaller tensors."""
    for part in list(view.scanned):
        if not made_by(part.outer) or _elements(context, part.inner) < _MIN_ROW:
            continue
        mover = _Mover(context, view, part)
        try:
            mover.apply()
        except (Declined, ShapeError):
            mover.body.keep([])
            mover.before.keep([])
        else:
            context.applied("move-in", f"`{mover.name}` is computed a step at a time")
    return view


def _elements(context: Context, value: ir.Value) -> int:
    size = product(context.known_shape(value) or ())
    return evaluate(size, dict.fromkeys(symbols_of(size), _USUAL_SIZE))


class _Mover:
    def __init__(self, context: Context, view: LoopView, part: ScannedInput) -> None:
        self._context, self._view, self._part = context, view, part
        self.before, self.body = Emitter(context), Emitter(context)
        self._scanned: list[ScannedInput] = []
        self._moved: dict[ir.Node, None] = {}
        self._known: dict[tuple[ir.Value, Labels], ir.Value] = {}
        self.name = part.outer.name
        """What the input is called before any change of its layout."""
        self._time: Hashable = None
        self._row: Labels = ()

    def apply(self) -> None:
        view, part = self._view, self._part
        labels = labelled(self._context, part.outer)
        self._time, self._row = require(labels[0], "it has one step"), labels[1:]
        row = self._row_of(part.outer, labels)
        require(bool(self._scanned), "nothing would count the steps")
        require(self._context.same_shape(row, part.inner), "a step would have another shape")
        self._require_no_other_reader()
        assert view.node.graph is not None
        view.node.graph.insert_before(view.node, self.before.nodes)
        view.body.insert_before(view.body[0], self.body.nodes)
        part.inner.replace_all_uses_with(row)
        view.scanned = [other for other in view.scanned if other is not part] + self._scanned
        rebuild_loop(view)
        for node in reversed(self._moved):
            self._leave_to_fallbacks(node)

    def _row_of(self, value: ir.Value, labels: Labels) -> ir.Value:
        """One step of a value from outside the loop, with the axes of the wide input's step."""
        if (value, labels) not in self._known:
            require({*present(labels)} <= {self._time, *self._row}, "it is a sum")
            is_narrow = NARROW * _elements(self._context, value) <= _elements(
                self._context, self._part.outer
            )
            if self._time not in labels:
                row = aligned(self.before, value, labels, self._row)
            elif is_narrow:
                row = self._scan(value, labels)
            else:
                row = self._compute(require(made_by(value), "it is given"), labels)
            self._known[value, labels] = row
        return self._known[value, labels]

    def _scan(self, value: ir.Value, labels: Labels) -> ir.Value:
        whole = aligned(self.before, value, labels, (self._time, *self._row))
        row = ir.Value(name=f"{value.name}_step")
        self._context.set_shape(row, whole, self._context.required_shape(whole)[1:])
        self._scanned.append(ScannedInput(whole, row, 0, self._part.reverse))
        return row

    def _compute(self, node: ir.Node, labels: Labels) -> ir.Value:
        is_float = self._context.type_of(node.outputs[0]).dtype in _FLOATS
        require(is_float and len(self._known) < _MAX_NODES, "it is not a few nodes on floats")
        first, *rest = (self._row_of(*part) for part in operand_labels(self._context, node, labels))
        self._moved[node] = None
        if node.op_type in REARRANGEMENTS:
            return first
        self.name = node.outputs[0].name
        if node.op_type in ("Einsum", "MatMul"):
            for factor in rest:
                first = self.body.op("Mul", first, factor)
            return first
        require(node.op_type in ELEMENTWISE | BROADCASTING, f"it goes through {node.op_type}")
        attributes = {name: attribute.value for name, attribute in node.attributes.items()}
        return self.body.op(node.op_type, first, *rest, **attributes)

    def _require_no_other_reader(self) -> None:
        """Decline if a wide tensor would still be computed. A guard's fallback may read it."""
        for node in self._moved:
            require(not node.outputs[0].is_graph_output(), "it is a result")
            others = _readers(node).difference([self._view.node, *self._moved])
            rare = (all_nodes(branch) for branch in self._fallbacks(node) if others)
            require(not others.difference(*rare), "something else reads it")

    def _fallbacks(self, node: ir.Node) -> Iterator[ir.Graph]:
        """The branches after a node that guards take in place of this loop."""
        assert node.graph is not None
        for finished in (n for n in all_nodes(node.graph) if FINISHED in n.metadata_props):
            branch = finished.attributes.get_graph("else_branch", finished.graph)
            if branch is not None and self._view.node not in all_nodes(branch):
                yield branch

    def _leave_to_fallbacks(self, node: ir.Node) -> None:
        """Give each fallback that reads the node a copy, and remove it if nothing else does."""
        for branch in list(self._fallbacks(node)) if _readers(node) else []:
            if readers := _readers(node).intersection(all_nodes(branch)):
                copy = Emitter(self._context).copy(node, {})
                branch.insert_before(branch[0], copy)
                for reader, index in list(node.outputs[0].uses()):
                    if reader in readers:
                        reader.replace_input_with(index, copy.outputs[0])
        if node.graph is not None and not _readers(node):
            node.graph.remove(node)
            detach(node)


def _readers(node: ir.Node) -> set[ir.Node]:
    return {reader for reader in node.outputs[0].consumers() if reader.graph is not None}
