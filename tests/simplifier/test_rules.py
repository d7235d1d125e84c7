"""The local rewrites: where each applies, and the near misses where it must not."""

import numpy as np
import pytest

from tests.simplifier.support import simplified
from tests.support.arrays import floats, ints
from tests.support.models import operator_counts, parse

CONSTANTS = {
    **{f"i{n}": ints(n) for n in range(7)},
    **{f"s{n}": np.array(n) for n in range(4)},
    "rest": ints(-1),
    "low": ints(-99),
    "end": ints(2**63 - 1),
    "parts": ints(1, 2),
    "no_pads": ints(0, 0, 0, 0, 0, 0),
    "zero": np.float32(0),
    "one": np.float32(1),
    "tiny": np.float32(1e-12),
    "minus": np.float32(-1),
    "ones": np.ones((1, 1, 1, 1), np.float32),
    "yes": np.array(True),
}
FEEDS = [{"x": floats(b, 4, 6) * 3, "z": floats(b, 24)} for b in (3, 1, 0)]


def model_of(text, rank=3, opset=21):
    head = f"(float[B,4,6] x, float[B,24] z) => (float[{','.join('?' * rank)}] y)"
    return parse(f"{head} {{ {text} }}", opset, **CONSTANTS)


@pytest.mark.parametrize(
    "text",
    [
        "a = Cast <to = 1> (x)",
        "a = CastLike (x, z)",
        "b = Cast <to = 11> (x) a = Cast <to = 1> (b)",
        "s = Shape (x) a = Reshape <allowzero = 1> (x, s)",
        "s = Shape (x) a = Expand (x, s)",
        "b = Transpose <perm = [1, 2, 0]> (x) a = Transpose <perm = [2, 0, 1]> (b)",
        "b = Transpose (x) a = Transpose (b)",
        "a = Slice (x, i0, end)",
        "s = Shape <end = 1> (z) a = Slice (x, i0, s)",
        "a = Slice (x, i0, i5, i1)",
        "a = Pad (x, no_pads)",
        "a = Concat <axis = 1> (x)",
        "e = Slice (x, i0, i0, i1) a = Concat <axis = 1> (e, x)",
        "b = Mul (one, x) a = Sub (b, zero)",
        "s = Shape (x) c = ConstantOfShape (s) a = Add (c, x)",
        "a = Where (yes, x, zero)",
        "a, mask = Dropout (x)",
        "b = Neg (x) a = Neg (b)",
        "b = Unsqueeze (x, i1) a = Squeeze (b, i1)",
        "b, c = Split <axis = 1, num_outputs = 2> (x) a = Concat <axis = -2> (b, c)",
        "b = Unsqueeze (x, i1) c = Transpose <perm = [0, 2, 1, 3]> (b) a = Squeeze (c, i2)",
        "q = SequenceConstruct (z, x) a = SequenceAt (q, s1)",
    ],
)
def test_work_that_changes_nothing(text):
    simplified(model_of(text + " y = Tanh (a)"), *FEEDS, left="Tanh", assume=["B == B"])


@pytest.mark.parametrize(
    ("text", "rank"),
    [
        ("y = Add (x, tiny)", 3),
        ("y = Sub (zero, x)", 3),
        ("y = Mul (x, zero)", 3),
        ("y = Mul (x, ones)", 4),
        ("y = Slice (x, rest, low, i1, rest)", 3),
        ("y = Slice (x, i0, i5)", 3),
        ("b = Cast <to = 10> (x) y = Cast <to = 1> (b)", 3),
        ("b = Cast <to = 6> (x) y = Cast <to = 1> (b)", 3),
        ("b = Slice (x, i1, i5) y = Slice (b, i0, rest)", 3),
        ("a, b = Split <axis = 1, num_outputs = 2> (x) y = Concat <axis = 1> (b, a)", 3),
        ("a, b = Split <axis = 1, num_outputs = 2> (x) y = Concat <axis = 2> (a, b)", 3),
        ("b = Unsqueeze (x, i1) y = Transpose <perm = [0, 3, 1, 2]> (b)", 4),
        ("b = Concat <axis = 1> (x, x) y = Concat <axis = 2> (b, b)", 3),
        ("b = Clip (x, zero, one) y = Clip (b, minus, minus)", 3),
        ('b = Clip (x, "", minus) y = Relu (b)', 3),
    ],
)
def test_near_misses(text, rank):
    model = model_of(text, rank)
    assert operator_counts(simplified(model, *FEEDS)) == operator_counts(model)


@pytest.mark.parametrize(
    ("text", "rank", "left"),
    [
        (
            "b = Transpose <perm = [1, 0, 2]> (x) y = Transpose <perm = [0, 2, 1]> (b)",
            3,
            "Transpose",
        ),
        ("b = Slice (x, i1, end, i1) y = Slice (b, i1, i3, rest)", 3, "Slice"),
        ("b = Unsqueeze (x, i1) y = Unsqueeze (b, i0)", 5, "Unsqueeze"),
        ("b = Unsqueeze (x, i1) y = Flatten (b)", 2, "Reshape"),
        ("b = Concat <axis = 1> (x, x) y = Concat <axis = -2> (x, b)", 3, "Concat"),
        ("b = Relu (x) y = Relu (b)", 3, "Relu"),
        ("b = Relu (x) y = Clip (b, minus, one)", 3, "Clip"),
        ("a = Add (x, one) b = Add (one, x) y = Mul (a, b)", 3, "Add Mul"),
        ("a = Exp (one) b = Range (zero, a, one) c = ReduceSum (b) y = Mul (x, c)", 3, "Mul"),
    ],
)
def test_chains(text, rank, left):
    simplified(model_of(text, rank), *FEEDS, left=left)


BATCH = "s = Shape (x) g = Gather (s, s0) b = Unsqueeze (g, i0) "


@pytest.mark.parametrize(
    ("text", "rank"),
    [
        (
            "s = Shape (x) b, r = Split (s, parts) "
            "t = Concat <axis = 0> (rest, r) y = Reshape (z, t)",
            3,
        ),
        (BATCH + "t = Concat <axis = 0> (b, i6, i4) y = Reshape (z, t)", 3),
        (BATCH + "t = Concat <axis = 0> (b, i6, i4) y = Reshape <allowzero = 1> (z, t)", 3),
        (BATCH + "t = Concat <axis = 0> (b, rest, i4) y = Reshape <allowzero = 1> (z, t)", 3),
        (BATCH + "m = Mul (b, i4) t = Concat <axis = 0> (m, i6) y = Reshape (x, t)", 2),
        (BATCH + "t = Concat <axis = 0> (i4, b, i6) y = Reshape <allowzero = 1> (z, t)", 3),
    ],
)
def test_a_reshape_loses_its_shape_chain(text, rank):
    simplified(model_of(text, rank), *FEEDS, left="Reshape", assume=["B == B"])


@pytest.mark.parametrize("target", ["b, m", "b, rest"])
def test_no_minus_one_beside_a_size_that_may_be_zero(target):
    text = f"""(float[B,T,6] x) => (float[?,?] y) {{ {BATCH} n = Gather (s, i1) m = Mul (n, i6)
        t = Concat <axis = 0> ({target}) y = Reshape <allowzero = 1> (x, t) }}"""
    model = parse(text, **CONSTANTS)
    simplified(model, {"x": floats(0, 2, 6)}, {"x": floats(3, 2, 6)})
    simplified(model, {"x": floats(3, 0, 6)}, assume=["B >= 1"], left="Reshape")


def test_given_inputs_decide_more():
    model = model_of(BATCH + "f = Cast <to = 1> (b) y = Mul (x, f)")
    result = simplified(model, FEEDS[0], inputs={"x": [3, 4, 6]}, left="Mul")
    assert [dim.dim_value for dim in result.graph.output[0].type.tensor_type.shape.dim] == [3, 4, 6]


@pytest.mark.parametrize("op", ["Div", "Mod"])
@pytest.mark.parametrize(("a", "b"), [(1, 0), (-(2**63), -1)])
def test_a_division_that_would_end_the_process_is_left(op, a, b):
    text = f"() => (int64[100] y) {{ y = {op} (a, b) }}"
    simplified(parse(text, a=np.full(100, a), b=np.array(b)), left=op)


def test_a_node_that_fails_on_its_constants_is_left():
    text = "() => (float[100] y) { y = Gather (w, i) }"
    simplified(parse(text, w=floats(2), i=np.arange(100)), left="Gather")


def test_old_opsets_keep_their_attributes():
    text = """a = Unsqueeze <axes = [1]> (x) b = Unsqueeze <axes = [0]> (a)
        c = Slice <starts = [0], ends = [9], axes = [3]> (b) y = Relu (c)"""
    simplified(model_of(text, 5, opset=9), *FEEDS, left="Unsqueeze Relu")


NORM = {"g": floats(6, seed=1), "b": floats(6, seed=2), "m": floats(6), "v": floats(6) ** 2 + 0.1}
IMAGE = {"x": floats(2, 4, 5, 5)}


def convolution(text, **weights):
    defaults = {"W": floats(6, 4, 3, 3), "B": floats(6, seed=3), "k": floats(6, 1, 1), **NORM}
    head = "(float[N,4,5,5] x) => (float[?,?,?,?] y)"
    return parse(f"{head} {{ {text} }}", **defaults | weights)


@pytest.mark.parametrize("bias", ["", ", B"])
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        ("Conv", (6, 4, 3, 3)),
        ("Conv <group = 2, strides = [2, 2]>", (6, 2, 3, 3)),
        ("ConvTranspose", (4, 6, 2, 2)),
        ("ConvTranspose <group = 2>", (4, 3, 2, 2)),
    ],
)
def test_scales_and_shifts_go_into_a_convolution(layer, shape, bias):
    text = f"""c = {layer} (x, W{bias}) n = BatchNormalization <epsilon = 0.1> (c, g, b, m, v)
        s = Mul (k, n) t = Add (s, k) u = Div (t, k) y = Sub (u, k)"""
    simplified(convolution(text, W=floats(*shape)), IMAGE, left=layer.split()[0])


@pytest.mark.parametrize(
    ("text", "weights"),
    [
        ("c = Conv (x, W) y = Mul (c, k)", {"k": floats(3)}),
        ("c = Conv (x, W) y = Mul (c, k)", {"k": np.float32(np.inf)}),
        ("c = Conv (x, W) y = Div (k, c)", {}),
        ("c = Conv (x, W) d = Mul (c, k) y = Add (c, d)", {}),
        ("c = Conv (x, W) d = Mul (c, k) n = Neg (x) e = Conv (n, W) y = Max (d, e)", {}),
        ("c = Conv (x, W) y, p, q = BatchNormalization <training_mode = 1> (c, g, b, m, v)", {}),
        ('p = Pad <mode = "edge"> (x, k) y = Conv (p, W)', {"k": ints(0, 0, 1, 1, 0, 0, 1, 1)}),
        ("p = Pad (x, k) y = Conv (p, W)", {"k": ints(1, 0, 0, 0, 0, 0, 0, 0)}),
    ],
)
def test_what_cannot_go_into_a_convolution(text, weights):
    model = convolution(text, **weights)
    assert operator_counts(simplified(model, IMAGE)) == operator_counts(model)


def test_zero_padding_goes_into_a_convolution():
    text = "p = Pad (x, k) y = Conv <pads = [1, 0, 0, 0]> (p, W)"
    simplified(convolution(text, k=ints(0, 0, 1, 2, 0, 0, 3, 0)), IMAGE, left="Conv")


@pytest.mark.parametrize("transposed", [0, 1])
def test_batch_normalization_goes_into_gemm(transposed):
    text = f"""(float[N,6] x) => (float[N,6] y) {{
        c = Gemm <alpha = 2.0, beta = 3.0, transB = {transposed}> (x, W, B)
        y = BatchNormalization (c, g, b, m, v) }}"""
    model = parse(text, W=floats(6, 6), B=floats(6, seed=3), **NORM)
    simplified(model, {"x": floats(2, 6)}, left="Gemm")


@pytest.mark.parametrize(
    ("dtype", "x", "c", "left"),
    [
        ("float", (2, 3), (4,), "Gemm"),
        ("float", (2, 0), (4,), "Gemm"),
        ("float", (0, 3), (4,), "Identity"),
        ("double", (2, 3), (2, 1), "Gemm"),
        ("float", (1, 3), (2, 4), "MatMul Add"),
        ("float", (5, 2, 3), (4,), "MatMul Add"),
        ("int64", (2, 3), (4,), "MatMul Add"),
    ],
)
def test_matmul_and_add(dtype, x, c, left):
    output = ",".join("?" * len(x))
    head = (
        f"({dtype}{list(x)} x, {dtype}[{x[-1]},4] w, {dtype}{list(c)} c) => ({dtype}[{output}] y)"
    )
    shapes = {"x": x, "w": (x[-1], 4), "c": c}
    kind = np.float32 if dtype == "float" else dtype
    feeds = {name: (floats(*shape) * 3).astype(kind) for name, shape in shapes.items()}
    simplified(parse(head + "{ p = MatMul (x, w) y = Add (c, p) }"), feeds, left=left)


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("h = Mul (k, x)", "Conv"),
        ("h = Div (x, k)", "Conv"),
        ("h = Div (k, x)", "Div Conv"),
        ("h = Add (x, k)", "Add Conv"),
        ("h = Mul (x, row)", "Mul Conv"),
        ("h = Mul (gray, k)", "Mul Conv"),
    ],
)
def test_a_scale_before_a_convolution(text, left):
    model = parse(
        f"""(float[B,4,5] x, float[B,1,5] gray) => (float[B,6,5] y) {{
            {text} y = Conv <group = 2, pads = [1, 1]> (h, W, b) }}""",
        k=floats(4, 1),
        row=floats(5),
        W=floats(6, 2, 3),
        b=floats(6),
    )
    simplified(model, {"x": floats(2, 4, 5), "gray": floats(2, 1, 5)}, left=left)
