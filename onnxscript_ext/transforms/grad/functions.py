"""Differentiating a Python function of nested tensors, while a graph is being traced.

Each function here returns a pair: its result, and something more that is not differentiated. Every
leaf of the arguments is a float tensor, a sequence of those, or None.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from onnxscript_ext import trees
from onnxscript_ext.control.tracing import trace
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


class SplitCall:
    """A call of a function whose way back may be in another model, as it is in eager mode."""

    def __init__(self, function: Any, arguments: Sequence[Any]) -> None:
        self._arguments = _marked(tuple(arguments))

        def forward(_: list[Tensor]) -> Any:
            call = Recording(function, arguments)
            self._nesting = _marked((call.result, call.aux))
            outputs, seeded = trees.present((call.result, call.aux)), trees.present(call.result)
            return outputs, seeded, lambda seeds: trees.present(call.pull(seeds))

        self._halves = halves = Halves(forward, [])
        self._saved = halves.read_for(halves.results, [*halves.residuals, *halves.outer])

    def forward(self) -> tuple[Any, Any, list[Tensor]]:
        """The result, what came with it, and the tensors that `backward` needs."""
        outputs, saved = self._halves.forward([], self._saved)
        result, aux = trees.with_present(self._nesting, outputs)
        return result, aux, saved

    def backward(self, saved: Sequence[Tensor], cotangents: Sequence[Tensor]) -> tuple[Any, ...]:
        """The cotangent of each argument."""
        shares = self._halves.backward(cotangents, dict(zip(self._saved, saved, strict=True)))
        pulled: tuple[Any, ...] = trees.with_present(self._arguments, shares)
        return pulled


def _marked(tree: Any) -> Any:
    """The nesting, without its tensors."""
    return trees.map_leaves(lambda leaf: None if leaf is None else True, tree)
