"""Reading a node with its inputs' types, with no inferencer behind it."""

import onnx_ir as ir
import pytest

from onnxscript_ext.shapes.typed_node import TypedNode, Undetermined
from onnxscript_ext.shapes.types import TensorType

X = TensorType(ir.DataType.FLOAT, (2, 3))


def typed(*inputs, **attributes):
    values = [known and ir.Value() for known in inputs]
    return TypedNode(ir.node("ReduceSum", values, attributes), list(inputs))


def test_a_list_comes_from_an_input_or_an_attribute():
    assert typed(X, TensorType(ir.DataType.INT64, (1,), (-1,))).listed("axes", 1) == (-1,)
    assert typed(X, None, axes=[0]).listed("axes", 1) == (0,)
    assert typed(X).listed("axes", 1) is None


def test_what_is_known_is_given():
    node = typed(X, alpha=0.5)
    assert (node.shape(0), node.real("alpha"), node.integer("keepdims", 1)) == ((2, 3), 0.5, 1)


@pytest.mark.parametrize(
    "ask",
    [
        lambda: typed(TensorType(None, (2, None))).shape(0),
        lambda: typed(TensorType(None, None)).shape(0),
        lambda: typed(X).shape(1),
        lambda: typed(X, TensorType(ir.DataType.INT64, (1,))).listed("axes", 1),
        lambda: typed(X, k=ir.RefAttr("k", "outer", ir.AttributeType.INT)).integer("k", 1),
    ],
)
def test_what_is_unknown_ends_the_rule(ask):
    with pytest.raises(Undetermined):
        ask()
