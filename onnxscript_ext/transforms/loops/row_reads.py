"""Finding the nodes of a Loop that read one row of an outer tensor at each step."""

from __future__ import annotations

from dataclasses import dataclass

import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim, Expr
from onnxscript_ext.errors import Declined, require
from onnxscript_ext.graphs.constants import TO_THE_END
from onnxscript_ext.graphs.producers import made_by, operands
from onnxscript_ext.graphs.walk import is_standard
from onnxscript_ext.shapes.proofs import Proofs


@dataclass(frozen=True)
class RowSource:
    """All the slices of a tensor along an axis, one for each step."""

    tensor: ir.Value
    axis: int
    reverse: bool


@dataclass(frozen=True)
class RowFinder:
    """``step`` is the symbol by which the body's types know the counter."""

    proofs: Proofs
    step: Expr
    trips: Dim | None

    def find(self, node: ir.Node) -> RowSource | None:
        """What the node reads. Its result is the row, perhaps with more axes of size 1 there."""
        inputs = operands(node)
        try:
            if is_standard(node, "Gather"):
                axis = node.attributes.get_int("axis", 0)
                return self._rows(inputs[0], axis, self._index(inputs[1]))
            if is_standard(node, "SequenceAt"):
                return self._rows(*self._unbound(inputs[0]), self._index(inputs[1]))
            if is_standard(node, "Slice") and len(inputs) == len(node.inputs):
                return self._sliced(*inputs)
        except Declined:
            pass
        return None

    def _contents(self, value: ir.Value) -> list[Dim]:
        data = require(self.proofs.type_of(value).data, "an index is not known")
        return [require(item, "an index is not known") for item in data]

    def _index(self, value: ir.Value) -> Dim:
        data = self._contents(value)
        require(len(data) == 1, "it reads several rows")
        return data[0]

    def _length(self, tensor: ir.Value, axis: int) -> Dim:
        shape = self.proofs.required_shape(tensor)
        require(-len(shape) <= axis < len(shape), "the axis is out of range")
        return shape[axis]

    def _rows(self, tensor: ir.Value, axis: int, index: Dim) -> RowSource:
        length = self._length(tensor, axis)
        require(self.proofs.inferencer.equal(length, self.trips), "some rows are left over")
        orders = {self.step: False, length - 1 - self.step: True, -1 - self.step: True}
        reverse = orders.get(index)
        require(reverse is not None, "the rows are read out of order")
        axis %= len(self.proofs.required_shape(tensor))
        if (source := self._before_reversal(tensor, axis)) is not None:
            return RowSource(source, axis, not reverse)
        return RowSource(tensor, axis, bool(reverse))

    def _before_reversal(self, tensor: ir.Value, axis: int) -> ir.Value | None:
        """The tensor that a ReverseSequence has turned round whole, as for Keras's backward layers.

        Read backwards, its padding is still at the end, where a native operator can skip it.
        """
        node = made_by(tensor, "ReverseSequence")
        if node is None or node.attributes.get_int("time_axis", 0) != axis:
            return None
        source, lengths = operands(node)
        spread = made_by(lengths, "Expand")
        counts = self.proofs.type_of(operands(spread)[0] if spread else lengths).data or [None]
        length = self._length(tensor, axis)
        return source if all(self.proofs.inferencer.equal(n, length) for n in counts) else None

    def _sliced(self, tensor: ir.Value, *bounds: ir.Value) -> RowSource:
        """``tensor[i : i + 1]`` along one axis, with all the others whole."""
        proofs = self.proofs
        starts, stops = map(self._contents, bounds[:2])
        axes = proofs.required_ints(bounds[2]) if len(bounds) > 2 else range(len(starts))
        require(
            all(set(proofs.required_ints(strides)) == {1} for strides in bounds[3:]), "it strides"
        )

        def is_whole(axis: int, start: Dim, stop: Dim) -> bool:
            to_end = stop == TO_THE_END or proofs.inferencer.less_equal(
                self._length(tensor, axis), stop
            )
            return start == 0 and bool(to_end)

        cuts = [cut for cut in zip(axes, starts, stops, strict=False) if not is_whole(*cut)]
        require(len(cuts) == 1, "it cuts several axes")
        ((axis, start, stop),) = cuts
        require(stop == start + 1 and start != -1 - self.step, "it does not cut one row")
        return self._rows(tensor, axis, start)

    def _unbound(self, sequence: ir.Value) -> tuple[ir.Value, int]:
        """The tensor and the axis whose slices a sequence holds."""
        node = require(made_by(sequence, "SplitToSequence"), "the sequence is not a split tensor")
        tensor, *size = operands(node)
        # TorchScript also gives a size of 1, for which onnxruntime still drops the axis.
        singly = all(self.proofs.required_shape(v) == () and self._index(v) == 1 for v in size)
        require(singly and not node.attributes.get_int("keepdims", 1), "the slices keep their axis")
        return tensor, node.attributes.get_int("axis", 0)
