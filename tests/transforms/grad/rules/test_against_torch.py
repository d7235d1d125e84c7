"""The rules against PyTorch's autograd, in float64 wherever onnxruntime has the kernels."""

import math

import numpy as np
import pytest
from onnxscript import DOUBLE, FLOAT
from onnxscript import opset23 as op

from onnxscript_ext import ConversionError, grad, script
from tests.support.sessions import runner

torch = pytest.importorskip("torch")
special = pytest.importorskip("scipy.special")
F = torch.nn.functional


def exported(function, arrays):
    """The function in a default session. Each size is a symbol, which equal sizes share."""
    types = [
        (DOUBLE if x.dtype == np.float64 else FLOAT)[
            tuple(f"n{n}" if n > 4 else n for n in x.shape)
        ]
        for x in arrays
    ]
    return runner(script(function, default_opset=op).specialize(types).to_model_proto())


def check(ours, theirs, arrays, *, order=1):
    """Compare the gradient of a weighted sum, or with order 2 that of a sum of the gradient."""
    tensors = [torch.tensor(x, requires_grad=True) for x in arrays]
    result = theirs(*tensors)
    weights = np.random.default_rng(1).uniform(0.5, 2, result.shape).astype(arrays[0].dtype)
    wanted = torch.autograd.grad(result, tensors, torch.tensor(weights), create_graph=True)
    gradient = grad(lambda xs: np.sum(ours(*xs) * weights))
    derived = gradient
    if order == 2:
        wanted = torch.autograd.grad(sum((g + g * g).sum() for g in wanted), tensors)
        derived = grad(lambda xs: sum(np.sum(g + g * g) for g in gradient(xs)))
    tolerance = 1e-10 if arrays[0].dtype == np.float64 else 3e-4
    for got, want in zip(exported(lambda xs: derived(xs), arrays)(*arrays), wanted, strict=True):
        want = want.detach().numpy()
        np.testing.assert_allclose(got, want, tolerance, tolerance, equal_nan=False, strict=True)


def normal(*shapes, dtype=np.float64):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape).astype(dtype) for shape in shapes]


INDICES = np.array([[0, 2, -1], [2, 2, 1]])
IN_NUMPY = {
    "broadcast": (lambda a, b: a / b * a - b, lambda a, b: a / b * a - b, [(5, 1, 6), (7, 1)]),
    "products": (
        lambda a, b, v: a @ b @ v,
        lambda a, b, v: a @ b @ v,
        [(5, 1, 2, 6), (3, 6, 7), (7,)],
    ),
    "einsum": (
        lambda a, b: np.einsum("iij,...jk->k", a, b),
        lambda a, b: torch.einsum("iij,ljk->k", a, b[None]),
        [(5, 5, 6), (6, 7)],
    ),
    "statistics": (
        lambda a: a.var(0) * a.prod(0) + a.max(0),
        lambda a: a.var(0, False) * a.prod(0) + a.amax(0),
        [(5, 6)],
    ),
    "running": (
        lambda a: np.cumprod(a, 1) * np.cumsum(a, 0),
        lambda a: a.cumprod(1) * a.cumsum(0),
        [(5, 6)],
    ),
    "indexing": (
        lambda a: a[-4:, INDICES][::-2] ** 2,
        lambda a: a[-4:, INDICES].flip(0)[::2] ** 2,
        [(5, 6)],
    ),
    "sorting": (
        lambda a: np.triu(np.sort(a)) ** 2,
        lambda a: a.sort().values.triu() ** 2,
        [(5, 6)],
    ),
    "padding": (
        lambda a: np.pad(a, ((0, 0), (2, 3)), "reflect") ** 2,
        lambda a: F.pad(a, (2, 3), "reflect") ** 2,
        [(5, 6)],
    ),
    "tiling": (lambda a: np.tile(a.T, (2, 3)) ** 2, lambda a: a.T.tile(2, 3) ** 2, [(5, 6)]),
    "solving": (
        lambda a, b: np.linalg.solve(a, b) * np.linalg.det(a),
        lambda a, b: torch.linalg.solve(a, b) * a.det(),
        [(2, 2), (2,)],
    ),
    "spectrum": (lambda a: abs(np.fft.rfft(a)), lambda a: torch.fft.rfft(a).abs(), [(5, 7)]),
}


@pytest.mark.parametrize("name", IN_NUMPY)
def test_numpy_in_float64_twice(name):
    ours, theirs, shapes = IN_NUMPY[name]
    check(ours, theirs, normal(*shapes), order=2)


ROUND = [-8.0, -1.0, 0.0, 1.0, 2.0]
AT_ROUND_NUMBERS = {
    "log2": (np.log2, torch.log2, [[0.5, 1, 3, 8]]),
    "cbrt": (np.cbrt, lambda x: x ** (1 / 3), [[1, 2, 8]]),
    "arcsinh": (np.arcsinh, torch.asinh, [ROUND]),
    "arctanh": (np.arctanh, torch.atanh, [[-0.5, 0, 0.5]]),
    "arctan2": (np.arctan2, torch.atan2, [[1, 0, -0.0, 1, -2, 0], [1, 1, 2, 0, -2, -1]]),
    "hypot": (np.hypot, torch.hypot, [[1, 0, -3, 2], [1, 2, 4, 0]]),
    "logaddexp": (np.logaddexp, torch.logaddexp, [[0, 1, -3], [0, 2, -3]]),
    "softplus": (special.softplus, F.softplus, [ROUND]),
    "expit": (special.expit, torch.sigmoid, [[-800, 0, 1, 800]]),
    "product": (np.prod, torch.prod, [[2, 0, 3, 0]]),
    "square": (lambda x: x**2 + x**0, lambda x: x * x, [ROUND]),
}


@pytest.mark.parametrize("name", AT_ROUND_NUMBERS)
def test_compositions_are_smooth_where_they_make_an_exception(name):
    ours, theirs, points = AT_ROUND_NUMBERS[name]
    check(ours, theirs, [np.array(x, np.float64) for x in points], order=2)


@pytest.mark.parametrize(
    ("function", "point", "slopes"),
    [
        (np.max, [3, 0, 0], [1, 0, 0]),
        (np.min, [1, 1, 2], [0.5, 0.5, 0]),
        (lambda x: np.maximum(x, 0), [-1, 0, 1], [0, 0.5, 1]),
        (lambda x: np.clip(x, 0, 1), [0, 0.5, 1, 2], [0.5, 1, 0.5, 0]),
        (np.abs, [-1, 0, 1], [-1, 1, 1]),
        (lambda x: op.Relu(x), [-1, 0, 1], [0, 0, 1]),
        (lambda x: op.LeakyRelu(x, alpha=0.5), [-1, 0, 1], [0.5, 1, 1]),
        (lambda x: op.MaxPool(x[None, None], kernel_shape=[2]), [1, 1, 1], [1, 1, 0]),
        (lambda y: np.interp([0.25, 1, 7], [0, 1, 2], y), [0, 0, 0], [0.75, 1.25, 1]),
        (np.sinc, [0, 1], [0, -1]),
        (special.gammaln, [1, 2, 3], special.digamma([1, 2, 3])),
        (lambda x: special.xlogy(x, 2.0), [0, 1], np.log([2, 2])),
    ],
)
def test_ties_kinks_and_roots(function, point, slopes):
    got = grad(lambda x: np.sum(function(x)))(np.array(point, np.float64))
    np.testing.assert_allclose(got, slopes, atol=1e-12)


def test_gamma_has_its_slope_at_whole_numbers():
    slope = script(lambda x: grad(lambda x: math.gamma(x))(x)).specialize(DOUBLE)
    for run in (slope, slope.compile()):
        for x in (1.0, 2.0, 3.0, 7.0, 25.0, 2.5):
            np.testing.assert_allclose(run(np.array(x)), special.gamma(x) * special.digamma(x))


def test_the_slope_of_a_singular_determinant_is_right_or_nan():
    a = np.array([[[0.0, 1], [0, 3]], [[0, 0], [0, 0]], [[1, 2], [2, 4]], [[1, 2], [3, 4]]])
    slope = script(lambda a: grad(lambda a: np.sum(np.linalg.det(a)))(a))
    for got in (slope(a), slope.specialize(DOUBLE[4, 2, 2]).compile()(a)):
        assert np.isnan(got[:2]).all()
        np.testing.assert_allclose(got[2:], [[[4, -2], [-2, 1]], [[4, -3], [-2, 1]]])


def test_a_symbol_that_turns_out_to_be_one():
    gradient = script(lambda a, b: grad(lambda a: np.sum(a * b))(a))
    run = runner(gradient.specialize(DOUBLE["M"], DOUBLE["N"]).to_model_proto())
    assert run(np.ones(1), np.arange(4.0))[0].tolist() == [6]
    assert run(np.ones(4), np.arange(4.0))[0].tolist() == [0, 1, 2, 3]


def in_torchs_order(weights, order):
    return torch.cat([weights.chunk(len(order))[gate] for gate in order])


def recurrent(kind, order):
    def run(x, W, R, B, h):
        flat = [in_torchs_order(w, order) for k in (0, 1) for w in (W[k], R[k], *B[k].chunk(2))]
        packed = torch.nn.utils.rnn.pack_padded_sequence(x, LENGTHS.tolist())
        first = (h, h * 2) if kind is torch.lstm else h
        ys, last, *_ = kind(packed.data, packed.batch_sizes, first, flat, True, 1, 0.0, False, True)
        ys = torch.nn.utils.rnn.pad_packed_sequence(packed._replace(data=ys))[0]
        return ys.reshape(6, 3, 2, 2).transpose(1, 2) + last

    return run


def native(name, **attributes):
    def run(x, W, R, B, h):
        more = [h * 2] if name == "LSTM" else []
        ys, last = getattr(op, name)(
            x, W, R, B, LENGTHS, h, *more, hidden_size=2, direction="bidirectional", **attributes
        )
        return ys + last

    return run


def recurrent_shapes(gates):
    return [(6, 3, 5), (2, 2 * gates, 5), (2, 2 * gates, 2), (2, 4 * gates), (2, 3, 2)]


LENGTHS = np.array([6, 4, 1], np.int32)
IMAGE, WINDOW = (
    (5, 4, 9, 10),
    {"strides": [2, 3], "dilations": [2, 1], "pads": [1, 2, 1, 2], "group": 2},
)
POOL = {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 1, 0], "ceil_mode": 1}
LAYERS = {
    "conv": (
        lambda x, w, b: op.Conv(x, w, b, **WINDOW),
        lambda x, w, b: F.conv2d(x, w, b, (2, 3), (1, 2), (2, 1), 2),
        [IMAGE, (4, 2, 3, 2), (4,)],
    ),
    "transposed": (
        lambda x, w: op.ConvTranspose(x, w, output_padding=[1, 0], **WINDOW),
        lambda x, w: F.conv_transpose2d(x, w, None, (2, 3), (1, 2), (1, 0), 2, (2, 1)),
        [IMAGE, (4, 3, 3, 2)],
    ),
    "average": (
        lambda x: op.AveragePool(x, **POOL),
        lambda x: F.avg_pool2d(x, (3, 2), (2, 3), (1, 0), True, False),
        [IMAGE],
    ),
    "largest": (
        lambda x: op.MaxPool(x, **POOL),
        lambda x: F.max_pool2d(x, (3, 2), (2, 3), (1, 0), 1, True),
        [IMAGE],
    ),
    "layer": (
        lambda x, s, b: op.Gelu(op.LayerNormalization(x, s, b)),
        lambda x, s, b: F.gelu(F.layer_norm(x, [10], s, b)),
        [IMAGE, (10,), (10,)],
    ),
    "group": (
        lambda x, s, b: op.GroupNormalization(x, s, b, num_groups=2),
        lambda x, s, b: F.group_norm(x, 2, s, b),
        [IMAGE, (4,), (4,)],
    ),
    "attention": (
        lambda q, k, v: op.Attention(q, k, v, is_causal=1),
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True),
        [(5, 4, 6, 3), (5, 2, 6, 3), (5, 2, 6, 3)],
    ),
    "resize": (
        lambda x: op.Resize(x, None, [1.0, 1.0, 2.0, 1.5], mode="linear"),
        lambda x: F.interpolate(x, None, (2, 1.5), "bilinear"),
        [IMAGE],
    ),
    "sample": (
        lambda x, at: op.GridSample(x, at, padding_mode="reflection"),
        lambda x, at: F.grid_sample(x, at, "bilinear", "reflection", False),
        [IMAGE, (5, 3, 6, 2)],
    ),
    "rnn": (native("RNN"), recurrent(torch.rnn_tanh, [0]), recurrent_shapes(1)),
    "gru": (
        native("GRU", linear_before_reset=1),
        recurrent(torch.gru, [1, 0, 2]),
        recurrent_shapes(3),
    ),
    "lstm": (native("LSTM"), recurrent(torch.lstm, [0, 2, 3, 1]), recurrent_shapes(4)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers_in_float32(name):
    ours, theirs, shapes = LAYERS[name]
    check(ours, theirs, normal(*shapes, dtype=np.float32))


def test_dropout_needs_its_mask():
    def with_mask(x):
        y, _ = op.Dropout(x, 0.75, True)
        return y.sum(), y

    slopes, y = grad(with_mask, has_aux=True)(np.ones(50, np.float32))
    assert set(y) == {0, 4}
    np.testing.assert_array_equal(slopes, y)
    with pytest.raises(ConversionError, match="its mask is not kept"):
        grad(lambda x: op.Dropout(x, 0.75, True).sum())(np.ones(50, np.float32))


def test_padding_that_would_be_negative_is_refused():
    def pooled(x):
        return op.AveragePool(x, auto_pad="SAME_UPPER", kernel_shape=[1], strides=[4]).sum()

    with pytest.raises(ConversionError, match="runtimes disagree on SAME_UPPER"):
        grad(pooled)(np.ones((1, 1, 8), np.float32))


def test_a_dilated_pool_that_pads_itself_is_refused():
    def pooled(x):
        window = {"kernel_shape": [3], "dilations": [2], "strides": [4]}
        return op.AveragePool(x, auto_pad="SAME_UPPER", **window).sum()

    with pytest.raises(ConversionError, match="dilated window, runtimes disagree"):
        grad(pooled)(np.ones((1, 1, 8), np.float32))


def test_a_valid_pool_ignores_its_pads():
    def pooled(x):
        return op.AveragePool(x, auto_pad="VALID", kernel_shape=[3], pads=[1, 0], strides=[3])

    check(pooled, lambda x: F.avg_pool1d(x, 3), normal((1, 1, 9), dtype=np.float32))
