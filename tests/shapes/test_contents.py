"""Sizes that pass through contents, floats, sequences, optionals and the arguments of calls."""

import pytest

from onnxscript_ext.dims.algebra import substitute
from onnxscript_ext.dims.parse import parse_dim
from onnxscript_ext.runtime.sessions import Session
from onnxscript_ext.shapes import infer_shapes
from tests.shapes.oracle import make_feeds, shapes
from tests.shapes.support import PRELUDE, branch
from tests.support.models import parse

SIZES = [{"T": t, "P": p} for t in range(1, 14) for p in (1, 4)]
FUNCTION = '<domain: "local", opset_import: ["" : 21, "local" : 1]> '
FILL = " y = ConstantOfShape (n)"
FLOATS = "s = Shape (x) f = Cast <to = 1> (s) k = Constant <value_float = 3.0> () "
MAP = "m = SequenceMap <body = b (float[] e) => (float[] r) { r = Concat <axis = 0> (e, row) }> (q)"
UNWRAP = branch("k = OptionalHasElement (o)", "u = OptionalGetElement (o)", "v = Identity (p)")
RESIZE = 'b = Resize (a, "", s)'


def assert_infers(model, expected):
    assert shapes(infer_shapes(model))["y"] == expected
    session = Session(model, threads=1, optimize=False)
    for sizes in SIZES:
        (y,) = session.run(make_feeds(model, sizes))
        assert list(y.shape) == [substitute(parse_dim(str(dim)), sizes) for dim in expected]


def model_of(nodes, functions=""):
    head = "g (float[T,2] x, float[P,2] p) => (float[] y)"
    return parse(f"{head} {{ {PRELUDE} {nodes} }} {functions}")


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("s = Shape (x) n = ScatterElements (s, one, ps)" + FILL, ["T", "P"]),
        ("s = Shape (x) k = Unsqueeze (zero, zero) n = ScatterND (s, k, ps)" + FILL, ["P", 2]),
        ("s = Shape (x) n = GatherElements (s, zero)" + FILL, ["T"]),
        ("k = Concat <axis = 0> (one, zero) n = Pad (ts, k, three)" + FILL, [3, "T"]),
        (
            "s = Concat <axis = 0> (ts, ps) k = Greater (s, two) n = Where (k, two, s)" + FILL,
            ["Min(T, 2)", "Min(P, 2)"],
        ),
        (FLOATS + "g = Gather (f, zero) h = Mul (g, k) n = Cast <to = 7> (h)" + FILL, ["3*T"]),
        (FLOATS + "g = Slice (f, zero, one) h = Div (g, k) n = Cast <to = 7> (h)" + FILL, ["T//3"]),
        (FLOATS + "g = Div (f, k) h = Ceil (g) n = Cast <to = 7> (h)" + FILL, ["(T + 2)//3", 1]),
        (f"q = SequenceConstruct (x, p) {MAP} y = SequenceAt (m, unit)", ["P + 1", 2]),
        (
            f"q = SplitToSequence (x, three) {MAP} y = ConcatFromSequence <axis = 0> (m)",
            ["(T + 2)//3 + T", 2],
        ),
        ("o = Optional (x) " + UNWRAP, ["T", 2]),
        ("o = Optional <type = float[1,2]> () " + UNWRAP, ["P", 2]),
    ],
)
def test_exact(nodes, expected):
    assert_infers(model_of(nodes), expected)


@pytest.mark.parametrize(
    "nodes",
    [
        's = Shape (x) n = ScatterElements <reduction = "add"> (s, zero, ps)',
        FLOATS + "g = Div (f, k) h = Mul (g, k) n = Cast <to = 7> (h)",  # It rounds twice.
    ],
)
def test_near_misses_stay_unknown(nodes):
    assert shapes(infer_shapes(model_of(nodes + FILL)))["y"][0] == "unk_0"


@pytest.mark.parametrize(
    ("nodes", "function", "expected"),
    [
        (
            "y = local.F (x, zero, two)",
            "F (a, s, e, axes) => (b) { b = Slice (a, s, e, axes) }",
            ["Min(T, 2)", 2],
        ),
        (
            """k = Constant <value_floats = [2.0, 1.0]> ()
            j = Constant <value_floats = [4.0, 2.0]> ()
            a = local.F (x, k) b = local.F (x, j) c = Concat <axis = 1> (a, a)
            y = Concat <axis = 0> (b, c)""",
            f"F (a, s) => (b) {{ {RESIZE} }}",
            ["6*T", 4],
        ),
        (
            "y = local.F <k = [2.0, 3.0]> (x)",
            f"F <k> (a) => (b) {{ s = Constant <value_floats: floats = @k> () {RESIZE} }}",
            ["2*T", 6],
        ),
    ],
)
def test_what_a_call_passes(nodes, function, expected):
    assert_infers(model_of(nodes, FUNCTION + function), expected)


def test_a_roll_by_a_remainder_of_the_size():
    nodes = """k = Mod (back, ts) a = Slice (x, k, ts) b = Slice (x, zero, k)
        y = Concat <axis = 0> (a, b)"""
    assert_infers(model_of(nodes), ["T", 2])


@pytest.mark.parametrize(
    ("opset", "node", "expected"),
    [
        (4, "y = Reshape <shape = [0, -1]> (x)", ["T", 8]),
        (3, "y = Concat (x, x)", ["T", 4, 4]),
        (7, "y = Upsample <scales = [2.0, 1.0, 1.5]> (x)", ["2*T", 2, 6]),
        (1, "y, h = RNN <hidden_size = 5> (x, w, r)", ["T", 1, 2, 5]),
    ],
)
def test_forms_of_old_opsets(opset, node, expected):
    head = "g (float[T,2,4] x, float[1,5,4] w, float[1,5,5] r) => (float[] y)"
    assert shapes(infer_shapes(parse(f"{head} {{ {node} }}", opset)))["y"] == expected
