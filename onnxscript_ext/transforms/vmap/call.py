"""A call of an operator on many samples at once, as a batching rule sees it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from onnxscript_ext.errors import require
from onnxscript_ext.shapes.types import Dims
from onnxscript_ext.tensors.axes import shape_part, unsqueeze
from onnxscript_ext.tensors.eager import engine
from onnxscript_ext.tensors.operators import apply, call_operator
from onnxscript_ext.tensors.tensor import Tensor


@dataclass(frozen=True)
class BatchedCall:
    """A standard operator as it is written for one sample, with inputs for all the samples.

    A mapped input has the samples along a new first axis. Any other is shared by all of them.
    """

    op_type: str
    opset: int
    """The version that the call was written for, which need not be that of the model."""
    inputs: Sequence[Tensor | None]
    mapped: Sequence[bool]
    """For each input, whether it is mapped."""
    attributes: Mapping[str, Any]
    """As Python values."""
    outputs: int = 1

    def has(self, index: int) -> bool:
        """Whether an optional input is given."""
        return index < len(self.inputs) and self.inputs[index] is not None

    def input(self, index: int) -> Tensor:
        """An input that the rule cannot do without."""
        return require(self.inputs[index] if self.has(index) else None, "an input is missing")

    def is_mapped(self, index: int) -> bool:
        """Whether an input is given and differs from sample to sample."""
        return self.has(index) and self.mapped[index]

    def require_only_first_mapped(self) -> None:
        """Decline unless all inputs but the first are shared."""
        shared = not any(map(self.is_mapped, range(1, len(self.inputs))))
        require(shared, "only its first input may vary")

    def shape(self, index: int = 0) -> Dims:
        """The shape of an input for one sample."""
        dims = require(self.input(index).dims, "the rank of an input is not known")
        return dims[self.is_mapped(index) :]

    def rank(self, index: int = 0) -> int:
        """The rank of an input for one sample."""
        return len(self.shape(index))

    def dtype(self, index: int = 0) -> ir.DataType | None:
        """The element type of an input, if it is known."""
        return self.input(index).element

    def length(self, index: int) -> int:
        """The fixed number of items in an input that is a vector of sizes or of axes."""
        shape = self.shape(index)
        count = shape[0] if shape and isinstance(shape[0], int) else None
        return require(count, "the number of its axes is not known")

    def ints(self, index: int) -> list[int]:
        """The contents of a shared input that is known now."""
        array = None if self.is_mapped(index) else engine().known(self.input(index))
        return list(map(int, require(array, "an axis or a bound is not constant").flat))

    def aligned(self, index: int, rank: int) -> Tensor:
        """An input ready to broadcast: if it is mapped, its samples get ``rank`` axes."""
        missing = rank - self.rank(index) if self.is_mapped(index) else 0
        return unsqueeze(self.input(index), range(1, 1 + missing))

    def sample_count(self) -> Tensor:
        """The number of samples, in a tensor of shape [1]."""
        return shape_part(self.input(self.mapped.index(True)), 0, 1)

    def repeated(self, index: int) -> Tensor:
        """An input with an axis of samples, even if it is shared."""
        if self.is_mapped(index):
            return self.input(index)
        shape = apply("Concat", self.sample_count(), [1] * self.rank(index), axis=0)
        return apply("Expand", self.input(index), shape)

    def again(self, inputs: Sequence[Any] | None = None, **changed: Any) -> Sequence[Tensor]:
        """The outputs of the same operator, with other inputs or attributes."""
        results = call_operator(
            "",
            self.op_type,
            self.opset,
            self.inputs if inputs is None else inputs,
            {**self.attributes, **changed},
            outputs=self.outputs,
        )
        return results if isinstance(results, tuple) else [results]
