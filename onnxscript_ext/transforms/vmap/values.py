"""The values of a function while it runs on all samples.

A value that all samples share is a plain tensor. One that differs is `Mapped` if it can be stacked,
and `Deferred` if it cannot.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from onnxscript_ext.control.interpreting.interpreter import NodeCall
from onnxscript_ext.errors import Declined, require
from onnxscript_ext.numpy_api.pointwise.selection import choose_items
from onnxscript_ext.shapes.types import TensorType, Type, without_contents
from onnxscript_ext.tensors.axes import unsqueeze
from onnxscript_ext.tensors.engines.tracer import current_tracer
from onnxscript_ext.tensors.operands import BOOL, INT64, settle_dtype
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.tensor import Tensor

LOOP_INPUTS = (("step", TensorType(INT64, ())), ("going", TensorType(BOOL, ())))
"""The first inputs of a Loop's body."""


@dataclass(frozen=True, eq=False)
class Mapped:
    """A tensor for each sample, all of one shape."""

    tensor: Tensor
    """The samples lie along its first axis."""
    merged: Tensor | None = None
    """The same with its first two axes as one, if it was computed in that form."""
    source: tuple[Tensor, Tensor] | None = None
    """A tensor and the numbers of its samples that this one holds, if it was gathered so."""


@dataclass(frozen=True, eq=False)
class PaddedStack:
    """What a Loop stacked, when samples took different numbers of steps. Its rows can be read."""

    stack: Tensor
    """The steps of the longest sample lie along its first axis, and the samples along the next."""
    owners: Tensor
    """For each sample, its place in the stack."""
    lengths: Tensor
    """For each sample, the number of its rows."""


@dataclass(frozen=True, eq=False)
class Deferred:
    """A sequence, or a tensor whose shape may differ by sample. Its readers compute it."""

    call: NodeCall
    cause: NodeCall | None
    """The node from which on sizes depend on the sample, if any does."""
    padded: PaddedStack | None = None


def varies(value: Any) -> bool:
    """Whether the value may differ from sample to sample."""
    return isinstance(value, Mapped | PaddedStack | Deferred)


def tensor_of(value: Any) -> Any:
    """The tensor of all samples if the value is mapped, and else the value itself."""
    if isinstance(value, PaddedStack | Deferred):
        raise Declined("it passes on a sequence, or a size that depends on the sample")
    return value.tensor if isinstance(value, Mapped) else value


def stacked(value: Any, count: Tensor) -> Tensor:
    """The value with an axis of samples, even if they share it. ``count`` has the shape [1]."""
    tensor: Tensor = tensor_of(value)
    if isinstance(value, Mapped):
        return tensor
    require(isinstance(tensor.type, TensorType), "a sequence depends on the sample")
    return apply("Expand", tensor, apply("Concat", count, apply("Shape", tensor), axis=0))


def sample_numbers(count: Tensor) -> Tensor:
    """0, 1, 2 and so on, one for each sample."""
    return apply("Range", 0, apply("Squeeze", count), 1)


def flags(condition: Any, count: Tensor) -> Tensor:
    """A value that has one element for each sample, as a vector."""
    tensor = stacked(condition, count)
    return tensor if len(tensor.dims or ()) == 1 else apply("Reshape", tensor, [-1])


def any_of(chosen: Tensor) -> Tensor:
    """Whether a vector of flags has one that is set. The maximum of no flags is negative."""
    largest = apply("ReduceMax", apply("Cast", chosen, to=ir.DataType.INT32), keepdims=0)
    return apply("Greater", largest, 0)


def select(chosen: Tensor, new: Tensor, old: Tensor, rank: int) -> Tensor:
    """``new`` for the chosen samples and ``old`` for the others. A sample has ``rank`` axes."""
    result: Tensor = choose_items(unsqueeze(chosen, range(1, 1 + rank)), new, old)
    return result


def donors_for(chosen: Tensor, numbers: Tensor) -> Tensor:
    """For each sample its own number if it is chosen, and else that of the first that is."""
    ones = apply("Cast", chosen, to=INT64)
    return apply("Max", apply("Mul", ones, numbers), apply("ArgMax", ones, keepdims=0))


def taken_from(value: Any, donors: Tensor) -> Any:
    """The value in which each sample has what the sample with its number in ``donors`` had."""

    def gathered(tensor: Tensor) -> Tensor:  # For a vector, GatherElements is three times as fast.
        return apply("GatherElements" if len(tensor.dims or ()) == 1 else "Gather", tensor, donors)

    if isinstance(value, PaddedStack):
        return PaddedStack(value.stack, gathered(value.owners), gathered(value.lengths))
    if not isinstance(value, Mapped):
        return value
    source = (
        (value.source[0], gathered(value.source[1])) if value.source else (value.tensor, donors)
    )
    return Mapped(gathered(value.tensor), source=source)


class OpenBody:
    """A graph attribute under construction. It can be added to several times before it is closed.

    No user's code runs in it, so it needs none of the trials and checks of a script's bodies.
    """

    def __init__(self, name: str, inputs: Iterable[tuple[str | None, Type]] = ()) -> None:
        self._name, self._tracer = name, current_tracer()
        self._scope = self._tracer.builder.new_scope()
        self.inputs: list[Any] = self.run(
            lambda: [self._tracer.input(n or "item", without_contents(t)) for n, t in inputs]
        )

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function, whose nodes go into this graph."""
        with self._tracer.builder.inside(self._scope):
            return function(*arguments)

    def close(self, outputs: Sequence[Any]) -> ir.Attr:
        """The attribute, with these tensors as the outputs of its graph."""
        values = self.run(lambda: [self._tracer.value_of(settle_dtype(o)) for o in outputs])
        graph = self._tracer.builder.close(self._scope, self._name, self._scope.inputs, values)
        return ir.AttrGraph(self._name, graph)


def emit(op_type: str, inputs: Sequence[Any], attributes: Sequence[ir.Attr]) -> list[Tensor]:
    """Add an If, a Scan or a Loop, whose first attribute is a closed `OpenBody`."""
    tracer = current_tracer()
    count = len(attributes[0].value.outputs) - (op_type == "Loop")
    return tracer.run(("", op_type, tracer.plan.opset), inputs, attributes, count)
