"""Printed source converts back to a model with the same results, with us and without us."""

import ast
import warnings

import ml_dtypes
import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper
from onnxscript import FLOAT
from onnxscript import opset21 as op

from onnxscript_ext import Error, graph, script, to_source
from onnxscript_ext.errors import ModelWarning
from onnxscript_ext.reports.source import syntax
from onnxscript_ext.reports.source.data import WeightTable
from tests.examples.gallery import GALLERY
from tests.reports.support import HOSTILE, hostile_model, run_source
from tests.shapes.judge import ENTRIES, case_model
from tests.shapes.oracle import make_feeds
from tests.support.arrays import feeds, ones
from tests.support.comparing import assert_same_results
from tests.support.loop_models import MODELS, NATIVE_TWINS
from tests.support.models import parse

X = np.linspace(-2, 3, 6, dtype=np.float32).reshape(3, 2)


@pytest.fixture
def round_trip(tmp_path):
    """Checks the model's source under both converters, and gives the text."""

    def check(model, *all_inputs, plain=True):
        text = to_source(model, file := tmp_path / "printed.py")
        assert text == file.read_text("utf-8")
        with warnings.catch_warnings(action="ignore", category=ModelWarning):  # Of unknown ranks.
            models = [run_source(file, plain=converter) for converter in {False, plain}]
        for again in models:
            assert_same_results(model, again, *all_inputs)
        return text

    return check


@pytest.mark.parametrize("build", dict.fromkeys([*MODELS.values(), *NATIVE_TWINS.values()]))
def test_recurrent_models(round_trip, build):
    model = build(3, 4)
    assert max(map(len, round_trip(model, feeds(model, {"T": 5, "B": 2})).splitlines())) <= 100


@pytest.mark.parametrize("name", GALLERY)
def test_examples(round_trip, name):
    round_trip(GALLERY[name].script.to_model_proto(), *GALLERY[name].feeds())


@pytest.mark.parametrize("name", ENTRIES)
def test_control_flow_cases(round_trip, name):
    model = case_model(name)
    runs = ENTRIES[name]["feeds"]
    round_trip(model, *(make_feeds(model, run["symbols"], run["values"]) for run in runs))


def test_plain_onnxscript_gives_a_model_that_passes_the_checker(tmp_path):
    to_source(MODELS["gru"](3, 4), tmp_path / "a.py")
    onnx.checker.check_model(run_source(tmp_path / "a.py", plain=True), full_check=True)


def test_a_script_is_printed_with_its_graph_parameter_resolved(round_trip):
    @graph()
    def Body(total, row):
        smooth = 0.9 * total + op.Tanh(row) * 0.1
        return smooth, smooth

    @script()
    def average(body, start: FLOAT[2], X: FLOAT["T", 2]):
        _, result = op.Scan(start, X, body=body, num_scan_inputs=1)
        return result

    bound = average.specialize(Body)
    text = round_trip(bound.to_model_proto(), {"start": ones(2), "X": X})
    assert text == to_source(bound)
    assert text.endswith("""
@script(default_opset=op, output_types=[FLOAT["T", 2]])
def average(start: FLOAT[2], X: FLOAT["T", 2]):
    @graph()
    def Body(total: FLOAT[2], row: FLOAT[2]):
        smooth = 0.9 * total + op.Tanh(row) * 0.1
        return smooth, op.Identity(smooth)

    _, result = op.Scan(start, X, body=Body, num_scan_inputs=1)
    return result
""")


PROGRAMS = {
    "brackets": """
        sub1 = Sub (x, w) sub2 = Sub (x, sub1) mul = Mul (x, w) div = Div (sub2, mul)
        y = Neg (div)""",
    "integer division truncates, even of a loop's index": """
        n = Constant <value_int = 4> () two = Constant <value_int = -2> ()
        y = Loop <body = b (int64 i, bool c) => (c2, half) {
            c2 = Identity (c) half = Div (i, two) }> (n, "")""",
    "arithmetic on constants alone": """
        a = Constant <value_int = -7> () b = Constant <value_int = 2> () div = Div (a, b)
        l = Constant <value_ints = [3]> () mul = Mul (l, b) y = Add (div, mul)""",
    "a list times a size": """
        l = Constant <value_ints = [3]> () size = Size (x) y = Mul (l, size)""",
    "a float that is cast keeps its rounding": """
        tenth = Constant <value_float = 0.1> () y = Cast <to = 11> (tenth)""",
    "a double keeps its digits": """
        tenth = Constant <value = double {0.1}> () wide = Cast <to = 11> (x)
        y = Mul (wide, tenth)""",
    "infinities and negative zero": """
        odd = Constant <value = float[2] {-inf, -0.0}> () top = Constant <value_float = inf> ()
        div = Div (x, odd) y = Min (div, top)""",
    "an empty constant": """
        none = Constant <value = float[0,2] {}> () y = Concat <axis = 0> (none, x)""",
    "inputs and outputs left out": """
        top = Constant <value_float = 1.0> () c = Clip (x, "", top) y, "", at = Unique (c)""",
    "a Split into one": "y = Split <num_outputs = 1> (x)",
    "names that Python or the source uses": """
        op = Neg (x) lambda = Abs (op) np = Exp (lambda) "FLOAT" = Add (np, op) "_" = Sin ("FLOAT")
        "\ufb01" = Cos ("_") fi = Mul ("_", w) weights = Add (fi, "\ufb01")
        y = Sum (weights, np, op)""",
    "a body returns a weight's copy and a constant": """
        size = Size (x) big = Cast <to = 9> (size)
        y = If <then_branch = a () => (t) { t = Identity (w) },
                else_branch = a () => (e) { e = Constant <value_floats = [1.0, 2.0]> () }> (big)""",
    "a sequence is mapped": """
        rows = SplitToSequence (x)
        y = SequenceMap <body = f (float[] r) => (float[] mul) { mul = Mul (r, w) }> (rows)""",
    "an empty optional": """
        none = Optional <type: type_proto = float[N,2]> () y = OptionalHasElement (none)""",
    "an operator of another domain": """
        g = com.microsoft.QuickGelu <alpha = 1.5> (x)
        y = com.microsoft.FusedMatMul <transB = 1> (g, x)""",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(round_trip, name):
    model = parse(f"m (float[N,2] x) => (y) {{ {PROGRAMS[name]} }}", w=np.float32([0.1, 7]))
    round_trip(model, {"x": X})


@pytest.mark.parametrize("opset", [7, 11, 14, 23, 25])
def test_opsets(round_trip, opset):
    text = "m (float[N,2] x) => (y) { mul = Mul (x, half) y = Softmax <axis = 0> (mul) }"
    round_trip(parse(text, opset, half=np.float32(0.5)), {"x": X})


FUNCTIONS = """
m (float[N,2] x) => (y) {
    a = local.Outer (x)
    b = local.Leak <slope = 0.5> (a)
    c = local.Leak (b)
    d = local.Bound (c)
    y = local.Map <f = body (float[] u) => (float[] v) { v = Add (u, d) }> (x)
}
<domain: "local", opset_import: ["" : 21, "local" : 1]>
Outer (v) => (w) { u = local.Inner (v) t = local.Leak <slope = 3.0> (u) w = local.Inner (t) }
<domain: "local", opset_import: ["" : 21]>
Inner (v) => (w) { w = Sin (v) }
<domain: "local", opset_import: ["" : 21]>
Leak <slope: float = 0.25> (v) => (w) { w = LeakyRelu <alpha: float = @slope> (v) }
<domain: "local", opset_import: ["" : 21]>
Bound (v, low) => (w) { w = Clip (v, low) }
<domain: "local", opset_import: ["" : 21]>
Map <f> (rows) => (out) { out = Scan <num_scan_inputs = 1, body: graph = @f> (rows) }
"""


def test_functions_of_tensors_stay_and_the_others_are_expanded(round_trip):
    tree = ast.parse(round_trip(parse(FUNCTIONS), {"x": X}))
    assert [n.name for n in tree.body if isinstance(n, ast.FunctionDef)] == ["Inner", "Outer", "m"]


def test_sequences_and_optionals_as_inputs(round_trip):
    model = parse("""m (seq(float[N,2]) rows, optional(float[N,2]) extra) => (y, given) {
        y = ConcatFromSequence <axis = 0> (rows) given = OptionalHasElement (extra) }""")
    round_trip(model, {"rows": [X, X], "extra": X}, plain=False)


def test_a_default_becomes_a_weight_and_a_weight_can_be_an_output(round_trip):
    model = parse("m (float[N,2] x, float[2] w) => (y, v) { y = Add (x, w) }", w=ones(2), v=X)
    assert "def m(x: " in round_trip(model, {"x": X})


@pytest.mark.parametrize("size", [2, 20])
@pytest.mark.parametrize(
    "dtype", [np.float16, np.float64, np.uint8, np.int32, bool, ml_dtypes.bfloat16, ml_dtypes.int4]
)
@pytest.mark.parametrize("beside", [True, False])
def test_weights_keep_their_bits(tmp_path, dtype, size, beside):
    weight = (np.arange(size) / 3).astype(dtype)
    file = tmp_path / "a.py"
    text = to_source(parse("m () => (y) { y = Identity (w) }", w=weight), file if beside else None)
    file.write_text(text, "utf-8")
    assert (tmp_path / "a.weights.npz").exists() == (beside and size == 20)
    again = run_source(file).graph
    tensors = [*again.initializer, *(a.t for node in again.node for a in node.attribute)]
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(*tensors), weight, strict=True)


@pytest.mark.parametrize("text", [*HOSTILE, "model", "names", "script", "locals", "self", "größe"])
def test_names_and_strings_stay_text(round_trip, text):
    model = hostile_model(text)
    words = onnx.numpy_helper.from_array(np.array([text, ""], object))
    model.graph.node.append(helper.make_node("Constant", [], ["words"], value=words))
    model.graph.output.append(helper.make_tensor_value_info("words", onnx.TensorProto.STRING, [2]))
    printed = round_trip(model, {text: ones(2, 12)})
    assert all(line.isprintable() for line in printed.split("\n"))


@pytest.mark.parametrize("text", HOSTILE[:4])
def test_an_unknown_operator_keeps_its_name_and_attributes(tmp_path, text):
    model = parse("m (float[2] x) => (float[2] y) { y = custom.Op (x) }")
    (node,) = model.graph.node
    node.op_type = node.domain = model.opset_import[1].domain = text
    attributes = {text: text, "class": [1.5], "t": onnx.numpy_helper.from_array(X), "b": b"\xff"}
    node.attribute.append(helper.make_attribute("none", [], attr_type=onnx.AttributeProto.FLOATS))
    node.attribute.extend(helper.make_attribute(*pair) for pair in attributes.items())
    to_source(model, tmp_path / "a.py")
    (again,) = run_source(tmp_path / "a.py").graph.node
    assert (again.domain, again.op_type) == (text, text)
    assert {a.name: a for a in again.attribute} == {a.name: a for a in node.attribute}


EXPRESSIONS = st.recursive(
    st.one_of(st.integers(), st.floats(), st.text(max_size=90), st.binary()).map(syntax.literal),
    lambda inner: st.one_of(
        st.builds(ast.BinOp, inner, st.sampled_from([ast.Sub(), ast.Div(), ast.MatMult()]), inner),
        st.builds(lambda a, b: syntax.call("op.F", a, key=b), inner, inner),
        st.builds(ast.List, st.lists(inner, max_size=3)),
    ),
    max_leaves=8,
)


@settings(max_examples=150)
@given(EXPRESSIONS)
def test_what_is_printed_parses_to_the_same_tree(tree):
    text = "\n".join(syntax.lines_of(syntax.assign(["a"], tree)))
    assert ast.unparse(ast.parse(text).body[0].value) == ast.unparse(tree)


def test_a_failure_leaves_both_old_files(tmp_path, monkeypatch):
    to_source(MODELS["gru"](3, 4), tmp_path / "a.py")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}

    def fail(self, stream):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(WeightTable, "write", fail)
    with pytest.raises(Error, match="No space left"):
        to_source(MODELS["lstm"](3, 4), tmp_path / "a.py")
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_scan_with_a_batch_axis_is_refused():
    text = """m (float[1,T,2] x) => (y) {
        y = Scan <num_scan_inputs = 1, body = b (r) => (n) { n = Neg (r) }> ("", x)
    }"""
    with pytest.raises(Error, match="opset 8's Scan"):
        to_source(parse(text, opset=8))


def test_weights_that_are_not_at_hand_are_refused(tmp_path):
    onnx.save(MODELS["gru"](32, 32), tmp_path / "a.onnx", save_as_external_data=True)
    with pytest.raises(Error, match="`load`"):
        to_source(onnx.load(tmp_path / "a.onnx", load_external_data=False))
