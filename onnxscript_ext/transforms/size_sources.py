"""Computing an inferred size at run time, from values that have it in their shapes."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce

import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim, product
from onnxscript_ext.errors import require
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.transforms.emitter import Emitter


class SizeSources:
    """Finds dimensions in the shapes of some values, in order to compute them at run time."""

    def __init__(self, proofs: Proofs, values: Iterable[ir.Value]) -> None:
        self._values = [value for value in values if proofs.known_shape(value)]
        self._dims = {dim for value in self._values for dim in proofs.required_shape(value)}

    def knows(self, dims: Iterable[Dim]) -> bool:
        """Whether each of the dimensions is a number, or the size of an axis of a value."""
        return all(isinstance(dim, int) or dim in self._dims for dim in dims)

    def size(self, emit: Emitter, *dims: Dim) -> ir.Value:
        """The product of the dimensions, as a scalar."""
        require(self.knows(dims), "a size that it depends on is not known before the loop")
        factors = [dim for dim in dims if not isinstance(dim, int)]
        fixed = product(dim for dim in dims if isinstance(dim, int))
        wanted = factors if factors and fixed == 1 else [*factors, fixed]
        sizes = [emit.size(dim, self._values) for dim in wanted]
        return reduce(lambda a, b: emit.op("Mul", a, b), sizes)


def axis_size(emit: Emitter, value: ir.Value, axis: int) -> ir.Value:
    """The size of one axis, as a vector. From opset 15 on that takes a single node."""
    if emit.proofs.opset >= 15:
        return emit.op("Shape", value, start=axis, end=axis + 1)
    return emit.op("Slice", emit.op("Shape", value), [axis], [axis + 1])
