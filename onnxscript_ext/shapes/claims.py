"""A file's annotations, for the values of which the operators tell nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim, substitute, symbol, symbols_of
from onnxscript_ext.dims.expr import name_of
from onnxscript_ext.shapes.types import Type, declared_type, dims_of, map_dims

if TYPE_CHECKING:
    from onnxscript_ext.shapes.inferencer import Inferencer


class Claims:
    """Translates the symbols of a file's annotations to those of an inference."""

    def __init__(self, inferencer: Inferencer) -> None:
        self._inferencer = inferencer
        self._of_inputs: dict[str, Dim] = {}
        self._others: dict[str, Dim] = {}
        self._outdated = False

    def set_inputs(self, before: Sequence[Type], after: Sequence[Type]) -> None:
        """Tell what the model's inputs were when it was annotated, and what they are now."""
        for old_type, new_type in zip(before, after, strict=True):
            for old, new in zip(dims_of(old_type), dims_of(new_type), strict=False):
                if new is not None and (name := name_of(old)):
                    self._of_inputs.setdefault(name, new)
                self._outdated |= isinstance(old, int) and old != new
        for dim in (dim for type_ in after for dim in dims_of(type_)):
            for name in sorted(symbols_of(dim)):
                self._of_inputs.setdefault(name, symbol(name))

    def in_terms_of_inputs(self, dim: Dim | None) -> Dim | None:
        """A declared size as a formula of the present inputs' symbols, if it is one."""
        if dim is None or not symbols_of(dim) <= self._of_inputs.keys():
            return None
        try:
            return substitute(dim, self._of_inputs)
        except ZeroDivisionError:
            return None

    def believed(self, value: ir.Value) -> Type:
        """The value's declared type, less what may have become untrue."""
        return map_dims(declared_type(value), self._believed)

    def _believed(self, dim: Dim) -> Dim | None:
        inferencer = self._inferencer
        if self._outdated:
            return None
        known = self.in_terms_of_inputs(dim)
        name = name_of(dim)
        # In a body, a size of the operator's own may differ from step to step.
        if known is not None or name is None or inferencer.path:
            return known
        if name not in self._others:
            self._others[name] = inferencer.fresh() if inferencer.is_taken(name) else dim
            inferencer.reserve([name])
        return self._others[name]
