"""A call of an operator on many samples at once, as a batching rule sees it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx_ir as ir

from onnxscript_ext.errors import require
from onnxscript_ext.shapes.typed_node import TypedNode
from onnxscript_ext.shapes.types import TensorType, Type
from onnxscript_ext.tensors.axes import shape_part, unsqueeze
from onnxscript_ext.tensors.engines.eager import engine
from onnxscript_ext.tensors.operators import apply, call_operator
from onnxscript_ext.tensors.tensor import Tensor


class BatchedCall(TypedNode):
    """A standard operator as it is written for one sample, with tensors for all the samples.

    A mapped tensor has the samples along a new first axis. Any other is shared by all of them.
    The types and shapes that ``TypedNode`` gives are those of one sample.

    Args:
        node: Gives the operator, the number of outputs and the attributes. Its inputs are not read.
        opset: The version that the node was written for, which need not be that of the model.
        tensors: One for each input, or None if it is left out.
        mapped: For each input, whether it is mapped.
        attributes: Python values in place of the node's attributes, if those are references.
    """

    def __init__(
        self,
        node: ir.Node,
        opset: int,
        tensors: Sequence[Tensor | None],
        mapped: Sequence[bool],
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(node, list(map(_type_of_sample, tensors, mapped)))
        self.opset, self.tensors, self.mapped = opset, tensors, mapped
        own = {name: attribute.value for name, attribute in node.attributes.items()}
        self._attributes = own if attributes is None else attributes

    def attribute(self, name: str, kind: ir.AttributeType) -> Any:
        return self._attributes.get(name)

    def numbers(self, index: int) -> tuple[int, ...]:
        array = None if self.is_mapped(index) else engine().known(self.tensor(index))
        return tuple(map(int, require(array, "an axis or a bound is not constant").flat))

    def tensor(self, index: int) -> Tensor:
        """An input that the rule cannot do without."""
        return require(self.tensors[index] if self.has(index) else None, "an input is missing")

    def is_mapped(self, index: int) -> bool:
        """Whether an input is given and differs from sample to sample."""
        return self.has(index) and self.mapped[index]

    def require_only_first_mapped(self) -> None:
        """Decline unless all inputs but the first are shared."""
        shared = not any(map(self.is_mapped, range(1, len(self.inputs))))
        require(shared, "only its first input may vary")

    def rank(self, index: int = 0) -> int:
        """The rank of an input for one sample."""
        return require(self.input(index).rank, f"the rank of input {index} is not known")

    def length(self, index: int) -> int:
        """The fixed number of items in an input that is a vector of sizes or of axes."""
        shape = self.shape(index)
        count = shape[0] if shape and isinstance(shape[0], int) else None
        return require(count, "the number of its axes is not known")

    def aligned(self, index: int, rank: int) -> Tensor:
        """An input ready to broadcast: if it is mapped, its samples get ``rank`` axes."""
        missing = rank - self.rank(index) if self.is_mapped(index) else 0
        return unsqueeze(self.tensor(index), range(1, 1 + missing))

    def sample_count(self) -> Tensor:
        """The number of samples, in a tensor of shape [1]."""
        return shape_part(self.tensor(self.mapped.index(True)), 0, 1)

    def repeated(self, index: int) -> Tensor:
        """An input with an axis of samples, even if it is shared."""
        if self.is_mapped(index):
            return self.tensor(index)
        shape = apply("Concat", self.sample_count(), [1] * self.rank(index), axis=0)
        return apply("Expand", self.tensor(index), shape)

    def again(self, inputs: Sequence[Any] | None = None, **changed: Any) -> Sequence[Tensor]:
        """The outputs of the same operator, with other inputs or attributes."""
        results = call_operator(
            "",
            self.node.op_type,
            self.opset,
            self.tensors if inputs is None else inputs,
            {**self._attributes, **changed},
            outputs=len(self.node.outputs),
        )
        return results if isinstance(results, tuple) else [results]


def _type_of_sample(tensor: Tensor | None, is_mapped: bool) -> Type | None:
    if tensor is None:
        return None
    dims = tensor.dims
    return TensorType(tensor.element, dims and dims[1:]) if is_mapped else tensor.type
