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
        self._places: dict[Dim, tuple[ir.Value, int]] = {}
        for value in values:
            for axis, dim in enumerate(proofs.known_shape(value) or ()):
                self._places.setdefault(dim, (value, axis))

    def knows(self, dims: Iterable[Dim]) -> bool:
        return all(isinstance(dim, int) or dim in self._places for dim in dims)

    def size(self, emit: Emitter, *dims: Dim) -> ir.Value:
        """The product of the dimensions, as a scalar."""
        require(self.knows(dims), "a size that it depends on is not known before the loop")
        places = [self._places[dim] for dim in dims if not isinstance(dim, int)]
        factors = [emit.op("Gather", emit.op("Shape", value), axis) for value, axis in places]
        fixed = product(dim for dim in dims if isinstance(dim, int))
        if isinstance(fixed, int) and (fixed != 1 or not factors):
            factors.append(emit.value(fixed))
        return reduce(lambda a, b: emit.op("Mul", a, b), factors)
