"""Giving a model that was frozen at batch 1 a symbolic batch axis."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from onnxscript_ext import trees
from onnxscript_ext.dims.algebra import symbol
from onnxscript_ext.errors import Error
from onnxscript_ext.graphs.walk import defined_values
from onnxscript_ext.language.annotations import Declared
from onnxscript_ext.language.models.api import from_onnx
from onnxscript_ext.language.transformed.wrapper import Transform, transformed
from onnxscript_ext.shapes.findings import describe_node
from onnxscript_ext.shapes.types import TensorType, declared_symbols, declared_type
from onnxscript_ext.simplifier.driver import simplify
from onnxscript_ext.spelling import offer
from onnxscript_ext.tensors.axes import squeeze, unsqueeze
from onnxscript_ext.tensors.stacking import move_axis
from onnxscript_ext.transforms.vmap.mapping import map_samples


@dataclass(frozen=True)
class Batched:
    """A model with a batch axis, and what its user should know of it."""

    model: ir.Model
    axes: dict[str, int | None]
    """The axis of each input and output that was 1 and is now the batch, if there is one."""
    fallbacks: dict[str, str]
    """The nodes that run sample by sample, each with the reason."""


def with_batch_axis(
    frozen: ir.Model, axes: Mapping[str, int | None] | None = None, name: str = "batch"
) -> Batched:
    """The model for any number of samples, each of which gets the result that it got alone.

    The batch takes the place of the first axis of size 1, or of the one in ``axes``. All samples
    share an input that has none, and an output that has none gets a new first axis.
    The model must be simplified, so that the shapes of its outputs are written on them.
    """
    if not name.isidentifier():
        raise Error(f"{name!r} cannot name a size; use a word such as N")
    script = from_onnx(frozen)
    inputs = [value for value in frozen.graph.inputs if not value.is_initializer()]
    ends = {str(value.name): value for value in (*inputs, *frozen.graph.outputs)}
    for given in axes or {}:
        if given not in ends:
            raise Error(
                f"the model has no input or output {given!r}; {offer(given, ends, 'names')}"
            )
    found = {key: _batch_axis(value, axes or {}) for key, value in ends.items()}
    in_axes, out_axes = (
        [found[str(v.name)] for v in side] for side in (inputs, frozen.graph.outputs)
    )
    if all(axis is None for axis in in_axes):
        listed = ", ".join(f"{value.name}: {declared_type(value)}" for value in inputs)
        raise Error(f"no input has an axis of size 1 to make the batch of; they are {listed}")
    if name in declared_symbols(defined_values(frozen.graph)):
        raise Error(f"the model has a size called {name!r} already; give the batch another name")

    fallbacks: dict[str, str] = {}

    def note(node: ir.Node, reason: str) -> None:
        fallbacks[describe_node(node)] = reason

    result = transformed(script, _Widening(in_axes, out_axes, name, note)).to_ir()
    script._definition.describe(result)
    return Batched(simplify(result), found, fallbacks)


def _batch_axis(value: ir.Value, axes: Mapping[str, int | None]) -> int | None:
    known = declared_type(value)
    shape = list(known.shape or ()) if isinstance(known, TensorType) else []
    axis = axes.get(str(value.name), shape.index(1) if 1 in shape else None)
    if axis is not None and not (-len(shape) <= axis < len(shape) and shape[axis] == 1):
        raise Error(f"axis {axis} of {value.name!r} must have the size 1, but that is {known}")
    return None if axis is None else axis % len(shape)


@dataclass(frozen=True)
class _Widening(Transform):
    """`vmap`, but a sample keeps the mapped axis, with the size 1."""

    in_axes: list[int | None]
    out_axes: list[int | None]
    symbol: str
    on_fallback: Callable[[ir.Node, str], None]
    name = "batched"

    def apply(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        def one_sample(*rows: Any) -> list[Any]:
            pairs = zip(rows, self.in_axes, strict=True)
            given = (row if axis is None else unsqueeze(row, [axis]) for row, axis in pairs)
            results = zip(trees.flat(function(*given)), self.out_axes, strict=True)
            return [result if axis is None else squeeze(result, [axis]) for result, axis in results]

        stacks = map_samples(one_sample, args, {}, self.in_axes, 0, self.on_fallback)
        return tuple(move_axis(s, 0, a or 0) for s, a in zip(stacks, self.out_axes, strict=True))

    def declared(self, parameters: dict[str, Any]) -> dict[str, Any]:
        def widened(old: Declared, axis: int | None) -> Declared:
            if axis is None or not isinstance(old.type, TensorType) or old.type.shape is None:
                return old
            shape = (*old.type.shape[:axis], symbol(self.symbol), *old.type.shape[axis + 1 :])
            return Declared(TensorType(old.type.dtype, shape))

        return dict(zip(parameters, map(widened, parameters.values(), self.in_axes), strict=True))
