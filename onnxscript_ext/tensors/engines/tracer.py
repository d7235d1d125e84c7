"""Conversion: each operator becomes a node of the model that is being built."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, TypeVar

import numpy as np
import onnx_ir as ir

from onnxscript_ext.builder.large_arrays import LargeArrays, memory_key
from onnxscript_ext.builder.local_functions import LocalFunctions
from onnxscript_ext.builder.scopes import Builder
from onnxscript_ext.builder.weights import Array, Weights
from onnxscript_ext.bytecode import global_names
from onnxscript_ext.dims.algebra import symbol
from onnxscript_ext.errors import Refusal
from onnxscript_ext.graphs.source_lines import Frames, origin_of
from onnxscript_ext.operators.attributes import LARGEST_CONSTANT
from onnxscript_ext.shapes.inferencer import Inferencer
from onnxscript_ext.shapes.types import (
    Dims,
    OptionalType,
    SequenceType,
    TensorType,
    Type,
    as_tensor,
    constants,
    symbols_in,
    without_shape,
)
from onnxscript_ext.tensors.engines.attribute_values import AttributeParameters, Reference
from onnxscript_ext.tensors.engines.engine import Engine, active_engine
from onnxscript_ext.tensors.engines.weight_names import WeightNames
from onnxscript_ext.tensors.messages.locations import current_frames, user_frames
from onnxscript_ext.tensors.tensor import Concrete, Kind, Tensor, Traced

T = TypeVar("T")

EMPTY = "empty"
"""In a rehearsal, the symbol for the sizes that are 0."""

_TAKE_OPTIONALS = ("Identity", "Loop", "OptionalGetElement", "OptionalHasElement")
_CONSTANT_ATTRIBUTES = {
    (ir.AttributeType.FLOAT, ir.DataType.FLOAT): "value_float",
    (ir.AttributeType.FLOATS, ir.DataType.FLOAT): "value_floats",
    (ir.AttributeType.INT, ir.DataType.INT64): "value_int",
    (ir.AttributeType.INTS, ir.DataType.INT64): "value_ints",
}


@dataclass
class Plan:
    """What a conversion is to do. It may learn better, and start again."""

    opset: int
    inline: bool = False
    """Whether calls of scripts are expanded."""
    generic_calls: bool = False
    """Whether calls of scripts name them as they are, without a variant for each use."""
    unrolled: set[Hashable] = field(default_factory=set)
    """Loops over Python ranges that must be unrolled."""
    joined: dict[Hashable, int] = field(default_factory=dict)
    """Where lists are made whose items loops must join and not stack, each with the axis."""
    large_arrays: LargeArrays = field(default_factory=LargeArrays)


class Restart(BaseException):
    """Starts a conversion again with a changed plan. No `except Exception` catches it."""


class Escaped(Refusal):
    """A tensor is used outside the graph that it belongs to."""


class Tracer(Engine):
    """Records each operator as a node, for one attempt at a conversion.

    While it is running, computing on tensors adds nodes to its builder:

    >>> from onnxscript_ext.tensors.engines.engine import running
    >>> tracer = Tracer(Plan(opset=18), sys._getframe())
    >>> with running(tracer):
    ...     x = tracer.input("x", TensorType(ir.DataType.FLOAT, (symbol("B"), 3)))
    ...     y = x @ np.ones((3, 5)) + 1
    >>> y
    Tensor(FLOAT[B,5])
    >>> tracer.value_of(y).producer().op_type
    'Add'

    The lines that a node comes from are looked for in the frames beneath ``entry``. A
    ``rehearsal`` is a trace made in eager mode to learn types, and hides the values at hand.
    """

    def __init__(
        self,
        plan: Plan,
        entry: FrameType,
        *,
        rehearsal: bool = False,
        inferencer: Inferencer | None = None,
    ) -> None:
        super().__init__()
        self.plan = plan
        self.builder = Builder(plan.opset, self.require_opset, inferencer)
        self.builder.weights = Weights(plan.large_arrays)
        self.functions = LocalFunctions(self.builder)
        self.weight_names = WeightNames()
        self._entry = entry
        self.is_rehearsal = rehearsal

    def version_for(self, domain: str, version: int | None) -> int:
        used = self.builder.opsets.setdefault(domain, version or self.plan.opset)
        if domain and version not in (None, used):
            raise Refusal(f"the domain {domain!r} is used at versions {used} and {version}")
        return used

    def require_opset(self, version: int) -> None:
        """Start again at a later opset."""
        self.plan.opset = version
        raise Restart

    def shape_of_empty(self, tensor: Concrete) -> Dims:
        """The shape of an empty value, in which a rehearsal has a symbol for each 0.

        So it may index an empty axis, and divide by its size.
        """
        opaque = self._is_opaque(tensor)
        return tuple(size or (symbol(EMPTY) if opaque else 0) for size in tensor.value.shape)

    def known(self, tensor: Tensor) -> Array | None:
        if isinstance(tensor, Concrete):
            hidden = not isinstance(tensor.value, np.ndarray) or self._is_opaque(tensor)
            return None if hidden else tensor.value
        known = as_tensor(tensor.type)
        data = constants(known.data)
        if data is None or known.dtype is None or (shape := constants(known.shape)) is None:
            return None
        return np.array(data, known.dtype.numpy()).reshape(shape)

    def run(
        self,
        operator: tuple[str, str, int],
        inputs: Sequence[Tensor | None],
        attributes: Sequence[ir.Attr],
        outputs: int,
    ) -> list[Tensor]:
        if operator[1] == "Constant" and (large := _large_array(attributes)) is not None:
            return [self.tensor_for(self._weight(large, large))]
        opens = operator[0] == "" and operator[1] not in _TAKE_OPTIONALS
        read = self._content_of if opens else self.value_of
        values = [None if tensor is None else read(tensor) for tensor in inputs]
        node = self.builder.emit(operator[0], operator[1], values, attributes, outputs, self.here())
        return [self.tensor_for(value) for value in node.outputs]

    def here(self) -> Frames:
        """Where the user's code is now."""
        return current_frames(self._entry)

    def variables(self) -> list[Any]:
        """What the variables of the user's running functions hold, global ones included."""
        held: list[Any] = []
        for frame in user_frames(self._entry):
            held += frame.f_locals.values()
            held += map(frame.f_globals.get, global_names(frame.f_code))
        return held

    def site(self) -> Hashable:
        """A key that is the same each time that the user's code gets here by the same calls."""
        return tuple((id(frame.f_code), frame.f_lasti) for frame in user_frames(self._entry))

    def tensor_for(self, value: ir.Value, kind: Kind = Kind.TENSOR) -> Traced:
        """A value that is in scope, as the user's code handles it."""
        return Traced(value, self.builder.inferencer.type_of(value), self.builder.scope, kind)

    def input(self, name: str, known: Type, kind: Kind = Kind.TENSOR) -> Traced:
        """A new input of the current scope."""
        return self.tensor_for(self.builder.input(name, known), kind)

    def believe(self, tensor: Traced, claimed: Type, *, with_shape: bool) -> Traced:
        """Take the user's word for the type of a value that inference knows nothing of."""
        known = claimed if with_shape else without_shape(claimed)
        self.builder.inferencer.reserve(symbols_in(known))
        self.builder.inferencer.types[tensor.ir_value] = known
        if isinstance(known, TensorType) and known.dtype is not None:
            tensor.ir_value.dtype = known.dtype  # Inference reads it there, in a body.
        return Traced(tensor.ir_value, known, tensor.scope)

    def value_of(self, tensor: Tensor) -> ir.Value:
        """The value that nodes of the current scope can read for this tensor."""
        if isinstance(tensor, Concrete):
            return self._store(tensor)
        assert isinstance(tensor, Traced)
        if tensor.may_be_none:
            return self.value_of(tensor.for_use())
        scope = tensor.scope
        if scope is self.builder.scope or scope in self.builder.scope.outwards():
            return tensor.ir_value
        producer = tensor.ir_value.producer()
        lines = origin_of(producer) if producer else ()
        raise Escaped(
            "a value that was computed inside a body has escaped from it",
            *(f"It was computed at {line.file}:{line.line}." for line in lines[:1]),
            "Return it from the body as an output.",
        )

    def unroll(self, site: Hashable) -> None:
        """Start again with this loop unrolled."""
        if not self.is_rehearsal and site not in self.plan.unrolled:
            self.plan.unrolled.add(site)
            raise Restart

    def _content_of(self, tensor: Tensor) -> ir.Value:
        """The tensor's value in the graph, unwrapped if it is an optional.

        As in Python, an optional that is there is used as it is.
        """
        if tensor.element is None and isinstance(tensor.type, OptionalType):
            tensor = self.run(("", "OptionalGetElement", self.plan.opset), [tensor], (), 1)[0]
        return self.value_of(tensor)

    def _is_opaque(self, tensor: Concrete) -> bool:
        """Whether this is a rehearsal that must not see the tensor's contents.

        A rehearsal stands for every run, so it sees only shapes.
        """
        is_shape = (
            tensor.element == ir.DataType.INT64 and tensor.value.ndim == 1 and tensor.value.size
        )
        is_literal = tensor.source is not None and not isinstance(tensor.source, np.ndarray)
        return self.is_rehearsal and tensor.kind is Kind.TENSOR and not (is_shape or is_literal)

    def _store(self, tensor: Concrete) -> ir.Value:
        source, array = tensor.source, tensor.value
        if self._is_opaque(tensor):
            with self.builder.inside(self.builder.root):
                return self.builder.input("value", tensor.type)
        if isinstance(tensor.type, SequenceType) and array:
            items = [self._store(Concrete(item)) for item in array]
            return self.builder.emit("", "SequenceConstruct", items).outputs[0]
        if tensor.element is None:
            raise Refusal("a sequence or optional from an eager call is used in a conversion")
        if isinstance(source, Reference) and self.state(AttributeParameters).holds(source):
            referred = self._refer(source.attribute, tensor.element)
            if referred is not None:
                return referred
        if isinstance(source, np.ndarray):
            return self._weight(source, array)
        if array.size > LARGEST_CONSTANT:
            return self.builder.weights.value_for(array, array, None)
        return self.builder.constant(array)

    def _weight(self, source: Array, array: Array) -> ir.Value:
        frames = user_frames(self._entry)[::-1]
        base = source.base
        if (  # `W.T` should not store W a second time.
            isinstance(base, np.ndarray)
            and not source.flags.c_contiguous
            and memory_key(base.T) == memory_key(source)
            and self.weight_names.find(base, frames)
        ):
            return self.builder.emit("", "Transpose", [self._weight(base, array.T)]).outputs[0]
        name = self.weight_names.find(source, frames)
        if name is None and isinstance(base, np.ndarray):
            name = self.weight_names.find(base, frames)  # A part of that, such as `W[0]`.
        return self.builder.weights.value_for(source, array, name)

    def _refer(self, attribute: ir.Attr, element: ir.DataType) -> ir.Value | None:
        """The attribute parameter as a tensor, if it has that dtype without loss."""
        is_integer = attribute.type in (ir.AttributeType.INT, ir.AttributeType.INTS)
        stored = ir.DataType.INT64 if is_integer else element
        name = _CONSTANT_ATTRIBUTES.get((attribute.type, stored))
        if name is None:
            return None
        reference = ir.RefAttr(name, attribute.name, attribute.type)
        value = self.builder.emit("", "Constant", [], [reference]).outputs[0]
        if stored != element:
            value = self.builder.emit("", "Cast", [value], [ir.AttrInt64("to", element)]).outputs[0]
        return value


def until_plan_holds(
    plan: Plan,
    attempt: Callable[[Tracer], T],
    new_tracer: Callable[[Plan, FrameType], Tracer] = Tracer,
) -> T:
    """Call ``attempt`` with a new tracer, and again each time that it raises `Restart`.

    This needs no counter, because each change of the plan goes one way only.
    """
    while True:
        try:
            return attempt(new_tracer(plan, sys._getframe()))
        except Restart:
            continue


def current_tracer() -> Tracer:
    """The engine, in code that runs only during a conversion."""
    tracer = active_engine()
    assert isinstance(tracer, Tracer)
    return tracer


def _large_array(attributes: Sequence[ir.Attr]) -> Array | None:
    tensor = attributes[0].value if attributes and attributes[0].name == "value" else None
    return tensor.numpy() if tensor is not None and tensor.size > LARGEST_CONSTANT else None
