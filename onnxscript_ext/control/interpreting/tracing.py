"""Tracing a Python function of tensors into a typed graph, for a transform to interpret.

This gives what ``f(x)`` gives, in eager mode and in a conversion alike::

    traced = trace(f, x)
    outputs = traced.interpreter.run(traced.graph, traced.inputs, traced.captures)
    result = traced.nested(outputs)

A transform runs the graph on other inputs, with a hook of its own: see `Interpreter`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscript_ext import trees
from onnxscript_ext.control.apart import convert_apart
from onnxscript_ext.control.graph_attributes import GraphArgument
from onnxscript_ext.control.interpreting.interpreter import Interpreter
from onnxscript_ext.effects.watch import Watch, mark_escaped
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.shapes.types import Type, symbols_in, without_contents
from onnxscript_ext.tensors.engines.eager import engine
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.operands import settle_dtype
from onnxscript_ext.tensors.tensor import Concrete, Tensor


@dataclass(frozen=True)
class TracedFunction:
    """What a function does to arguments of some types."""

    graph: ir.Graph
    """It calls no local function, and has no node that the result does not need."""
    inputs: list[Any]
    """For each of the graph's inputs, the tensor or type that it was made from."""
    captures: dict[ir.Value, Tensor]
    """The weights and outer tensors that the graph reads. Small constants are nodes of its own."""
    interpreter: Interpreter
    type_of: Callable[[ir.Value], Type]
    """What was inferred of any value of the graph, at any depth."""
    proofs: Proofs
    """What a rewrite of the graph needs, such as ``loops_to_scans``."""
    result: Any
    """The nesting of the function's result, with the graph's outputs as its leaves."""

    def nested(self, outputs: Iterable[Any]) -> Any:
        """One value for each of the graph's outputs, nested as the function's result is."""
        return trees.with_present(self.result, outputs)


class OpenTraces(list[GraphArgument]):
    """The functions that are being traced for a transform, innermost last."""


def trace(function: Any, *arguments: Any) -> TracedFunction:
    """Trace ``function(*arguments)``, and add nothing to the model that is being built.

    The arguments may be nested. Each tensor, array or `Type` in them becomes an input of the
    graph, and anything else, such as a Python number, is passed as it is. As under a loop, the
    function may not change Python's state.
    """
    body = GraphArgument(function, "the function", len(arguments), f"{len(arguments)} arguments")
    given = trees.map_leaves(
        lambda leaf: settle_dtype(leaf) if isinstance(leaf, Tensor | np.ndarray) else leaf,
        arguments,
    )
    current = engine()
    if not isinstance(current, Tracer):  # In eager mode, all that it captures is at hand.
        return convert_apart(lambda tracer: _trace_with(tracer, body, given, _weight_as_tensor))
    was_inline, current.plan.inline = current.plan.inline, True
    try:
        return _trace_with(current, body, given, current.tensor_for)
    finally:
        current.plan.inline = was_inline


def _weight_as_tensor(weight: ir.Value) -> Tensor:
    assert weight.const_value is not None
    return Concrete(weight.const_value.numpy())


def _trace_with(
    tracer: Tracer,
    body: GraphArgument,
    arguments: tuple[Any, ...],
    as_tensor: Callable[[ir.Value], Tensor],
) -> TracedFunction:
    builder, inferencer = tracer.builder, tracer.builder.inferencer
    inputs = []

    def stand_in(path: trees.Path, leaf: Any) -> Any:
        if not isinstance(leaf, Tensor | Type):
            return leaf
        known = without_contents(leaf.type if isinstance(leaf, Tensor) else leaf)
        inferencer.reserve(symbols_in(known))
        inputs.append(leaf)
        return tracer.input(trees.flat_name(path), known)

    watching = Watch(tracer, (body.function,)).over(repeats=True, escapes=True)
    with builder.inside(builder.new_scope(is_function=True)) as scope, watching as appended:
        inner = [
            trees.refilled(tree, (stand_in(*found) for found in trees.leaves(tree, (name,))))
            for name, tree in zip(body.parameters, arguments, strict=False)
        ]
        tracer.state(OpenTraces).append(body)
        try:
            result = body.function(*inner)
        finally:
            tracer.state(OpenTraces).pop()
        outputs = [tracer.value_of(settle_dtype(leaf)) for leaf in trees.present(result)]
    mark_escaped(appended)
    graph = builder.close(scope, body.name, scope.inputs, outputs)
    inferencer.annotate(graph)
    attributes = {name: held and held.value for name, held in inferencer.attributes.items()}
    return TracedFunction(
        graph,
        inputs,
        {value: as_tensor(value) for value in builder.captures[graph]},
        Interpreter(dict(builder.opsets), attributes=attributes),
        inferencer.type_of,
        Proofs(inferencer),
        trees.with_present(result, graph.outputs),
    )
