"""Layouts and operators that random networks do not have, and all that is refused."""

from fractions import Fraction

import numpy as np
import onnx
import pytest
from onnxscript import FLOAT

from onnxscript_ext import ConversionError, ShapeError, script, stream
from tests.support.arrays import floats
from tests.support.models import operators, parse
from tests.transforms.loops import test_keras_loops as keras
from tests.transforms.streaming.support import assert_streams, by_runner

WEIGHTS = {
    "w": floats(4, 4, 3) / 3,
    "w2": floats(3, 1, 2, 3),
    "m": floats(4, 4) / 2,
    "gates": floats(2, 12, 4) / 2,
    "gate": floats(1, 12, 4) / 2,
    "unit": floats(2, 4, 1),
    "units": floats(2, 4, 4) / 2,
    "hann": np.hanning(8).astype(np.float32),
    "lower": np.tril(np.ones((1, 64, 64), np.float32)),
    "rows": floats(64, 4),
    "zero": np.float32(0),
    "hidden": np.float32(-np.inf),
    "twice": np.array([1, 1, 2], np.float32),
    **{f"i{n}".replace("-", "m"): np.array([n]) for n in (-2, -1, 0, 1, 2, 3, 8)},
    **{f"s{n}": np.array(n) for n in (0, 1, 2, 3, 8)},
}
HEAD = """t = Transpose <perm = [0, 2, 1]> (x)  n = Shape <start = 2> (x)  count = Squeeze(n)
    square = Concat <axis = 0> (n, n)  ones = ConstantOfShape <value = float[1] {1}> (square)
    scores = MatMul(t, x)  positions = Range(s0, count, s1)"""
ATTEND = "p = Softmax(masked)  y = MatMul(p, t)"


def model_of(body, rank=3, opset=21, **constants):
    text = f"(float[B,4,T] x) => (float[{','.join('?' * rank)}] y) {{ {HEAD} {body} }}"
    return parse(text, opset, **WEIGHTS, **{k: np.array(v) for k, v in constants.items()})


def attention_with(attributes, keys="t", **constants):
    heads = "q_num_heads = 2, kv_num_heads = 2"
    body = f"y = Attention <{attributes}, {heads}> (t, {keys}, {keys})"
    return model_of(body, opset=25, **constants)


STREAMED = {
    "same padding": (model_of('y = Conv <auto_pad = "SAME_LOWER"> (x, w)'), 1),
    "pad before a transpose": (
        model_of(
            "p = Pad(t, pads)  q = Transpose <perm = [0, 2, 1]> (p)  y = Conv(q, w)",
            pads=[0, 2, 0, 0, 0, 0],
        ),
        0,
    ),
    "mirrored causal convolution": (
        model_of('p = Pad <mode = "reflect"> (x, pads)  y = Conv(p, w)', pads=[0, 0, 2, 0, 0, 0]),
        2,
    ),
    "two spatial axes": (
        model_of(
            "u = Unsqueeze(t, i1)  y = Conv <pads = [1, 1, 0, 1], strides = [1, 2]> (u, w2)", 4
        ),
        0,
    ),
    "centred STFT": (
        model_of(
            """r = ReduceSum <keepdims = 0> (x, i1)  p = Pad <mode = "reflect"> (r, pads)
            u = Reshape(p, column)  y = STFT(u, s3, hann, s8)""",
            4,
            column=[0, -1, 1],
            pads=[0, 4, 0, 4],
        ),
        1,
    ),
    "cubic resize": (
        model_of(
            """u = Unsqueeze(x, i1)
            y = Resize <mode = "cubic", axes = [0, 2, 3]> (u, "", twice)""",
            4,
        ),
        3,
    ),
    "resize to sizes": (
        model_of(
            """k = Mul(n, i2)  b = Shape <end = 2> (x)  sizes = Concat <axis = 0> (b, k)
            y = Resize <mode = "linear"> (x, "", "", sizes)"""
        ),
        1,
    ),
    "frames joined in pairs": (
        model_of(
            """c = Conv <pads = [1, 1]> (x, w)  h = Div(n, i2)  e = Mul(h, i2)
            s = Slice(c, i0, e, i2)  u = Transpose <perm = [0, 2, 1]> (s)  y = Reshape(u, shape)""",
            shape=[0, -1, 8],
        ),
        1,
    ),
    "both ways across frequencies": (
        model_of(
            """c = Conv <pads = [1, 1]> (x, w)  u = Transpose <perm = [1, 0, 2]> (c)
            f = Reshape(u, flat)  b = Shape <start = 1, end = 2> (f)
            shape = Concat <axis = 0> (i2, b, four)  h = ConstantOfShape(shape)
            r = RNN <hidden_size = 4, direction = "bidirectional"> (f, unit, units, "", "", h)
            s = ReduceSum <keepdims = 0> (r, axes)  whole = Shape(u)  y = Reshape(s, whole)""",
            flat=[4, -1, 1],
            four=[4],
            axes=[1, 3],
        ),
        1,
    ),
    "pre-emphasis": (
        model_of(
            """a = Slice(x, i0, i1, i2)  b = Slice(x, i1, n, i2)  c = Slice(x, i0, im1, i2)
            d = Sub(b, c)  y = Concat <axis = 2> (a, d)"""
        ),
        0,
    ),
    "zeros like the first frame": (
        model_of(
            """a = Slice(x, i0, i1, i2)  s = Shape(a)  z = ConstantOfShape(s)
            c = Slice(x, i0, im1, i2)  y = Concat <axis = 2> (z, c)"""
        ),
        0,
    ),
    "a row repeated for each frame": (
        model_of(
            """a = Slice(m, i0, i1, i0)  k = Concat <axis = 0> (n, i1)  r = Tile(a, k)
            y = Mul(t, r)"""
        ),
        0,
    ),
    "a filter spelt with slices": (
        model_of(
            """p = Pad(x, pads)  e = Add(n, i2)  a = Slice(p, i2, e, i2)  b = Slice(p, i0, im2, i2)
            y = Sub(a, b)""",
            pads=[0, 0, 2, 0, 0, 0],
        ),
        0,
    ),
    "embedded positions": (model_of("e = Gather(rows, positions)  y = Add(t, e)"), 0),
    "stored mask": (
        model_of(
            f"""a = Slice(lower, i0, n, i1)  b = Slice(a, i0, n, i2)  off = Equal(b, zero)
            masked = Where(off, hidden, scores)  {ATTEND}"""
        ),
        0,
    ),
    "band by triangles": (
        model_of(
            f"""a = Trilu <upper = 0> (ones, s1)  b = Trilu(a, back)  bias = Log(b)
            masked = Add(scores, bias)  {ATTEND}""",
            back=-3,
        ),
        1,
    ),
    "local attention with a bias": (
        model_of(
            f"""column = Unsqueeze(positions, i1)  d = Sub(column, positions)  far = Abs(d)
            off = Greater(far, s2)  bias = Cast <to = 1> (far)  biased = Sub(scores, bias)
            masked = Where(off, hidden, biased)  {ATTEND}"""
        ),
        2,
    ),
    "linear attention by Einsum": (
        model_of(
            """s = Einsum <equation = "bci,bcj->bij"> (x, x)  p = Trilu <upper = 0> (s)
            y = Einsum <equation = "bij,bcj->bci"> (p, x)"""
        ),
        0,
    ),
    "the Attention operator": (
        model_of(
            """c = Conv <pads = [1, 1]> (x, w)  k = Transpose <perm = [0, 2, 1]> (c)
            y = Attention <is_causal = 1, q_num_heads = 2, kv_num_heads = 2> (t, k, k)""",
            opset=23,
        ),
        1,
    ),
}
HAS_WINDOWS = "left_window_size" in onnx.defs.get_schema("Attention").attributes
if HAS_WINDOWS:
    STREAMED |= {
        "causal Attention in a window": (attention_with("is_causal = 1, left_window_size = 2"), 0),
        "Attention in a window": (attention_with("left_window_size = 3, right_window_size = 2"), 2),
    }


@pytest.mark.parametrize("name", STREAMED)
def test_it_streams_with_this_delay(name):
    model, delay = STREAMED[name]
    result = stream(model)
    assert result.outputs["y"].delay == delay
    assert_streams(model, result, {"x": floats(2, 4, 23)}, 23, B=2)


REFUSED = {
    "y = ReduceMean(x, i2)": "ReduceMean `y` cannot stream: .* whole future",
    "y = Softmax(x)": "Softmax `y` .* whole future",
    "y = GlobalAveragePool(x)": "whole future",
    "y = MatMul(x, t)": "MatMul `y` .* whole future",
    "y = CumSum <reverse = 1> (x, s2)": "backwards",
    "y = Slice(x, im1, low, i2, im1)": "reverses time",
    "y = Slice(x, im2, high, i2)": "counts from the end",
    "y = Slice(x, i0, i8, i2)": "only the first frames|does not grow",
    "h = Div(n, i2)  y = Slice(x, i0, h, i2)": "share of the sequence",
    "y = Gather <axis = 2> (x, im1)": "picks frames",
    "k = Concat <axis = 0> (i1, i1, i2)  y = Tile(x, k)": "repeats the whole",
    "k = Neg(positions)  y = Gather <axis = 2> (x, k)": "picks frames",
    "k = Div(positions, s2)  y = Gather <axis = 2> (x, k)": "picks frames",
    "y = Concat <axis = 2> (x, x)": "behind the end",
    "f = Cast <to = 1> (n)  y = Div(x, f)": "Div `y` .* length of the whole",
    "y = Reshape(x, swapped)": "mixes the time axis",
    'y = Conv <auto_pad = "SAME_UPPER", strides = [2]> (x, w)': "until the sequence ends",
    'y = Resize <coordinate_transformation_mode = "align_corners"> (x, "", twice)': "align_corners",
    "r = RandomNormalLike(x)  y = Add(x, r)": "RandomNormalLike `r` .* no rule",
    "masked = Identity(scores)  " + ATTEND: "Softmax `p` .* all later ones",
    "a = Trilu(ones)  b = Log(a)  masked = Add(scores, b)  " + ATTEND: "all later ones",
    "a = Trilu <upper = 0> (ones)  masked = Mul(scores, a)  " + ATTEND: "all later ones",
    """u = Transpose <perm = [2, 0, 1]> (x)
    g = GRU <hidden_size = 4, direction = "bidirectional"> (u, gates, gates)
    y = ReduceSum <keepdims = 0> (g, i1)""": "GRU `g` .* backwards",
    """u = Transpose <perm = [2, 0, 1]> (x)
    g, y = GRU <hidden_size = 4> (u, gate, gate)""": "last state is used",
}


@pytest.mark.parametrize(("body", "reason"), REFUSED.items(), ids=range(len(REFUSED)))
def test_it_is_refused_by_name(body, reason):
    with pytest.raises(ConversionError, match=reason):
        stream(model_of(body, low=[-(2**62)], high=[2**62], swapped=[0, -1, 4]))


@pytest.mark.skipif(not HAS_WINDOWS, reason="the installed onnx's Attention has no windows")
def test_a_window_over_fixed_keys_is_refused():
    with pytest.raises(ConversionError, match="Attention `y` cannot stream"):
        stream(attention_with("right_window_size = 0", "memory", memory=floats(1, 5, 4)))


def test_an_assumption_settles_the_padding():
    model = model_of('y = Conv <auto_pad = "SAME_UPPER", strides = [2]> (x, w)')
    assert_streams(model, stream(model, assume=["T % 2 == 0"]), {"x": floats(1, 4, 14)}, 14, B=1)


def test_only_unbounded_attention_has_a_cache_that_grows():
    for name, frames in ("stored mask", 0), ("band by triangles", 4):
        state = stream(STREAMED[name][0]).initial_state(B=1)
        assert {a.shape for a in state.values() if a.ndim == 3} >= {(1, frames, 4), (1, 4, frames)}


def test_a_stream_fails_past_the_end_of_its_table():
    result = stream(model_of("e = Slice(rows, i0, n, i0)  y = Add(t, e)"))
    assert by_runner(result, {"x": floats(1, 4, 64)}, [9])["y"].shape == (1, 64, 4)
    with pytest.raises(Exception, match="out of data bounds"):
        by_runner(result, {"x": floats(1, 4, 65)}, [9])


def test_inputs_and_outputs_at_several_rates():
    text = """(float[B,4,"2*T"] fast, int64[B,T] tokens, float[B,4,1] voice)
        => (float[B,4,?] slow, float[B,4,?] mixed) {
        e = Gather(rows, tokens)  u = Transpose <perm = [0, 2, 1]> (e)  v = Mul(u, voice)
        up = Resize(v, "", twice)  mixed = Add(up, fast)
        slow = Conv <strides = [4], pads = [1, 1]> (mixed, w) }"""
    model = parse(text, **WEIGHTS)
    result = stream(model)
    assert [signal.rate for signal in result.outputs.values()] == [Fraction(1, 2), 2]
    feeds = {"fast": floats(2, 4, 22), "tokens": np.arange(22).reshape(2, 11)}
    assert_streams(model, result, feeds | {"voice": floats(2, 4, 1)}, 11, B=2)


@pytest.mark.parametrize("masked", [False, True])
def test_a_keras_loop(masked):
    model = keras.keras("LSTM", keras.layer("Y", "X", "LSTM", masked))
    result = stream(model)
    assert "Loop" not in operators(result.model)
    assert_streams(model, result, {"x": floats(2, 9, 4)}, 9, B=2)


def unrolled(steps):
    lines = [
        f"""x{k} = Gather(x, at{k})  m{k} = MatMul(h{k}, m)  a{k} = Add(m{k}, x{k})
        h{k + 1} = Tanh(a{k})  y{k} = Unsqueeze(h{k + 1}, i0)"""
        for k in range(steps)
    ]
    rows = ", ".join(f"y{k}" for k in range(steps))
    text = f"""(float[{steps},B,4] x, float[B,4] h0) => (float[{steps},B,4] y) {{
        {" ".join(lines)}  y = Concat <axis = 0> ({rows}) }}"""
    return parse(text, **WEIGHTS, **{f"at{k}": np.array(k) for k in range(steps)})


def test_an_unrolled_export_streams_at_any_length():
    feeds = {"x": floats(13, 2, 4), "h0": floats(2, 4)}
    assert_streams(unrolled(13), stream(unrolled(6)), feeds, 13, B=2)


def direct_form(x):
    y = np.zeros_like(x)
    for n in range(2, len(x)):
        y[n] = 0.2 * x[n] + 0.3 * x[n - 1] + 0.5 * y[n - 1] - 0.1 * y[n - 2]
    return y


def smoothed_rows(x):
    rows = x[:, None] * np.float32([1, -2])
    y = np.empty_like(rows)
    y[0] = rows[0]
    for n in range(1, len(x)):
        y[n] = 0.9 * y[n - 1] + 0.1 * rows[n]
    return y


@pytest.mark.parametrize(
    "function",
    [
        direct_form,
        smoothed_rows,
        lambda x: x - x[0],
        lambda x: np.cumsum(np.insert(x, 0, 0)),
        lambda x: np.lib.stride_tricks.sliding_window_view(x, 4)[::2].max(1),
        lambda x: np.append(x[0], x[1:] - 0.97 * x[:-1]),
        lambda x: np.diff(x, prepend=x[0]),
        lambda x: np.convolve(x, [1, 2, 3, 4], "same"),
        lambda x: np.correlate(x, [1, 2, 3], "valid"),
    ],
)
def test_filters_as_numpy_spells_them(function):
    run, x = stream(script(function).specialize(FLOAT["T"])).start(), floats(11)
    parts = [run.push(x=x[:1]), run.push(x=x[1:6]), run.push(x=x[6:]), run.flush()]
    joined = np.concatenate([frames for part in parts for frames in part.values()])
    np.testing.assert_allclose(joined, function(x), atol=1e-5)


def test_a_fill_of_no_elements_is_an_error():
    with pytest.raises(ShapeError, match="`value` has 0 elements"):
        stream(model_of("z = ConstantOfShape <value = float[0] {}> (n)  y = Add(x, z)"))


def test_empty_lists_of_attributes_stand_for_the_defaults():
    model = model_of("y = Conv <strides: ints = [], pads: ints = []> (x, w)")
    assert stream(model).outputs["y"] == stream(model_of("y = Conv(x, w)")).outputs["y"]


def test_an_input_with_no_dtype_is_refused():
    model = parse("(float[T] x) => (float[T] y) { y = Identity(x) }")
    model.graph.input[0].type.tensor_type.ClearField("elem_type")
    with pytest.raises(ConversionError, match="`x` cannot stream: it has no dtype"):
        stream(model)


def test_a_huge_stride_is_refused():
    with pytest.raises(ConversionError, match="multiple of 2,147,483,648 frames"):
        stream(model_of("y = Conv <strides = [2147483648]> (x, w)"))
