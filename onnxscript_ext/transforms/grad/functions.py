"""Differentiating a Python function of nested tensors, while a graph is being traced.

Each function here returns a pair: its result, and something more that is not differentiated. Every
leaf of the arguments is a float tensor, a sequence of those, or None.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from onnxscript_ext import trees
from onnxscript_ext.control.interpreting.tracing import trace
from onnxscript_ext.shapes.types import SequenceType
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.transforms.grad import custom, loops, rules  # noqa: F401  They fill the tables.
from onnxscript_ext.transforms.grad.branches import or_zeros
from onnxscript_ext.transforms.grad.halves import Halves
from onnxscript_ext.transforms.grad.sequences import in_items
from onnxscript_ext.transforms.grad.tape import Tape


class Recording:
    """A call of a function, through which cotangents can be pulled back."""

    def __init__(self, function: Any, arguments: Sequence[Any]) -> None:
        traced = trace(function, *arguments)
        self._inputs, self._arguments = traced.graph.inputs, tuple(arguments)
        self._results: list[ir.Value] = trees.present(traced.result[0])
        self._tape = Tape.of(traced, self._inputs, self._results)
        self.result, self.aux = traced.nested(self._tape.read(traced.graph.outputs))

    def pull(self, cotangents: Sequence[Tensor | None]) -> tuple[Any, ...]:
        """The cotangent of each argument, from one for each leaf of the result."""
        sums = self._tape.pull(zip(self._results, cotangents, strict=True))

        def gradient(value: ir.Value) -> Tensor:
            given = self._tape.values[value]
            total = or_zeros(sums.get(value), given)
            return in_items(total, given) if isinstance(given.type, SequenceType) else total

        pulled: tuple[Any, ...] = trees.with_present(self._arguments, map(gradient, self._inputs))
        return pulled


def split_call(
    function: Any, arguments: Sequence[Any]
) -> tuple[Any, list[Tensor], Callable[[list[Tensor], list[Tensor]], Any]]:
    """Call a function whose way back may lie in another model, as it does in eager mode.

    Returns:
        What the function returns, some tensors to save, and the way back. That takes the saved
        tensors and a cotangent for each leaf of the result, and gives those of the arguments.
    """
    nestings = []

    def forward(_: list[Tensor]) -> Any:
        call = Recording(function, arguments)
        nestings.append(_marked((call.result, call.aux)))
        outputs, seeded = trees.present((call.result, call.aux)), trees.present(call.result)
        return outputs, seeded, lambda seeds: trees.present(call.pull(seeds))

    halves = Halves(forward, [])
    read = halves.read_for(list(filter(None, halves.results)), [*halves.residuals, *halves.outer])
    outputs, saved = halves.forward([], read)
    graph, interpreter = halves.backward_graph(read), halves.interpreter
    nesting = _marked(tuple(arguments))

    def backward(saved: list[Tensor], cotangents: list[Tensor]) -> Any:
        return trees.with_present(nesting, interpreter.run(graph, [*saved, *cotangents]))

    return trees.with_present(nestings[0], outputs), saved, backward


def _marked(tree: Any) -> Any:
    """The nesting, without its tensors."""
    return trees.map_leaves(lambda leaf: None if leaf is None else True, tree)
