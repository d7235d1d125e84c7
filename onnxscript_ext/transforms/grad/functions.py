"""Differentiating a Python function of nested tensors, while a graph is being traced."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from onnxscript_ext import trees
from onnxscript_ext.control.tracing import trace
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.transforms.grad import branches, custom, loops, rules  # noqa: F401  Tables.
from onnxscript_ext.transforms.grad.cotangents import filled_like
from onnxscript_ext.transforms.grad.tape import Tape


class Recording:
    """A call of a function that returns a result and something more, which is not differentiated.

    Every leaf of the arguments is a float tensor or None.
    """

    def __init__(self, function: Any, arguments: Sequence[Any]) -> None:
        traced = trace(function, *arguments)
        self._graph = graph = traced.graph
        self._arguments = tuple(arguments)
        self._results: list[ir.Value] = trees.present(traced.result[0])
        self._tape = Tape.of(traced, graph.inputs, self._results)
        self.result, self.aux = traced.nested(self._tape.read(graph.outputs))

    def pull(self, cotangents: Sequence[Tensor | None]) -> tuple[Any, ...]:
        """The cotangent of each argument, from one for each leaf of the result."""
        sums = self._tape.pull(zip(self._results, cotangents, strict=True))
        leaves = (
            sums[value] if value in sums else filled_like(self._tape.values[value])
            for value in self._graph.inputs
        )
        pulled: tuple[Any, ...] = trees.with_present(self._arguments, leaves)
        return pulled
