"""One node at a time, as the converter uses the inferencer."""

import inspect

import onnx_ir as ir
import pytest

from onnxscript_ext.dims.algebra import symbol
from onnxscript_ext.errors import ShapeError
from onnxscript_ext.graphs.source_lines import set_origin
from onnxscript_ext.shapes.control.widening import widen
from onnxscript_ext.shapes.inferencer import Inferencer
from onnxscript_ext.shapes.types import UNKNOWN, TensorType

FLOAT, INT64 = ir.DataType.FLOAT, ir.DataType.INT64
B, N = symbol("B"), symbol("N")
MATRIX = TensorType(FLOAT, (B, 64))


def infer(op_type, *types, origin=(), strict=True, **attributes):
    inferencer = Inferencer({"": 21}, strict=strict)
    node = ir.node(op_type, [ir.Value() for _ in types], attributes)
    set_origin(node, origin)
    inferencer.types.update(zip(node.inputs, types, strict=True))
    inferencer.infer_node(node)
    return str(inferencer.type_of(node.outputs[0]))


@pytest.mark.parametrize(
    ("op_type", "types", "attributes", "expected"),
    [
        ("Less", [UNKNOWN, UNKNOWN], {}, "BOOL[...]"),
        ("Add", [UNKNOWN, MATRIX], {}, "FLOAT[...]"),
        ("Shape", [UNKNOWN], {}, "INT64[unk_0]"),
        ("Relu", [TensorType(None, (B,))], {}, "?[B]"),
        (
            "Softmax",
            [MATRIX],
            {"axis": ir.RefAttr("axis", "k", ir.AttributeType.INT)},
            "FLOAT[B,64]",
        ),
        ("Concat", [MATRIX], {"axis": ir.RefAttr("axis", "k", ir.AttributeType.INT)}, "FLOAT[...]"),
        ("Cast", [MATRIX], {"to": ir.RefAttr("to", "k", ir.AttributeType.INT)}, "?[B,64]"),
        ("EyeLike", [MATRIX], {}, "FLOAT[B,64]"),
        ("EyeLike", [UNKNOWN], {}, "?[...]"),
    ],
)
def test_what_is_unknown_is_no_error(op_type, types, attributes, expected):
    assert infer(op_type, *types, **attributes) == expected


@pytest.mark.parametrize(
    ("op_type", "types", "message"),
    [
        ("Add", [MATRIX, TensorType(INT64, None)], "one element type, not FLOAT and INT64"),
        ("Tanh", [TensorType(INT64, ())], "cannot be INT64; it takes"),
        ("Add", [MATRIX, TensorType(FLOAT, (3,))], r"FLOAT\[B,64\], FLOAT\[3\].*do not broadcast"),
        ("MatMul", [MATRIX, TensorType(FLOAT, (3, 3))], "inner sizes 64 and 3"),
        ("Unsqueeze", [MATRIX, TensorType(INT64, (1,), (3,))], "axis 3 is out of range"),
        ("Gather", [TensorType(FLOAT, (2,)), TensorType(INT64, (), (-3,))], "index -3 is out"),
        ("Add", [MATRIX], "wrong number of inputs"),
        ("Det", [TensorType(FLOAT, (2, 3))], r"Det\(FLOAT\[2,3\]\)"),
    ],
)
def test_early_errors(op_type, types, message):
    with pytest.raises(ShapeError, match=message):
        infer(op_type, *types)


def test_an_error_shows_the_line_of_a_script():
    frame = inspect.currentframe()
    with pytest.raises(ShapeError, match=r"test_inferencer.py., line \d+, in test_an_error_shows"):
        infer("Not", MATRIX, origin=((frame.f_code, frame.f_lasti),))


def test_two_symbols_broadcast_to_their_maximum_only_if_neither_is_zero():
    operands = TensorType(FLOAT, (B,)), TensorType(FLOAT, (N,))
    assert infer("Add", *operands, strict=False) == "FLOAT[Max(B, N)]"
    assert infer("Add", *operands) == "FLOAT[Broadcast(B, N)]"


def test_widen():
    fresh, varying = Inferencer({}).fresh, set()
    assert widen(MATRIX, TensorType(FLOAT, (B, 64)), fresh, varying) is MATRIX
    wider = widen(MATRIX, TensorType(FLOAT, (B + 1, 64)), fresh, varying)
    assert (str(wider), varying) == ("FLOAT[unk_0,64]", {"unk_0"})
    assert widen(wider, TensorType(FLOAT, (None, 64)), fresh, varying) is wider
    assert widen(wider, TensorType(FLOAT, (B,)), fresh, varying).shape is None
    assert (
        widen(TensorType(INT64, (), (0,)), TensorType(INT64, (), (1,)), fresh, varying).data is None
    )
