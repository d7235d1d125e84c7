"""infer_shapes, analyze_shapes and register_shape_rule, as a user meets them."""

import json

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from onnxscript_ext.errors import Error, ShapeError
from onnxscript_ext.runtime.sessions import Session
from onnxscript_ext.shapes import analyze_shapes, infer_shapes, register_shape_rule
from onnxscript_ext.shapes.op import RULES
from tests.shapes.oracle import check, make_feeds, shapes
from tests.support.models import parse

HALVE = "Conv <strides = [2], pads = [1, 1]>"
PYRAMID = f"""g (float["batch.0",1,H] x) => (float[] y)
    <float[1,1,3] w = {{1, 2, 3}}, float[3] scales = {{1, 1, 2}}> {{
    a = {HALVE} (x, w) b = {HALVE} (a, w) c = {HALVE} (b, w) d = {HALVE} (c, w) e = {HALVE} (d, w)
    up = Resize (e, "", scales)
    [merge] y = Concat <axis = 1> (d, up) }}"""


def test_the_argument_and_the_nodes_stay_as_they_were():
    model = parse(PYRAMID)
    before = model.SerializeToString()
    inferred = infer_shapes(model)
    assert model.SerializeToString() == before
    assert list(inferred.graph.node) == list(ir.to_proto(ir.from_proto(model)).graph.node)
    assert infer_shapes(inferred) == inferred
    onnx.checker.check_model(inferred, full_check=True)

    as_ir = ir.from_proto(model)
    assert infer_shapes(as_ir).graph.outputs[0].shape.rank() == 3
    assert as_ir.graph.outputs[0].shape is None


def test_a_constraint_is_reported_until_it_is_assumed():
    model = parse(PYRAMID)
    analysis = analyze_shapes(model)
    assert analysis.types["e"] == "FLOAT[batch.0,1,(H + 31)//32]"
    assert list(map(str, analysis.constraints)) == [
        "Concat node 'merge' needs (H + 15)//16 == 2*((H + 31)//32), which holds if H % 32 == 0"
    ]
    assume = [*analysis.constraints[0].implied_by, "batch.0 == 1"]
    assert analyze_shapes(model, assume=assume).constraints == []
    found = shapes(infer_shapes(model, assume=assume))
    assert (found["x"], found["y"]) == ([1, 1, "H"], [1, 2, "H//16"])
    assert check(model, [{"batch.0": 1, "H": 64}], assume=assume) == 1


def test_inputs_override_a_shape():
    model = parse(PYRAMID)
    assert shapes(infer_shapes(model, inputs={"x": ["N", 1, np.int64(64)]}))["y"] == ["N", 2, 4]
    with pytest.raises(ShapeError, match=r"FLOAT\[1,1,3\], FLOAT\[1,1,4\].*\n.*'merge'"):
        infer_shapes(model, inputs={"x": [1, 1, 48]})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": {"X": [1, 1, 1]}}, "did you mean 'x'"),
        ({"inputs": {"x": [1, 1]}}, "of rank 3"),
        ({"inputs": {"x": "1,1,1"}}, "must be a list"),
        ({"inputs": {"x": [1, 1, -2]}}, "no size"),
        ({"inputs": {"x": [1, 1, 2.0]}}, "neither a size nor a symbol"),
        ({"inputs": [1, 1, 1]}, "must map names"),
        ({"assume": ["batch_0 == 1"]}, "did you mean 'batch.0'"),
        ({"assume": ["H = 1"]}, "compares nothing"),
        ({"assume": ["H + >= 1"]}, "cannot read"),
        ({"assume": ["H < 0"]}, "cannot hold"),
        ({"assume": ["H % 2 == 0", "H == 3"]}, "cannot hold"),
        ({"assume": ["H <= 4", "H >= 5"]}, "cannot hold"),
        ({"assume": {"H": 3}}, "must be a list"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(Error, match=message):
        infer_shapes(parse(PYRAMID), **options)


def test_an_assumption_is_checked_against_an_override():
    with pytest.raises(Error, match="cannot hold"):
        infer_shapes(parse(PYRAMID), inputs={"x": [1, 1, 96]}, assume=["H % 64 == 0"])


def test_blank_sizes_are_named_and_formulas_keep_their_spelling():
    model = parse('g (float[?,"?",-1,"n-frames"] x) => (float[] y) { y = Relu (x) }')
    found = shapes(infer_shapes(model))
    assert found["x"] == found["y"] == ["x_0", "x_1", "x_2", "n-frames"]


def test_an_output_keeps_its_name_for_a_size_that_depends_on_data():
    model = parse("g (float[N] x) => (int64[1,hits] y) { z = NonZero (x) y = Neg (z) }")
    assert shapes(infer_shapes(model))["z"] == [1, "hits"]


def test_contents_and_shape_tensors():
    model = parse(
        """g (float[N,6] x, int64[1] k) => (float[] y, float[] mean) {
            three = Constant <value_ints = [3]> ()
            n = Shape <end = 1> (x)
            target = Concat <axis = 0> (n, three, k)
            y = Reshape (x, target)
            size = Size (x) count = Cast <to = 1> (size) mean = Div (x, count) }"""
    )
    inferred = infer_shapes(model)
    (target,) = (value for value in inferred.graph.value_info if value.name == "target")
    written = {entry.key: json.loads(entry.value) for entry in target.metadata_props}
    assert written == {"pkg.onnx_shape_inference.sym_data": ["N", 3, "?"]}
    assert shapes(inferred)["y"] == ["N", 3, 2]
    assert analyze_shapes(model).shape_tensors == ["k", "three", "n", "target"]


def test_shape_tensors_are_followed_through_bodies():
    model = parse(
        """g (float[N] x, int64 t) => (float[] y) {
            n = Shape (x)
            last = Loop <body = b (int64 i, bool c, s) => (d, u) {
                d = Identity (c) u = Add (s, n) }> (t, "", n)
            y = ConstantOfShape (last) }"""
    )
    assert {"n", "last", "s", "u", "t"} <= set(analyze_shapes(model).shape_tensors)
    assert not {"x", "y"} & set(analyze_shapes(model).shape_tensors)


def test_an_initializer_that_can_be_overridden_is_no_constant():
    model = parse("g (int64[1] k) => (float[] y) <int64[1] k = {3}> { y = ConstantOfShape (k) }")
    assert Session(infer_shapes(model)).run({"k": np.array([5])})[0].shape == (5,)
    assert shapes(infer_shapes(model))["y"] == ["unk_0"]


def test_stale_annotations_are_reported_and_replaced():
    model = parse(
        """g (float[B,4] x) => (float[B,4] y) <int64[B,4] a, float[1,4] b, float[rows,4] c> {
            a = Relu (x) b = Relu (a) c = Relu (b) y = Concat <axis = 1> (c, c) }"""
    )
    assert list(map(str, analyze_shapes(model).stale_annotations)) == [
        "'a' is declared as INT64[B,4] but is FLOAT[B,4]",
        "'b' is declared as FLOAT[1,4] but is FLOAT[B,4]",
        "'y' is declared as FLOAT[B,4] but is FLOAT[B,8]",
    ]
    onnx.checker.check_model(infer_shapes(model), full_check=True)


def test_external_data_is_not_read(tmp_path):
    model = parse("g (float[N,4] x) => (float[] y) { y = MatMul (x, w) z = Reshape (y, k) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((4, 9), "f4"), "w"))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([-1, 3]), "k"))
    onnx.save(
        model, tmp_path / "m.onnx", save_as_external_data=True, location="w", size_threshold=0
    )
    (tmp_path / "w").unlink()
    inferred = infer_shapes(onnx.load(tmp_path / "m.onnx", load_external_data=False))
    assert shapes(inferred)["y"] == ["N", 9]
    assert shapes(inferred)["z"] == ["unk_0", "unk_1"]


def test_a_dead_branch_does_not_make_onnxruntime_refuse_the_model():
    model = parse(
        """g (float[B,3] x, float[1,3] k) => (float[] y) {
            one = Constant <value_ints = [1]> () s = Shape (x) a = Abs (s) h = Reshape (x, a)
            size = Gather (a, one) is_one = Equal (size, one)
            y = If <then_branch = a () => (u) { u = Squeeze (h, one) },
                    else_branch = b () => (v) { v = Relu (h) }> (is_one) }"""
    )
    inferred = infer_shapes(model)
    assert shapes(inferred)["y"] == ["B", 3]
    assert Session(inferred, optimize=False).run(make_feeds(model, {"B": 2}))[0].shape == (2, 3)


def test_formulas_do_not_grow_without_bound():
    steps = " ".join(f"n{k + 1} = Mul (m{k}, m{k}) m{k + 1} = Add (n{k + 1}, b)" for k in range(80))
    model = parse(
        f"""g (float[A] x, float[B] z) => (float[] y) {{
            m0 = Shape (x) b = Shape (z) {steps} y = ConstantOfShape (m80) }}"""
    )
    assert shapes(infer_shapes(model))["y"] == ["unk_0"]


CUSTOM = """g (float[N,4] x) => (float[] y) <float[N,unk_0,8] h> {
    z = NonZero (x) h = local.Mystery (x) y = Relu (h) }"""


def test_behind_an_unknown_operator_the_file_is_believed():
    model = parse(CUSTOM)
    found = shapes(infer_shapes(model))
    assert (found["z"], found["y"]) == ([2, "unk_0"], ["N", "unk_1", 8])
    assert shapes(infer_shapes(model, inputs={"x": [5, 4]}))["y"] == [5, "unk_1", 8]
    assert 8 not in shapes(infer_shapes(model, inputs={"x": [5, 6]}))["y"]
    strict = shapes(infer_shapes(model, strict=True))
    assert (strict["h"], strict["y"]) == (["N", "unk_1", 8], None)


@pytest.fixture
def mystery():
    yield register_shape_rule("local", "Mystery")
    del RULES["local", "Mystery"]


def test_a_rule_of_the_user(mystery):
    @mystery
    def twice(op):
        rows, columns = op.shape(0, 2)
        return op.tensor([2 * rows, columns // op.integer("by", 2)])

    assert analyze_shapes(parse(CUSTOM)).types["y"] == "FLOAT[2*N,2]"
    with pytest.raises(ShapeError, match="input 0 must have rank 2"):
        infer_shapes(parse("g (float[N] x) => (float[] y) { y = local.Mystery (x) }"))


@pytest.mark.parametrize("rule", [lambda op: None, lambda op: [3], lambda op: op.tensor([1.5])])
def test_a_rule_with_a_bad_answer(mystery, rule):
    mystery(rule)
    with pytest.raises(Error, match="the shape rule for Mystery node giving 'h'"):
        infer_shapes(parse(CUSTOM))


FUNCTION = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'


def test_a_function_is_annotated_with_what_holds_at_all_its_calls():
    model = parse(
        f"""g (float[N,4] a, float[M,4] b) => (float[] y, float[] z) {{
            y = local.Twice (a) z = local.Twice <k = 0> (b) }}
        {FUNCTION} Twice <k: int = 1> (x) => (out) {{
            h = Relu (x) out = Concat <axis: int = @k> (h, h) }}"""
    )
    inferred = infer_shapes(model)
    assert [shapes(inferred)[name] for name in "yz"] == [["N", 8], ["2*M", 4]]
    (function,) = ir.from_proto(inferred).functions.values()
    assert str(function[0].outputs[0].shape) == "[None,4]"
    results = Session(inferred).run(make_feeds(model, {"N": 2, "M": 3}))
    assert [result.shape for result in results] == [(2, 8), (6, 4)]


def test_calls_that_double_at_each_level_are_not_all_made():
    functions = [
        f"{FUNCTION} F{k} (x) => (y) {{ h = local.F{k + 1} (x) y = local.F{k + 1} (h) }}"
        for k in range(30)
    ]
    last = f"{FUNCTION} F30 (x) => (y) {{ y = Transpose (x) }}"
    model = parse(
        "\n".join(["g (float[N,3] x) => (float[] y) { y = local.F0 (x) }", *functions, last])
    )
    assert shapes(infer_shapes(model))["y"] == ["N", 3]
