"""The shape of a tensor whose rank is unknown."""

from __future__ import annotations

from typing import Any

from onnxscript_ext.errors import Refusal
from onnxscript_ext.tensors.known import number_if_known
from onnxscript_ext.tensors.tensor import Kind, Tensor


class RunTimeShape:
    """``x.shape`` where even the rank is unknown, so that it cannot be a tuple."""

    def __init__(self, sizes: Tensor) -> None:
        self.sizes = sizes

    def __getitem__(self, index: Any) -> Any:
        part = self.sizes[index]
        if isinstance(index, slice):
            return RunTimeShape(part)
        return number_if_known(part.of_kind(Kind.NUMBER))

    def _refuse(self, *_: Any) -> Any:
        raise Refusal(
            "the rank of this tensor is unknown, so its shape can only be indexed",
            "Give the script's inputs shapes, or use op.Shape.",
        )

    __iter__ = __len__ = __eq__ = __add__ = __radd__ = _refuse
    __hash__ = None  # type: ignore[assignment]
