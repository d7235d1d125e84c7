"""The nodes, shapes, views and refusals of the functions that make and arrange tensors."""

import numpy as np
import pytest
from onnxscript import FLOAT, INT64

from onnxscript_ext import ConversionError, script
from tests.numpy_api.support import as_function, check_line, names_in
from tests.support.models import operators, shape
from tests.support.scripts import checked_model

TYPES = {"x": FLOAT["N", 4], "t": FLOAT["N", "M", 4], "s": FLOAT["N"], "i": INT64}


def typed(line):
    names = [name for name in TYPES if name in names_in(line)]
    return script(as_function(line, names)).specialize(*map(TYPES.get, names))


@pytest.mark.parametrize(
    ("line", "nodes"),
    [
        ("t.reshape(len(t), -1)", "Reshape"),
        ("t.reshape(*t.shape[:-1], 2, 2)", "Reshape"),
        ("t.reshape(len(t) * t.shape[1], 4)", "Reshape"),
        ("np.moveaxis(t, 0, -1)", "Transpose"),
        ("np.split(x, 2, -1)", "Split"),
        ("np.concatenate([x, x], 1)", "Concat"),
        ("np.pad(x, ((0, 0), (1, 2)), 'reflect')", "Pad"),
        ("np.flip(t, (0, 2))", "Slice"),
        ("np.roll(x, 1, -1)", "Slice Slice Concat"),
        ("np.sort(x)", "TopK"),
        ("np.zeros_like(t)", "Shape Expand"),
        ("np.linalg.norm(x, axis=-1)", "ReduceL2"),
        ("np.einsum('nmi,ni->nm', t, x)", "Einsum"),
        ("np.convolve(s, np.ones(3))", "Unsqueeze Slice Unsqueeze Conv Squeeze"),
    ],
)
def test_the_nodes_are_few(line, nodes):
    assert sorted(operators(checked_model(typed(line)))) == sorted(nodes.split())


@pytest.mark.parametrize(
    ("line", "sizes"),
    [
        ("t.reshape(len(t), -1)", ["N", "4*M"]),
        ("np.repeat(x, 3, 0)", ["3*N", 4]),
        ("np.roll(s, i)", ["N"]),
        ("np.roll(s, 1)", ["N"]),
        ("np.roll(t, 5, 1)", ["N", "M", 4]),
        ("np.pad(s, 2, 'wrap')", ["N + 4"]),
        ("np.insert(s, i, 0)", ["N + 1"]),
        ("np.sort(t, 1)", ["N", "M", 4]),
        ("np.searchsorted(s, t)", ["N", "M", 4]),
        ("np.median(t, 1)", ["N", 4]),
        ("np.kron(x, s)", ["N", "4*N"]),
        ("np.diag(s).diagonal()", ["N"]),
        ("np.linalg.solve(x @ x.T, x)", ["N", 4]),
        ("np.linalg.inv(t @ t.mT)", ["N", "M", "M"]),
        ("np.linalg.cholesky(t @ t.mT)", ["N", "M", "M"]),
        ("np.linspace(0, 1, len(s))", ["N"]),
        ("np.convolve(s, np.ones(3))", ["N + 2"]),
        ("np.fft.ifft(np.fft.fft(s)).real", ["N"]),
    ],
)
def test_sizes_stay_symbolic(line, sizes):
    assert shape(checked_model(typed(line)).graph.output[0]) == sizes


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("x.reshape(4, -1, order='F')", "takes no `order`"),
        ("x.sort()", r"x = np.sort\(x"),
        ("np.split(x, 3, 1)", "np.array_split"),
        ("np.concatenate([x[:0], x[:, :2]])", "cannot be joined"),
        ("np.broadcast_to(x, (2, 1))", "cannot be broadcast"),
        ("np.pad(x, 1, 'linear_ramp')", "no mode 'linear_ramp'"),
        ("np.pad(x, -1)", "cannot be negative"),
        ("np.quantile(x, 2)", "between 0 and 1"),
        ("np.einsum('i,i', x, x)", "does not name each axis"),
        ("np.linalg.inv(x[0].reshape(1, 4))", "square matrix"),
        ("np.linalg.norm(x, 2)", "singular values"),
        ("np.linalg.svd(x)", "np.linalg.svd has no translation"),
        ("np.tanh(np.fft.fft(x))", "no complex tensor"),
    ],
)
def test_refusals(line, words):
    with pytest.raises(ConversionError, match=words):
        typed(line).to_model_proto()
    with pytest.raises(ConversionError, match=words):
        typed(line)(np.ones((2, 4), np.float32))


def test_a_model_cannot_return_a_complex_tensor():
    with pytest.raises(ConversionError, match="complex tensor"):
        typed("np.fft.fft(x)").to_model_proto()


def test_squeeze_must_name_an_axis_if_a_size_may_be_one():
    with pytest.raises(ConversionError, match="Name the axes"):
        typed("x.squeeze()").to_model_proto()


@pytest.mark.parametrize(
    "view",
    ["z.reshape(-1)", "z.ravel()", "z.mT", "np.flip(z)", "np.split(z, 2, 1)[0]", "np.asarray(z)"],
)
def test_a_change_through_a_view_is_seen_or_refused(view):
    line = f"z = x + 1; y = {view}; y[0] = 9; return z"
    try:
        check_line(line, x=np.ones((2, 4), np.float32))
    except ConversionError as error:
        assert "copy" in str(error)


@pytest.mark.parametrize(
    "copy",
    [
        "z.flatten()",
        "np.array(z)",
        "np.pad(z, 0)",
        "np.concatenate([z])",
        "np.roll(z, 0)",
        "np.tile(z, 1)",
        "np.repeat(z, 1)",
        "np.linalg.multi_dot([z, z.T])",
    ],
)
def test_a_copy_can_be_changed(copy):
    check_line(f"z = x + 1; y = {copy}; y[0] = 9; return y, z", x=np.ones((2, 4), np.float32))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_long_sorts_are_stable_and_put_nan_last(dtype):
    x = np.random.default_rng(0).choice([np.nan, np.inf, -np.inf, 0, 1, 2], (3, 500)).astype(dtype)
    check_line("np.sort(x), np.argsort(x, kind='stable'), np.unique(x, return_counts=True)", x=x)


@pytest.mark.parametrize(
    "line", ["np.bincount(i - np.arange(3))", "np.delete(np.arange(3), i + 5)"]
)
def test_a_bad_position_fails_in_the_run(line):
    with pytest.raises(Exception, match=r"(?i)bounds|range"):
        typed(line).compile()(np.array(1))
