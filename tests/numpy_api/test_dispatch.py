"""How a call reaches its translation, what it emits, and what is refused."""

import numpy as np
import pytest
from onnxscript import FLOAT, INT64

from onnxscript_ext import ConversionError, ModelWarning, script
from tests.numpy_api.support import as_script, check_line
from tests.support.scripts import check_as_python, refused
from tests.support.sessions import runner

X = np.float32([[1, -2, 3], [0.5, 4, -1]])
K = np.array([[1, 0, 3], [2, 4, -1]])


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("np.tanh(x)", "Tanh"),
        ("np.maximum(x, 0)", "Max"),
        ("np.clip(x, -1, 1)", "Clip"),
        ("np.where(x > 0, x, 0)", "Greater Where"),
        ("x.sum((0, -1), keepdims=True)", "ReduceSum"),
        ("x.cumsum(-1)", "CumSum"),
        ("np.subtract(1, x)", "Sub"),
    ],
)
def test_a_call_becomes_the_plain_operator(line, expected):
    nodes = as_script(line, x=X).to_model_proto().graph.node
    assert [node.op_type for node in nodes if node.op_type != "Constant"] == expected.split()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("np.spacing(x)", "np.spacing has no translation"),
        ("np.packbits(x > 0)", "nearest operator is op.BitShift"),
        ("np.add.reduceat(x, [0])", "np.add.reduceat has no translation"),
        ("np.tanh(x, casting='unsafe')", "np.tanh of a tensor takes no `casting`"),
        ("np.add(x, x, out=x)", "takes no `out`"),
        ("np.add(x, x, x)", "no `out`"),
        ("np.divide(x, x, where=x > 0)", "np.where"),
        ("x.sum(out=np.zeros(()))", "`sum` of a tensor takes no `out`"),
        ("np.sum(x, 0, None, x[0])", "takes no `out`"),
        ("x.sum(2)", "axis 2 is out of bounds"),
        ("x.mean((0, -2))", "repeated"),
        ("x[:0].max()", "has no maximum"),
        ("np.bitwise_and(x, x)", "does not take FLOAT"),
    ],
)
def test_a_refusal_is_the_same_eagerly_and_at_export(line, words):
    typed = as_script(line, x=X)
    with pytest.raises(ConversionError, match=words):
        typed.to_model_proto()
    with pytest.raises(ConversionError, match=words):
        typed(X)


def test_a_refusal_names_the_users_line():
    @script
    def gaps(x: FLOAT["N"]):
        return np.spacing(x)  # <- here

    with refused("np.spacing"):
        gaps(X[0])


def test_a_fresh_out_gives_the_values_that_where_leaves_out():
    check_line("np.divide(x, k, out=np.zeros_like(x), where=k != 0)", x=X, k=K)
    check_line("np.log(x, where=x > 0, out=np.full((2, 3), -9.0)).astype(x.dtype)", x=X)
    check_line("x + np.sqrt(np.float32([4, 9, 1]), out=np.ones(3, 'f4'), where=False)", x=X)


def test_floats_made_from_integers_or_captured_arrays_adapt():
    table = np.arange(5.0)

    @script
    def mixed(x: FLOAT["M", "N"], k: INT64["M", "N"]):
        return x * np.mean(k), x + np.sqrt(table[k]), np.maximum(x, table[:3]), np.sqrt(k)

    for results in (mixed(X, K), mixed.compile()(X, K)):
        assert [result.dtype for result in results] == ["float32"] * 3 + ["float64"]
        np.testing.assert_allclose(results[1], X + np.sqrt(table[K]), rtol=1e-6)


def test_a_list_that_a_loop_fills_is_an_argument():
    @script
    def spread(x: FLOAT["M", 3]):
        peaks = []
        for row in x:
            peaks.append(row.max())
        return np.mean(peaks), np.ptp(peaks), np.max([row.sum() for row in x])

    check_as_python(spread, (X,))


def test_reductions_need_no_rank():
    @script
    def normalised(x: FLOAT[...]):
        return (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True) + x.max()

    with pytest.warns(ModelWarning, match="rank"):
        run = runner(normalised.to_model_proto())
    for x in (X, X[0]):
        np.testing.assert_allclose(run(x)[0], normalised.function(x), rtol=1e-6)


def test_code_without_source_is_answered_through_numpys_hooks():
    helper = eval("lambda x: np.add.reduce(np.tanh(x), 1) + np.sum(np.ones(3, 'f4') / x)")
    check_as_python(script(lambda x: helper(x)).specialize(FLOAT["M", 3]), (X,))


@pytest.mark.parametrize(
    "line",
    [
        "np.digitize(u, [-1, 0, 2])",
        "np.searchsorted([0, 128, 256], u)",
        "np.isin(u, [-1, 5, 300])",
        "np.dot(u, [77, 150, 29, 1])",
        "np.multiply(u, np.array([2, 3, 4, 5]))",
        "np.convolve(u, [-1, 0, 1])",
        "np.add(u, np.uint8([1, 2, 3, 4]))",
        "np.add(u, 100)",
    ],
)
def test_an_array_of_integers_widens_a_small_tensor(line):
    check_line(line, u=np.uint8([0, 1, 5, 200]))


def test_an_operator_warns_if_it_narrows_an_array_of_integers():
    pixels, gains = np.uint8([1, 200]), np.array([2, 3])
    with pytest.warns(ModelWarning, match="uint8 and may overflow, where NumPy's is int64"):
        assert script(lambda u: u * gains)(pixels).tolist() == [2, 88]
    assert script(lambda u: u * gains.astype(np.uint8) + 1)(pixels).tolist() == [3, 89]


def test_an_eager_call_returns_a_spectrum_as_a_complex_array():
    result = script(lambda x: {"bins": np.fft.rfft(x)})(X)["bins"]
    np.testing.assert_allclose(result, np.fft.rfft(X), rtol=1e-5, strict=True)
