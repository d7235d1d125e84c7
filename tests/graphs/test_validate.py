"""Damaged models get one clear error, and unsorted ones are sorted."""

import onnx
import onnx_ir as ir
import pytest

from onnxscript_ext import Error
from onnxscript_ext.files.copies import working_copy

HEAD = '<ir_version: 10, opset_import: ["" : 21, "f" : 1]> g (float[2] x, bool p) => (float[2] y)'
FUNCTION = '<domain: "f", opset_import: ["" : 21, "f" : 1]>'


def parse(text):
    return onnx.parser.parse_model(HEAD + text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{ y = Neg (z) }", "reads 'z', which is not defined"),
        ("{ z = Neg (x) }", "makes its output 'y'"),
        ("{ z = Neg (y) y = Neg (z) }", "cycle"),
        ("{ y = Neg (x) y = Abs (x) }", "redeclared"),
        ("{ y = Add (x) }", "cannot have 1 inputs"),
        ('{ y = Add (x, "") }', "lacks input 1"),
        ("{ y, z = Neg (x) }", "cannot have 2 outputs"),
        ("{ y = Elu <alpha: float = @a> (x) }", "is in no function"),
        ("{ y = f.Wrap <body = b () => () { z = Neg (x) }> () }", "'b' has no outputs"),
        ("{ y = Cast (x) }", "lacks the attribute 'to'"),
        ('{ y = Softmax <axis = "0"> (x) }', "needs 'axis' to be INT"),
        ("<float[3] w = {1, 2}> { y = Add (x, w) }", r"does not fill FLOAT\[3\]"),
        (
            "{ y = Scan (x, x) <num_scan_inputs = 1, body = b (a) => (c) { c = Neg (a) }> }",
            "and its body disagree",
        ),
        ("{ y = f.F (x) }" + FUNCTION + "F (a) => (b) { b = f.F (a) }", "'F' calls itself"),
        ("{ y = f.F (x, x) }" + FUNCTION + "F (a) => (b) { b = Neg (a) }", "more inputs"),
        ("{ y = f.F (x) }" + FUNCTION + "F (a) => (b) { c = Neg (a) }", "'b' is not defined"),
    ],
)
def test_damage(text, message):
    with pytest.raises(Error, match=message):
        working_copy(parse(text))


@pytest.mark.parametrize("name", [b"Elu", b"alpha", b"inner", b"label", b"size"])
def test_names_that_are_not_utf_8(name):
    proto = parse("<float[size] inner> { [label] inner = Elu <alpha = 1.0> (x) y = Neg (inner) }")
    data = proto.SerializeToString().replace(name, b"\xff" + name[1:])
    with pytest.raises(Error, match="damaged"):
        working_copy(onnx.ModelProto.FromString(data))


def test_long_chains_of_calls():
    chain = "".join(f"{FUNCTION} F{n} (a) => (b) {{ b = f.F{n + 1} (a) }}" for n in range(2000))
    with pytest.raises(Error, match="nested more than 64 deep"):
        working_copy(parse("{ y = f.F0 (x) }" + chain))


@pytest.mark.parametrize("depth", [31, 2000])
def test_deep_bodies(depth):
    x = ir.Value(name="x")
    node = ir.node("Neg", [x])
    for _ in range(depth):
        body = ir.Graph([], node.outputs, nodes=[node])
        node = ir.node("Wrap", [], {"body": body}, domain="f")
    graph = ir.Graph([x], node.outputs, nodes=[node], opset_imports={"": 21, "f": 1})
    with pytest.raises(Error, match="bodies are nested"):
        working_copy(ir.Model(graph, ir_version=10))


def test_the_copy_is_sorted_and_the_original_is_not():
    original = ir.from_proto(
        parse("""{ y = If (p) <then_branch = t () => (u) { u = Abs (z) },
                              else_branch = e () => (v) { v = Abs (x) }> z = Neg (x) }""")
    )
    assert [node.op_type for node in working_copy(original).graph] == ["Neg", "If"]
    assert [node.op_type for node in original.graph] == ["If", "Neg"]
