"""A node as a streaming rule sees it, and the table of rules."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscript_ext.control.interpreting.interpreter import NodeCall
from onnxscript_ext.dims.algebra import Dim
from onnxscript_ext.errors import Declined, require
from onnxscript_ext.shapes.inferencer import Inferencer
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.transforms.streaming.clock import Clock
from onnxscript_ext.transforms.streaming.courses import Course
from onnxscript_ext.transforms.streaming.frames import Frames, Shape

NEEDS_ALL = "it combines all frames, so it needs the whole future"
NEEDS_TOTAL = "it uses the length of the whole sequence, which is not known until that ends"


@dataclass(frozen=True)
class Site:
    """A node that reads something which depends on time."""

    call: NodeCall
    inputs: list[Any]
    clock: Clock
    whole: Inferencer
    """The types in the model of the whole sequence."""

    @property
    def node(self) -> ir.Node:
        return self.call.node

    def attribute(self, name: str, default: Any = None) -> Any:
        """Its value. An empty list stands for the default, as it does in shape inference."""
        held = self.node.attributes.get(name)
        is_empty = held is not None and held.type == ir.AttributeType.INTS and not held.value
        return default if held is None or is_empty else held.value

    def input(self, index: int) -> Any:
        return self.inputs[index] if index < len(self.inputs) else None

    def only_frames(self) -> Any:
        """The first input, provided that no other has a time axis."""
        is_alone = not any(isinstance(value, Frames) for value in self.inputs[1:])
        require(is_alone, "only its first input may have a time axis")
        return self.inputs[0]

    def shape_of(self, value: ir.Value | None) -> Shape:
        known = self.whole.tensor_of(value).known_shape
        return require(known, f"the shape of `{value and value.name}` cannot be inferred")

    def input_shape(self, index: int) -> Shape:
        return self.shape_of(self.node.inputs[index])

    @property
    def shape(self) -> Shape:
        """The shape of the whole of the first result."""
        return self.shape_of(self.node.outputs[0])

    def sizes(self, index: int) -> list[Dim] | None:
        """The inferred contents of a small input of integers, or None if it is left out."""
        if self.input(index) is None:
            return None
        value = self.node.inputs[index]
        known = self.whole.tensor_of(value)
        data = () if known.shape == (0,) else known.data
        if data is None or None in data:
            raise Declined(f"the contents of `{value and value.name}` cannot be inferred")
        return [size for size in data if size is not None]

    def axes(self, index: int, rank: int, default: Iterable[int]) -> list[int]:
        """The axes that an input lists, counted from the front."""
        listed = self.sizes(index) or default
        return [self.fixed(axis, "axis") % rank for axis in listed]

    def fixed(self, size: Dim, role: str) -> int:
        """A number that must not depend on the length of the sequence."""
        reason = f"its {role}, {size}, is not known until the sequence ends"
        return require(self.clock.timing.constant(size), reason)

    def number(self, value: Any) -> Any:
        """The one number that fills a constant, or None."""
        is_plain = isinstance(value, Tensor)
        array = self.clock.tracer.known(value) if is_plain else None
        if array is None or not array.size or array.dtype.kind not in "biuf":
            return None
        return array.flat[0].item() if np.all(array == array.flat[0]) else None

    def course(self, value: Frames | Tensor) -> Course | None:
        """Bounds on the elements of positions or of a constant."""
        if isinstance(value, Frames):
            return value.course
        return Course.of_constant(self.clock.tracer.known(value))

    def is_used(self, index: int) -> bool:
        outputs = self.node.outputs[index : index + 1]
        return any(value.uses() or value.is_graph_output() for value in outputs)

    def run(self, inputs: Sequence[Any]) -> Tensor:
        """The node's first result for these tensors."""
        result: Tensor = self.call.run(inputs)[0]
        return result

    def each_frame(self, inputs: Sequence[Any] | None = None, **attributes: Any) -> list[Any]:
        """Carry out a node that treats each frame by itself."""
        values = self.clock.aligned(self.inputs if inputs is None else inputs)
        streams = [value for value in values if isinstance(value, Frames)]
        lead = min(streams, key=lambda frames: frames.is_uniform)
        tensors = [value.tensor if isinstance(value, Frames) else value for value in values]
        results = self.call.run(tensors, **attributes)
        return [
            self.like(lead, tensor, self.shape_of(self.node.outputs[index]))
            if self.is_used(index)
            else None
            for index, tensor in enumerate(results)
        ]

    def like(self, frames: Frames, tensor: Any, shape: Shape) -> Frames:
        """A result that has the same frames, on whichever of its axes is the time axis."""
        if not frames.is_folded:
            result = self.clock.frames(tensor, shape, frames.rate, frames.delay)
            return dataclasses.replace(result, is_uniform=frames.is_uniform)
        axes = self.clock.timing.axes(shape)
        is_kept = [shape[axis] for axis in axes] == [frames.shape[frames.axis]]
        require(is_kept, "it changes an axis into which time is merged")
        return dataclasses.replace(frames, tensor=tensor, shape=shape, axis=axes[0])


RuleFunction = Callable[[Site], Sequence[Any]]


@dataclass(frozen=True)
class Rule:
    """How to stream an operator."""

    apply: RuleFunction
    sizes: Collection[int]
    """The inputs that may depend on the total length, because the rule goes by inferred types."""
    takes_padded: bool
    """Whether the first input may be `Padded`."""
    takes_pairs: bool


RULES: dict[str, Rule] = {}


def rule(
    *op_types: str, sizes: Collection[int] = (), padded: bool = False, pairs: bool = False
) -> Callable[[RuleFunction], RuleFunction]:
    """Register the rule for these operators. It raises `Declined` for what cannot stream."""

    def register(function: RuleFunction) -> RuleFunction:
        RULES.update(dict.fromkeys(op_types, Rule(function, sizes, padded, pairs)))
        return function

    return register


def unfolded(frames: Frames) -> Frames:
    """The frames, for a node that works along their axis."""
    require(not frames.is_folded, "it works along an axis into which time is merged with another")
    return frames
