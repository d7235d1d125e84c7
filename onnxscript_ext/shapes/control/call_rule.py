"""Model-local functions, inferred at each call."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterator, Mapping
from typing import TYPE_CHECKING

import onnx_ir as ir

from onnxscript_ext.errors import Error
from onnxscript_ext.graphs.validate import MAX_CALL_DEPTH
from onnxscript_ext.graphs.walk import all_graphs, all_nodes, defined_values
from onnxscript_ext.operators.schemas import PLAIN_ATTRIBUTES
from onnxscript_ext.shapes.contents.floats import Number, float_contents
from onnxscript_ext.shapes.control.fixed_point import LoopFacts
from onnxscript_ext.shapes.findings import CannotRun, Failure
from onnxscript_ext.shapes.op import Op
from onnxscript_ext.shapes.types import UNKNOWN, Type, join

if TYPE_CHECKING:
    from onnxscript_ext.shapes.inferencer import Inferencer

_Bindings = Mapping[str, ir.Attr | None]


class Calls:
    """Infers calls, and keeps for each value of a function what holds at all of them."""

    def __init__(self, inferencer: Inferencer) -> None:
        self._inferencer = inferencer
        self.arguments: Mapping[ir.Value, tuple[Number, ...] | None] = {}
        """For each input of the running functions, its floats if known; None if it is left out."""
        self._active: list[ir.Function] = []
        # The graphs that several calls may use. A graph that is passed as an attribute has the
        # bindings of the place where it was written; a function's own has None.
        self._shared: dict[ir.Graph, _Bindings | None] = {}
        self._common: dict[ir.Value, Type] = {}
        self._common_loops: dict[ir.Node, LoopFacts] = {}
        self._changed: dict[ir.Graph, None] = {}
        self._results: dict[Hashable, list[Type] | Failure] = {}

    def infer(self, op: Op, function: ir.Function) -> list[Type]:
        """The types of a call's outputs."""
        inferencer = self._inferencer
        if len(op.inputs) > len(function.inputs) or len(op.node.outputs) > len(function.outputs):
            op.fail(
                f"the function has {len(function.inputs)} inputs "
                f"and {len(function.outputs)} outputs"
            )
        if len(self._active) >= MAX_CALL_DEPTH:
            raise Error(f"calls of {function.name!r} are nested over {MAX_CALL_DEPTH} deep")
        bindings = self._bind(op.node, function)
        inputs = [type_ or UNKNOWN for type_ in op.inputs]
        inputs += [UNKNOWN] * (len(function.inputs) - len(inputs))

        values = [*op.node.inputs, *[None] * (len(inputs) - len(op.inputs))]
        arguments = {
            formal: tuple(float_contents(inferencer, value) or ()) if op.has(index) else None
            for index, (formal, value) in enumerate(zip(function.inputs, values, strict=True))
        }

        # Functions that each call the next one twice would otherwise take exponential time.
        trial = inferencer.trials.postpone()
        key = (function, *inputs, *arguments.values(), _frozen(bindings), inferencer.facts, trial)
        result = self._results.get(key)
        if result is None:
            outer, self.arguments = self.arguments, {**self.arguments, **arguments}
            try:
                result = self._results[key] = self._run(op.node, function, bindings, inputs)
            finally:
                self.arguments = outer
        if not self._active:
            self._publish()
        if isinstance(result, Failure):
            raise CannotRun(result)
        return result

    def _bind(self, node: ir.Node, function: ir.Function) -> _Bindings:
        outer = self._inferencer.attributes
        bindings = {n: None if a.value is None else a for n, a in function.attributes.items()}
        for name, attribute in node.attributes.items():
            if not attribute.is_ref():
                bindings[name] = attribute
                if attribute.type == ir.AttributeType.GRAPH:
                    self._shared[attribute.value] = outer
            elif (source := attribute.ref_attr_name or "") not in outer:
                bindings.pop(name, None)
            elif outer[source] is not None:
                bindings[name] = outer[source]
        return bindings

    def _run(
        self, node: ir.Node, function: ir.Function, bindings: _Bindings, inputs: list[Type]
    ) -> list[Type] | Failure:
        inferencer = self._inferencer
        # Through a graph that it was passed, a function can be called while it is running.
        running = _values(function.graph) if function in self._active else ()
        suspended = {value: inferencer.type_of(value) for value in running}
        saved = inferencer.attributes, inferencer.opsets
        mark = inferencer.mark()
        self._shared[function.graph] = None
        self._active.append(function)
        inferencer.attributes = bindings
        inferencer.opsets = {**inferencer.opsets, **function.opset_imports}
        try:
            outputs, failure = inferencer.infer_body(node, "function", function.graph, inputs)
        finally:
            inferencer.attributes, inferencer.opsets = saved
            self._active.pop()
        inferencer.types.update(suspended)
        return failure or [inferencer.outside(mark, output) for output in outputs]

    @contextlib.contextmanager
    def entering(self, body: ir.Graph) -> Iterator[None]:
        """Wrap the inference of a body. This does nothing unless several calls share the body."""
        if body not in self._shared:
            yield
            return
        inferencer = self._inferencer
        saved, home, mark = inferencer.attributes, self._shared[body], inferencer.mark()
        inferencer.attributes = saved if home is None else home
        try:
            yield
        finally:
            inferencer.attributes = saved
        self._changed[body] = None
        if inferencer.trials.postpone():
            return
        for value in _values(body):
            # A symbol made in one call would stand for another size in the next.
            type_ = inferencer.outside(mark, inferencer.type_of(value))
            self._common[value] = join(self._common.get(value, type_), type_)
        for node in all_nodes(body):
            if (loop := inferencer.loops.get(node)) is not None:
                same = self._common_loops.get(node, loop).trips == loop.trips
                self._common_loops[node] = loop if same else loop._replace(trips=None)

    def _publish(self) -> None:
        inferencer = self._inferencer
        for body in self._changed:
            inferencer.types.update({v: self._common.get(v, UNKNOWN) for v in _values(body)})
            for node in all_nodes(body):
                if node in self._common_loops:
                    inferencer.loops[node] = self._common_loops[node]
        self._changed.clear()


def _frozen(bindings: _Bindings) -> Hashable:
    def key(attribute: ir.Attr | None) -> Hashable:
        if attribute is None or attribute.type in PLAIN_ATTRIBUTES:
            return attribute and repr(attribute.value)
        return object()  # Equal to nothing: what a passed graph captures may have changed.

    return tuple((name, key(attribute)) for name, attribute in bindings.items())


def _values(body: ir.Graph) -> list[ir.Value]:
    return [value for graph in all_graphs(body) for value in defined_values(graph)]
