"""Each pattern that onnxruntime gets wrong: bare, cured as an export cures it, and simplified."""

import warnings

import numpy as np
import onnx
import pytest

from onnxscript_ext import optimize, simplify
from tests.support.arrays import floats, ints
from tests.support.comparing import assert_same
from tests.support.models import operator_counts, parse
from tests.support.sessions import default_session, run
from tests.workarounds import random_fusions
from tests.workarounds.support import cured

HEAD = """(float[3,3] A, float[3,3] B, float[3,3,3] C, float[3] v, double[3,3] D, int64[3] k,
    int64[1,1] nine, int64 n, bool p)"""
FEEDS = {"A": floats(3, 3), "B": floats(3, 3, seed=1), "C": floats(3, 3, 3), "v": floats(3)}
FEEDS |= {"D": floats(3, 3).astype(float), "k": ints(2, 3, 4), "nine": np.array([[9]])}
FEEDS |= {"n": np.array(2), "p": np.array(True)}
GELU = {"half": 0.5, "three": 3, "cubic": 0.044715, "slope": np.sqrt(2 / np.pi)}
CONSTANTS = {
    **{name: np.float32(n) for name, n in GELU.items()},
    "first": ints(0),
    "border": ints(0, 0, 1, 1, 0, 0, 1, 1),
    **{name: np.float32(n) for name, n in {"one": 1, "two": 2, "four": 4, "eps": 0.01}.items()},
    "zero_i": np.array(0),
    "one_i": np.array(1),
    "minus_i": np.array(-1),
    "yes": np.array(True),
    "last": ints(-1),
    "middle": ints(1),
    "both": ints(-2, -1),
    "amounts": ints(1, 2),
    "no_rows": ints(0, 1),
    "boxed_one": np.ones((1, 1), np.float32),
    "low": np.array(-1.0),
    "filters": floats(3, 3, 3, 3),
    "channels": floats(3, 1, 1),
    "g": floats(3, seed=2),
}
LOCAL = '<domain: "local", opset_import: ["" : 21]>'
FLIP = f"{LOCAL} flip (m) => (t) {{ t = Transpose(m) }}"
TIMES = f"{LOCAL} times (m, x) => (y) {{ y = MatMul(m, x) }}"
INVERT = (
    f"{LOCAL} invert <c> (d) => (r) {{ n = Constant <value_float: float = @c> () r = Div(n, d) }}"
)
SAME = f"{LOCAL} same (x) => (y) {{ y = Identity(x) }}"


def norm(x="A", keep=(1, 1), sub="x, m", power="d, two", div="d, s", scale="z, g", bias="h, g"):
    body = f"""x = Sin({x})  m = ReduceMean <keepdims = {keep[0]}> (x, last)  d = Sub({sub})
        q = Pow({power})  var = ReduceMean <keepdims = {keep[1]}> (q, last)  e = Add(var, eps)
        s = Sqrt(e)  z = Div({div})  h = Mul({scale})  y = Add({bias})"""
    return "float[3,3]" if x == "A" else "float[3]", body


FAULTS = {
    "transposed": ("float[3]", "t = Transpose(A)  y = MatMul(t, v)"),
    "shape of a decided branch": (
        "float[3]",
        """last_h, y = Scan(v, v) <num_scan_inputs = 1, body = b (float[3] h, float x) =>
        (float[3] new, float total) { c = Cast <to = 9> (one)
        r = If(c) <then_branch = t () => (float[3] a) { a = Neg(h) },
                   else_branch = e () => (float[3] o) { o = Abs(h) }>
        size = Shape(r)  new = Reshape(r, size)  total = ReduceSum <keepdims = 0> (r) }>""",
    ),
    "transposed batch": ("float[3,3]", "t = Transpose <perm = [0,2,1]> (C)  y = MatMul(t, v)"),
    "transposed and scaled": ("float[3]", "t = Transpose(A)  u = Mul(t, two)  y = MatMul(u, v)"),
    "transposed and cast": ("float[3]", "t = Transpose(D) u = Cast <to = 1> (t) y = MatMul(u, v)"),
    "sum of transposes": (
        "float[3]",
        """t = Transpose <perm = [1,0]> (A)  s = Transpose <perm = [1,0]> (B)
        u = Add(t, s)  y = MatMul(u, v)""",
    ),
    "transposed and reduced": (
        "float[3]",
        """t = Transpose <perm = [2,1,0]> (C)  u = ReduceSum <keepdims = 0> (t, middle)
        y = MatMul(u, v)""",
    ),
    "transposed in a callee": ("float[3]", "t = local.flip(A)  y = MatMul(t, v)", FLIP),
    "transposed in a caller": ("float[3]", "t = Transpose(A)  y = local.times(t, v)", TIMES),
    "transposed, of two ranks": (
        "float[3]",
        "t = Transpose(A)  u = local.times(A, B)  w = local.times(t, v)  y = MatMul(w, u)",
        TIMES,
    ),
    "transposed in a decided branch": (
        "float[3]",
        """t = If(yes) <then_branch = a () => (float[3,3] r) { r = Transpose(A) },
            else_branch = b () => (float[3,3] s) { s = Neg(A) }>  y = MatMul(t, v)""",
    ),
    "transposed in a loop": (
        "float[3]",
        """y = Loop(n, p, v) <body = b (int64 i, bool c, float[3] h) => (bool go, float[3] new) {
            go = Identity(c)  t = Transpose(A)  new = MatMul(t, h) }>""",
    ),
    "reciprocal beside identity": ("float[3]", "i = Identity(v)  r = Div(one, v)  y = Mul(i, r)"),
    "reciprocal beside idle cast": (
        "float[3]",
        "i = Cast <to = 1> (v)  r = Div(one, v)  y = Mul(r, i)",
    ),
    "reciprocal beside shared transpose": (
        "float[3,3]",
        "t = Transpose(A)  q = Gemm(t, B)  r = Div(one, B)  m = Mul(t, r)  y = Add(m, q)",
    ),
    "reciprocal beside shifted convolution": (
        "float[1,3,1,1]",
        """x = Unsqueeze(C, first)  c = Conv(x, filters)  h = Add(c, channels)
        unread = Mul(h, channels)  r = Div(one, channels)  y = Mul(h, r)""",
    ),
    "reciprocal across calls": (
        "float[3]",
        "i = local.same(v)  r = local.invert <c = 1.0> (v)  y = Mul(i, r)",
        SAME + INVERT,
    ),
    "reciprocal of integers": ("int64[3]", "r = Div(one_i, k)  y = Mul(k, r)"),
    "reciprocal with axes": ("float[?,3]", "r = Div(boxed_one, v)  y = Mul(v, r)"),
    "relu then clip": ("double[3,3]", "r = Relu(D)  y = Clip(r, low)"),
    "reshaped shape": ("float[9]", "s = Reshape(nine, last)  y = Reshape(A, s)"),
    "expansion to nothing": (
        "float[0,1]",
        "s = Cast <to = 1> (nine)  e = Expand(s, no_rows)  y = Neg(e)",
    ),
    "range from the end": ("float[?]", "r = Range(minus_i, n, one_i)  y = Gather(v, r)"),
    "range downwards": ("float[?]", "r = Range(n, minus_i, minus_i)  y = Gather(v, r)"),
    "range to a negative": ("float[?]", "m = Neg(n) r = Range(zero_i, m, one_i) y = Gather(v, r)"),
    "norm of fourth powers": norm(power="d, four"),
    "norm with the power swapped": norm(power="two, d"),
    "norm with the sign swapped": norm(sub="m, x"),
    "norm upside down": norm(div="s, d"),
    "norm with a flat mean": norm(keep=(0, 1)),
    "norm with a flat variance": norm(keep=(1, 0)),
    "norm of a vector, scale first": norm("v", scale="g, z"),
    "norm of a vector, bias first": norm("v", bias="g, h"),
    "norm of a vector, scalar scale": norm("v", scale="z, two"),
    "gelu whose half is read again": (
        "float[3]",
        """x = Sin(v)  q = Pow(x, three)  r = Mul(q, cubic)  s = Add(x, r)  u = Mul(s, slope)
        t = Tanh(u)  gate = Add(t, one)  h = Mul(half, x)  z = Mul(h, gate)  y = Sub(z, h)""",
    ),
    "padding of an output": (
        "float[1,3,3,3] copy, float[1,3,3,3]",
        """x = Unsqueeze(C, first)  copy = Identity(x)  u = Pad(x, border)
        y = AveragePool <kernel_shape = [3, 3]> (u)""",
    ),
    "reciprocal beside an output": (
        "float[3] copy, float[3]",
        "x = Sin(v)  copy = Identity(x)  r = Div(one, v)  y = Mul(x, r)",
    ),
    "operator of a sum on two axes": (
        "float[3,3,3]",
        "c = Sin(C)  x = Add(C, c)  y = LayerNormalization <axis = 1> (x, g, g)",
    ),
    "pad between transposes": (
        "float[3,6,3]",
        """t = Transpose <perm = [2,0,1]> (C)  u = Pad(t, amounts, "", middle)
        y = Transpose(u)""",
    ),
}
SOUND = {
    "plain product": ("float[3]", "u = Tanh(A)  y = MatMul(u, v)"),
    "vector on the left": ("float[3]", "t = Transpose(A)  y = MatMul(v, t)"),
    "two matrices": ("float[3,3]", "t = Transpose(A)  y = MatMul(t, B)"),
    "after another product": ("float[3]", "t = Transpose(A)  u = MatMul(t, B)  y = MatMul(u, v)"),
    "reciprocal": ("float[3]", "s = Sin(v)  r = Div(one, v)  y = Mul(s, r)"),
    "relu then clip": ("float[3]", "r = Relu(v)  y = Clip(r, eps)"),
    "range of a size": ("float[?]", "m = Size(v)  r = Range(zero_i, m, one_i)  y = Gather(v, r)"),
    "norm": norm(),
    "norm of a vector": norm("v"),
}


def model_of(result, body, functions=""):
    used = {name: array for name, array in CONSTANTS.items() if name in body}
    return parse(f"{HEAD} => ({result} y) {{ {body} }} {functions}", **used)


@pytest.mark.parametrize("name", FAULTS)
def test_a_faulty_pattern_is_right_once_cured(name):
    model = model_of(*FAULTS[name])
    expected = run(model, FEEDS)
    try:
        assert_same(default_session(model).run(None, FEEDS), expected)
    except Exception:
        pass
    else:
        warnings.warn(f"this onnxruntime needs no workaround for: {name}", stacklevel=1)

    for cure in (cured, simplify, optimize):
        result = cure(model)
        onnx.checker.check_model(result, full_check=True)
        assert_same(default_session(result).run(None, FEEDS), expected)
        assert operator_counts(cure(result)) == operator_counts(result)


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_pattern_is_left_alone(name):
    model = model_of(*SOUND[name])
    assert operator_counts(cured(model)) == operator_counts(model)
    assert_same(default_session(model).run(None, FEEDS), run(model, FEEDS))


def test_simplify_makes_no_faulty_pattern_out_of_a_sound_one():
    hidden = "t = Transpose(A)  u = Neg(t)  w = Neg(u)  y = MatMul(w, v)"
    shape = "s = Squeeze(nine)  size = Unsqueeze(s, last)  y = Reshape(A, size)"
    for model in (model_of("float[3]", hidden), model_of("float[9]", shape)):
        report = []
        result = simplify(model, report=report)
        assert_same(default_session(result).run(None, FEEDS), run(model, FEEDS))
        assert "work-around" in [note.rule for note in report]
        assert simplify(result) == result


@pytest.mark.parametrize("opset", [9, 12, 13])
def test_old_opsets_are_cured_in_their_own_spelling(opset):
    text = """(float[3,3,3] C, float[3] v) => (float[3] y) { t = Transpose <perm = [0,2,1]> (C)
        u = MatMul(t, v)  y = ReduceLogSumExp <axes = [0], keepdims = 0> (u) }"""
    result = simplify(parse(text, opset))
    onnx.checker.check_model(result, full_check=True)
    C, v = FEEDS["C"], FEEDS["v"]
    got = default_session(result).run(None, {"C": C, "v": v})
    assert_same(got, [np.logaddexp.reduce(v @ C)])


@pytest.mark.parametrize("opset", [9, 13])
def test_an_expansion_to_nothing_in_each_spelling(opset):
    text = "(float[1,N] x) => (float[0,N] y) { e = Expand(x, sizes)  y = Neg(e) }"
    result = cured(parse(text, opset, sizes=ints(0, 1)))
    assert_same(default_session(result).run(None, {"x": floats(1, 3)}), [floats(0, 3)])


def test_a_constant_log_sum_exp_is_folded_rightly():
    text = "() => (float[2] y) { y = ReduceLogSumExp <keepdims = 0> (x, axes) }"
    model = parse(text, x=np.float32([[-np.inf, -np.inf], [-200, -2]]), axes=ints(0))
    assert_same(run(simplify(model), {}), [np.float32([-200, -2])])


def test_a_loop_output_gets_a_name():
    """The bare model is not run here, as it ends the process."""
    body = """last_h, y = Loop(n, p, v) <body = b (int64 i, bool c, float[3] h) =>
        (bool go, float[3] new, float[3] row) { go = Identity(c)  new = Sin(h)  row = Neg(new) }>"""
    model = model_of("float[?,3]", body)
    expected = run(model, FEEDS)
    model.graph.node[0].output[0] = ""
    result = simplify(model)
    assert all(name for node in result.graph.node for name in node.output)
    assert_same(default_session(result).run(None, FEEDS), expected)


def test_a_file_with_scalar_axes_is_repaired():
    model = model_of("float[3]", "y = ReduceSum <keepdims = 0> (A, minus_i)")
    assert_same(default_session(simplify(model)).run(None, FEEDS), [FEEDS["A"].sum(-1)])


def test_random_fusions():
    assert sum(map(random_fusions.check_seed, range(100))) > 100


def test_a_log_sum_exp_of_a_constant_along_unknown_axes_is_cured_once():
    text = "(int64[1] axes) => (float[2] y) { y = ReduceLogSumExp <keepdims = 0> (x, axes) }"
    model = simplify(parse(text, x=np.float32([[-np.inf, -200], [-200, -np.inf]])))
    assert [node.op_type for node in model.graph.node].count("Min") == 1
    assert default_session(model).run(None, {"axes": np.array([0])})[0].tolist() == [-200, -200]
