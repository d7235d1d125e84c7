"""What the families of gradient rules share: calling operators, and undoing a move."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnxscript_ext.numpy_api import layout
from onnxscript_ext.numpy_api.axes import known_rank
from onnxscript_ext.numpy_api.kernels import WRITTEN_FOR, kernel
from onnxscript_ext.operators.schemas import find_schema
from onnxscript_ext.tensors.axes import reshape_to_parts, shape_part, unsqueeze
from onnxscript_ext.tensors.engines.eager import engine
from onnxscript_ext.tensors.operands import cast
from onnxscript_ext.tensors.operators import apply, call_operator
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.transforms.grad.cotangents import (
    filled_like,
    is_same_shape,
    shape_vector,
)
from onnxscript_ext.transforms.grad.positions import added_at, moved_back
from onnxscript_ext.transforms.grad.table import Step


def op(name: str, *inputs: Any, outputs: int | None = None, **attributes: Any) -> Any:
    """Call an operator as it is written from opset 18 on."""
    version = max(engine().version_for("", None), WRITTEN_FOR)
    return call_operator("", name, version, inputs, attributes, outputs=outputs)


def attributes_of(step: Step) -> dict[str, Any]:
    """The step's attributes, with the defaults of those that it does not set."""
    schema = find_schema("", step.op_type, step.call.opset)
    formals = schema.attributes.items() if schema else ()
    defaults = {name: formal.default for name, formal in formals if formal.default is not None}
    return defaults | step.call.attributes


def again(step: Step, *inputs: Any, outputs: int | None = None, **attributes: Any) -> Any:
    """The step's operator on other inputs, with its own attributes unless others are given.

    What is None is left out, since an older opset may have no such input or attribute.
    """
    merged = step.call.attributes | attributes
    given = {name: value for name, value in merged.items() if value is not None}
    while inputs and inputs[-1] is None:
        inputs = inputs[:-1]
    return call_operator("", step.op_type, step.call.opset, inputs, given, outputs=outputs)


def inputs_of(step: Step, count: int) -> list[Any]:
    """The first inputs of the step, with None for those that are left out."""
    return [*step.inputs, *[None] * count][:count]


def known_list(tensor: Tensor | None) -> list[Any] | None:
    """The elements of a tensor, if it is given and they are known at conversion."""
    value = None if tensor is None else engine().known(tensor)
    return None if value is None else list(value.ravel().tolist())


def where(condition: Any, chosen: Any, otherwise: Any = 0) -> Any:
    """Where, in the dtype of whichever side is a tensor."""
    return kernel("Where", condition, chosen, otherwise)


def as_dtype_of(x: Tensor, like: Tensor) -> Any:
    """The tensor in the dtype of another."""
    return cast(x, like.element) if like.element else op("CastLike", x, like)


def spread_like(x: Tensor, like: Tensor) -> Any:
    """The tensor broadcast to the shape of ``like``."""
    return x if is_same_shape(x.dims, like.dims) else apply("Expand", x, shape_vector(like))


def total(x: Tensor, axes: Any = None, *, keepdims: bool = False) -> Any:
    """The sum along a list of axes, or along all."""
    if isinstance(axes, Sequence) and not axes:
        return x
    return apply("ReduceSum", x, axes, keepdims=int(keepdims))


def untaken(g: Tensor, x: Tensor, indices: Tensor, axis: int) -> Any:
    """The gradient of ``x`` in ``Gather(x, indices, axis)``."""
    if x.dims is None:
        return moved_back(g, x, lambda places: layout.taken(places, indices, axis))
    axis %= len(x.dims)
    if indices.dims == ():
        g = unsqueeze(g, [axis])
    elif indices.dims is None or len(indices.dims) > 1:
        count = unsqueeze(apply("Size", indices), [0])
        g = reshape_to_parts(g, [shape_part(x, 0, axis), count, shape_part(x, axis + 1)])
    column = unsqueeze(layout.flattened(indices), range(1, len(x.dims) - axis))
    places = apply("Expand", column, shape_vector(g))
    if indices.dims == ():  # Nothing collides, and older opsets cannot add.
        return apply("ScatterElements", filled_like(x), places, g, axis=axis)
    return added_at(x, places, g, axis)


def along(vector: Tensor, axis: int, like: Tensor) -> Any:
    """A vector that broadcasts along one axis of a tensor."""
    return unsqueeze(vector, range(1, known_rank(like) - axis if axis >= 0 else -axis))


def identity(size: Any, like: Tensor) -> Any:
    """The identity matrix, in the dtype of a tensor."""
    numbers = layout.positions(size)
    return as_dtype_of(unsqueeze(numbers, [1]) == numbers, like)
