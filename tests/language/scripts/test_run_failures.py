"""Failures while a script runs: inputs that abort onnxruntime, lack of memory, and the line."""

import warnings

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnxscript import FLOAT, INT32, INT64
from onnxscript import opset21 as op

from onnxscript_ext import Error, ModelWarning, script
from onnxscript_ext.runtime.sessions import Session

MODES = {
    "eager": lambda fn: fn,
    "compiled": lambda fn: fn.compile(),
    "functions": lambda fn: fn.compile(inline=False),
    "optimised": lambda fn: fn.compile(optimize=True),
}
each_mode = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
W3, W4 = (np.full((1, 2 * gates, 2), 0.1, np.float32) for gates in (3, 4))


@script
def gru(X: FLOAT["T", "B", 2]):
    return op.GRU(X, W3, W3, hidden_size=2)


@script
def lstm(X: FLOAT["T", "B", 2]):
    return op.LSTM(X, W4, W4, hidden_size=2)


@script
def quotient(a, b):
    return op.Div(a, b)


@each_mode
@pytest.mark.parametrize(("fn", "sizes"), [(gru, (0, 1)), (gru, (3, 0)), (lstm, (3, 0))])
def test_an_empty_input_of_a_native_operator(mode, fn, sizes):
    run = mode(fn)
    with pytest.raises(Error, match="cannot take an empty") as caught:
        run(np.ones((*sizes, 2), np.float32))
    assert "hidden_size=2)" in str(caught.value)
    X = np.ones((3, 2, 2), np.float32)
    np.testing.assert_allclose(run(X), Session(fn.to_model_proto()).run({"X": X})[0], rtol=1e-6)


@each_mode
@pytest.mark.parametrize(
    ("equation", "empty"),
    [
        ("ijk,ilk->ijl", (0, 2, 3)),
        ("...jk,...lk", (2, 3, 0)),
        ("ijk,ikj->i", (2, 0, 0)),
    ],
)
def test_an_einsum_that_transposes_an_empty_operand(mode, equation, empty):
    @script
    def fn(x: FLOAT["L", "M", "N"]):
        return op.Einsum(x, x, equation=equation)

    run = mode(fn)
    for x in (np.ones(empty, np.float32), np.arange(8, dtype=np.float32).reshape(2, 2, 2)):
        np.testing.assert_array_equal(run(x), np.einsum(equation, x, x), strict=True)


@each_mode
def test_an_lstm_still_takes_zero_steps(mode):
    assert mode(lstm)(np.ones((0, 1, 2), np.float32)).shape == (0, 1, 1, 2)


@each_mode
@pytest.mark.parametrize(("kind", "dtype"), [(INT32, np.int32), (INT64, np.int64)])
def test_integer_division_in_a_loop(mode, kind, dtype):
    @script
    def fn(a: kind["N"], b: kind["N"], n: INT64):
        for _ in range(n):
            a = quotient(a, b)
        return a

    run, least = mode(fn), np.iinfo(dtype).min
    assert run(dtype([least, 7]), dtype([2, -1]), 1).tolist() == [least // 2, -7]
    for divisor, reason in [(-1, "divided by -1"), (0, "division by zero")]:
        with pytest.raises(Error, match=reason) as caught:
            run(dtype([4, least]), dtype([1, divisor]), 1)
        assert "return op.Div(a, b)" in str(caught.value)


@each_mode
def test_floor_division_by_a_constant(mode):
    @script
    def fn(a: INT64[1]):
        return a // -1

    assert mode(fn)(np.int64([5])).tolist() == [-5]
    with pytest.raises(Error, match="divided by -1"):
        mode(fn)(np.int64([-(2**63)]))


@each_mode
def test_a_loop_output_with_no_name(mode):
    graph = onnx.parser.parse_graph("""g (float x, int64 n) => (float[?] ys) {
        z, ys = Loop (n, "", x) <body = b (int64 i, bool c, float s) => (bool d, float t, float y)
            { d = Identity (c) t = Add (s, s) y = Neg (t) }>
    }""")
    graph.node[0].output[0] = ""

    @script
    def fn(x: FLOAT, n: INT64):
        return graph(x, n)

    assert mode(fn)(np.float32(1), np.int64(2)).tolist() == [-2, -4]


@each_mode
def test_running_out_of_memory(mode):
    @script
    def fn(shape: INT64[1]):
        return op.ConstantOfShape(shape)

    with pytest.raises(Error, match="out of memory") as caught:
        mode(fn)(np.int64([2**55]))
    assert "op.ConstantOfShape(shape)" in str(caught.value)


@pytest.mark.parametrize(
    ("node", "warns"),
    [
        ("Softmax <axis = 1>", True),
        ("Hardmax", True),
        ("Softmax <axis = -1>", False),
        ("Neg", False),
    ],
)
def test_a_graph_whose_meaning_depends_on_its_opset(node, warns):
    graph = onnx.parser.parse_graph(f"g (float[2,2,2] x) => (float[2,2,2] y) {{ y = {node} (x) }}")

    @script
    def fn(X: FLOAT[2, 2, 2]):
        return graph(X)

    for use in (fn.to_model_proto, lambda: fn(np.ones((2, 2, 2), np.float32))):
        with warnings.catch_warnings(record=True, action="always", category=ModelWarning) as caught:
            use()
        assert [w.filename for w in caught if "opset" in str(w.message)] == [__file__] * warns


def test_the_graph_of_a_loaded_model_keeps_its_meaning():
    model = ir.from_onnx_text(
        '<ir_version: 7, opset_import: ["" : 11]>'
        "g (float[2,2,2] x) => (float[2,2,2] y) { y = Softmax <axis = 1> (x) }"
    )

    @script
    def fn(X: FLOAT[2, 2, 2]):
        return model.graph(X)

    assert (fn(np.ones((2, 2, 2), np.float32)) == 0.25).all()
    with pytest.raises(Error, match="Softmax of opset 11"):
        fn.to_model_proto()
