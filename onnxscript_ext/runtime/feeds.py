"""Made-up values for a model's inputs."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscript_ext.errors import Error
from onnxscript_ext.graphs.annotations import is_foreign

MAX_ELEMENTS = 2**28


def random_feeds(
    graph: ir.Graph,
    shapes: Mapping[str, Sequence[int]],
    seed: int = 0,
    *,
    integers: range = range(2),
) -> dict[str, Any]:
    """A value for each input that has no default, of the shape given or else the declared one.

    Integers are small, because they may be indices or counts.
    """
    generator = np.random.default_rng(seed)

    def value_of(name: str, type_: ir.TypeProtocol | None, shape: Sequence[int]) -> Any:
        if isinstance(type_, ir.SequenceType):
            return [value_of(name, type_.elem_type, shape) for _ in range(2)]
        if isinstance(type_, ir.OptionalType):
            return value_of(name, type_.elem_type, shape)
        if is_foreign(type_):
            raise Error(f"cannot make up a value for input {name!r}, which is no dense tensor")
        if type_ is None or not (dtype := type_.dtype):
            raise Error(f"cannot make up a value for input {name!r}, which has no type")
        if dtype == ir.DataType.BOOL:  # A condition goes one way, and the other for seed + 1.
            flips = np.random.default_rng([seed // 2, *name.encode()]).integers(0, 2, shape)
            return np.asarray(flips != seed % 2)
        if dtype.is_floating_point():
            return generator.standard_normal(shape).astype(dtype.numpy())
        numbers = generator.integers(integers.start, integers.stop, shape)
        if dtype == ir.DataType.STRING:
            return numbers.astype(str).astype(object)
        return numbers.astype(dtype.numpy())

    feeds = {}
    for value in graph.inputs:
        if value.const_value is None:
            name = value.name or ""
            shape = shapes[name] if name in shapes else _declared_sizes(value)
            if math.prod(size or 1 for size in shape) > MAX_ELEMENTS:
                raise Error(f"input {name!r} is too large to make up: {list(shape)}")
            feeds[name] = value_of(name, value.type, shape)
    return feeds


def _declared_sizes(value: ir.Value) -> Sequence[int]:
    if (
        value.shape is None
        or not value.shape.is_static()
        or min(value.shape.numpy(), default=0) < 0
    ):
        raise Error(f"the shape of input {value.name!r} is not fixed, so it has to be given")
    return value.shape.numpy()
