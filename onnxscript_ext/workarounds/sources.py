"""Finding the nodes that a value may come from, once onnxruntime has tidied the model.

Before it fuses anything, it expands calls, replaces an If on a constant by one arm, removes nodes
that change nothing and moves Transposes. So nodes that are far apart in a file can become
neighbours. Every answer here errs towards "they may".
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np
import onnx_ir as ir

from onnxscript_ext.graphs.constants import constant_of
from onnxscript_ext.graphs.tensors import is_readable
from onnxscript_ext.graphs.walk import bodies, is_standard
from onnxscript_ext.shapes.types import MAX_CONTENTS

_COPIES = ("Identity", "Dropout", "Cast", "CastLike")
_MAY_GIVE_CONSTANTS = frozenset((*_COPIES, "Constant", "If"))
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}
_BARRIER_NOTE = "Keeps onnxruntime from a wrong rewrite."

# The operators through which onnxruntime may move a Transpose.
_TRANSPOSABLE_TEXT = """
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot
    BitwiseOr BitwiseXor Cast CastLike Ceil Celu Clip Concat Cos Cosh DequantizeLinear Div Dropout
    Elu Equal Erf Exp Expand Floor Gather Gelu Greater GreaterOrEqual HardSigmoid HardSwish Hardmax
    Identity IsInf IsNaN LeakyRelu Less LessOrEqual Log LogSoftmax Max Mean Min Mish Mod Mul Neg Not
    Or PRelu Pad Pow QuantizeLinear Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp
    ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize Round
    Selu Shrink Sigmoid Sign Sin Sinh Slice Softmax Softplus Softsign Split Sqrt Squeeze Sub Sum Tan
    Tanh ThresholdedRelu Tile Unsqueeze Where Xor
"""
_TRANSPOSABLE = frozenset(_TRANSPOSABLE_TEXT.split())

Passage = Callable[[ir.Node], Iterable[ir.Value | None]]
"""The inputs of a node at which a search goes on."""


def is_barrier(node: ir.Node) -> bool:
    """Whether the node is a copy that keeps two others apart, and so must not be removed."""
    return node.doc_string == _BARRIER_NOTE


def mark_as_barrier(node: ir.Node) -> None:
    """Make ``is_barrier`` true, in a way that is saved with the model and shown by viewers."""
    node.doc_string = _BARRIER_NOTE


class Sources:
    """Searches backwards from a value, across calls of local functions and out of branches."""

    def __init__(
        self, functions: Mapping[ir.OperatorIdentifier, ir.Function], nodes: Iterable[ir.Node]
    ) -> None:
        self._functions = functions
        self._arguments: dict[ir.Value, list[ir.Value | None]] = defaultdict(list)
        self._transposed: dict[ir.Value, bool] = {}
        self._makers: dict[tuple[ir.Value | None, str], list[ir.Node]] = {}
        for node in nodes if functions else ():
            if (function := functions.get(node.op_identifier())) is not None:
                for parameter, argument in zip(function.inputs, node.inputs, strict=False):
                    self._arguments[parameter].append(argument)

    def makers(self, value: ir.Value | None, *op_types: str, also: str = "") -> list[ir.Node]:
        """The nodes of these operators that may end up making the value.

        ``also`` names more operators through whose first input to search.
        """

        def passage(node: ir.Node) -> Iterable[ir.Value | None]:
            return node.inputs[:1] if node.op_type in also.split() else self.copied_by(node)

        if (value, also) not in self._makers:
            nodes = (found.producer() for found in self._behind(value, passage))
            self._makers[value, also] = [node for node in nodes if node is not None]
        return [node for node in self._makers[value, also] if is_standard(node, *op_types)]

    def forget_makers(self) -> None:
        """Search again from now on, because the graph has changed."""
        self._makers.clear()

    def literals(self, value: ir.Value | None) -> list[np.ndarray]:
        """The small constants that the value may be."""
        return _small_constants(self._behind(value, _through_copies))

    def weights(self, value: ir.Value | None) -> list[ir.Value]:
        """The initializers that the value may be."""
        behind = self._behind(value, lambda node: node.inputs[: node.op_type == "Identity"])
        return [found for found in behind if found.is_initializer()]

    def may_be(self, value: ir.Value | None, number: float) -> bool:
        """Whether the value may be a constant of one element, which is this number."""
        node = None if value is None or self._functions else value.producer()
        if node is not None and node.op_type not in _MAY_GIVE_CONSTANTS:
            return False  # The usual case, for which a search costs a twentieth of an export.
        behind = list(self._behind(value, _through_copies))
        return any(map(_is_attribute, behind)) or any(
            array.size == 1 and array.item() == number for array in _small_constants(behind)
        )

    def may_be_constant(self, value: ir.Value | None) -> bool:
        """Whether the value may be computed from constants alone. Sizes count as varying."""

        def varies(found: ir.Value) -> bool:
            if (node := found.producer()) is not None:
                return is_standard(node, "Shape", "Size")
            return not (found.is_initializer() or found in self._arguments)

        return not any(map(varies, self._behind(value, lambda node: node.inputs)))

    def copied_by(self, node: ir.Node) -> Iterable[ir.Value | None]:
        """The inputs that may take the node's place, because it may turn out to do nothing."""
        if node.op_type in _NEUTRAL:
            pairs = zip(node.inputs, reversed(node.inputs), strict=True)
            kept = [this for this, other in pairs if self.may_be(other, _NEUTRAL[node.op_type])]
            return kept if node.op_type in ("Add", "Mul") else set(kept) & {node.inputs[0]}
        if node.op_type == "Slice" and len(node.inputs) > 1:
            from_start = any(not starts.any() for starts in self.literals(node.inputs[1]))
            return node.inputs[:from_start]
        return node.inputs[: node.op_type in (*_COPIES, "Expand", "Slice", "Transpose")]

    def may_be_transposed(self, value: ir.Value) -> bool:
        """Whether a Transpose may end up making the value."""

        def passage(node: ir.Node) -> Iterable[ir.Value | None]:
            is_new = node.outputs[0] not in self._transposed
            return node.inputs if is_new and node.op_type in _TRANSPOSABLE else ()

        seen = []
        for found in self._behind(value, passage):
            node = found.producer()
            if self._transposed.get(found) or (node is not None and is_standard(node, "Transpose")):
                self._transposed[value] = True
                return True
            seen.append(found)
        self._transposed.update(dict.fromkeys(seen, False))  # Or a long chain takes quadratic time.
        return False

    def _behind(self, value: ir.Value | None, passage: Passage) -> Iterator[ir.Value]:
        """The value, and all that are reached from it."""
        pending, seen = [value], set[ir.Value]()
        while pending:
            value = pending.pop()
            if value is None or value in seen:
                continue
            seen.add(value)
            yield value
            node, index = value.producer(), value.index() or 0
            if node is None:
                pending += self._arguments.get(value, ())
            elif (function := self._functions.get(node.op_identifier())) is not None:
                pending.append(function.outputs[index])
            elif is_standard(node, "If"):
                pending += (arm.outputs[index] for arm in bodies(node))
            elif is_standard(node) and not is_barrier(node):
                pending += passage(node)


def _through_copies(node: ir.Node) -> Iterable[ir.Value | None]:
    return node.inputs[: node.op_type in _COPIES]


def _small_constants(values: Iterable[ir.Value]) -> list[np.ndarray]:
    tensors = [tensor for tensor in map(constant_of, values) if tensor is not None]
    return [t.numpy() for t in tensors if t.size <= MAX_CONTENTS and is_readable(t)]


def _is_attribute(value: ir.Value) -> bool:
    """Whether the value is an attribute of a function, which a call may set to anything."""
    node = value.producer()
    if node is None or not is_standard(node, "Constant"):
        return False
    return any(attribute.is_ref() for attribute in node.attributes.values())
