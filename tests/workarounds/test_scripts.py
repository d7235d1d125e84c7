"""Scripts that hold a pattern which onnxruntime gets wrong, in each way that they can be run."""

import numpy as np
import onnx
import pytest
from onnxscript import DOUBLE, FLOAT, INT64
from onnxscript import opset21 as op

from onnxscript_ext import ConversionError, scan, script
from tests.support.arrays import floats
from tests.support.comparing import assert_same
from tests.support.models import operator_counts, parse
from tests.support.sessions import default_session


def check_everywhere(function, args, expected, tolerance=None):
    assert_same(np.asarray(function(*args)), expected, tolerance)
    assert_same(np.asarray(function.compile()(*args)), expected, tolerance)
    for options in ({}, {"inline": True}, {"optimize": True}):
        model = function.to_model_proto(**options)
        onnx.checker.check_model(model, full_check=True)
        feeds = {value.name: arg for value, arg in zip(model.graph.input, args, strict=True)}
        assert_same(default_session(model).run(None, feeds), [expected], tolerance)


def smooth(Z, F, H):
    """The modified Bryson-Frazier smoother, for one measurement at each step."""
    x, P, eye = np.zeros(3, np.float32), np.eye(3, dtype=np.float32), np.eye(3, dtype=np.float32)
    steps = []
    for z in Z:
        x, P = F @ x, F @ P @ F.T + 0.1 * eye
        S = H @ P @ H.T + 0.5
        K = P @ H.T / S
        error, C = z - H @ x, eye - K @ H
        steps.append((x, P, C, H.T @ (error / S[0])))
        x, P = x + K @ error, C @ P
    adjoint, result = np.zeros(3, np.float32), []
    for x, P, C, pull in reversed(steps):
        adjoint = C.T @ adjoint - pull
        result.append(x - P @ adjoint)
        adjoint = F.T @ adjoint
    return np.stack(result[::-1])


def test_a_kalman_smoother():
    eye, zero = np.eye(3, dtype=np.float32), np.zeros(3, np.float32)

    @script
    def smoother(Z: FLOAT["T", 1], F: FLOAT[3, 3], H: FLOAT[1, 3]):
        def forward(state, z):
            x, P = F @ state[0], F @ state[1] @ F.T + 0.1 * eye
            S = H @ P @ H.T + 0.5
            K = P @ H.T / S
            error, C = z - H @ x, eye - K @ H
            return (x + K @ error, C @ P), (x, P, C, H.T @ (error / S[0]))

        def backward(adjoint, step):
            x, P, C, pull = step
            adjoint = C.T @ adjoint - pull
            return F.T @ adjoint, x - P @ adjoint

        _, steps = scan(forward, (zero, eye), Z)
        return scan(backward, zero, steps, reverse=True)[1]

    args = floats(40, 1), np.float32([[1, 0.1, 0], [0, 1, 0.1], [0, 0, 0.9]]), floats(1, 3)
    check_everywhere(smoother, args, smooth(*args))


def test_a_transpose_that_is_passed_to_a_script():
    @script
    def times(M, x):
        return M @ x

    @script
    def both(A: FLOAT[3, 3], v: FLOAT[3]):
        return times(times(A, A).T, v)

    A, v = floats(3, 3), floats(3)
    check_everywhere(both, (A, v), (A @ A).T @ v)


def test_the_plain_transposed_product_costs_one_node():
    @script
    def product(A: FLOAT["M", "N"], v: FLOAT["M"]):
        return A.T @ v

    assert operator_counts(product.to_model_proto()) == {"MatMul": 1}


@pytest.mark.parametrize("shape", [(3,), (3, 3)])
def test_a_function_for_any_rank_and_dtype(shape):
    @script
    def generic(A, x):
        return op.Transpose(A) @ x + op.ReduceLogSumExp(op.Log(op.Relu(A)) - 200, [0], keepdims=0)

    function = generic.to_function_proto()
    sizes = ",".join(map(str, shape))
    model = parse(f"(float[3,3] A, float[{sizes}] x) => (float[{sizes}] y) {{ y = f(A, x) }}")
    model.graph.node[0].domain, model.graph.node[0].op_type = function.domain, function.name
    model.opset_import[0].version = function.opset_import[0].version
    model.opset_import.add(domain=function.domain, version=1)
    model.functions.append(function)
    A, x = np.float32([[0, 0, 1], [1, 2, 3], [4, 0, 6]]), floats(*shape)
    got = default_session(model).run(None, {"A": A, "x": x})
    assert_same(got, [A.T @ x + np.log(A.sum(0)) - 200])


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(("kind", "dtype"), [(FLOAT, np.float32), (DOUBLE, np.float64)])
def test_log_sum_exp_at_its_edges(axis, kind, dtype):
    @script
    def total(X):
        return op.ReduceLogSumExp(X, [axis], keepdims=0)

    edges = [-np.inf, np.finfo(dtype).min, -1000, -95, 0, 1000, np.inf, np.nan]
    X = np.array([(a, b) for a in edges for b in edges], dtype)
    X = X if axis else X.T.copy()
    with np.errstate(all="ignore"):
        expected = np.logaddexp.reduce(X, axis)
    check_everywhere(total.specialize(X=kind["M", "N"]), (X,), expected, tolerance=1e-6)


def test_log_sum_exp_in_the_body_of_an_operator():
    def body(x):
        return op.ReduceLogSumExp(x, [0], keepdims=0)

    @script
    def totals(X: FLOAT["T", 2, 2]):
        return op.Scan(X, body=body, num_scan_inputs=1)

    X = np.float32([[[-np.inf, -np.inf], [-200, -2]]])
    check_everywhere(totals, (X,), X[:, 1])


def test_a_window_that_wraps_round():
    @script
    def window(x: FLOAT["N"], at: INT64):
        return op.Gather(x, op.Range(at - 2, at + 1, 1))

    x = floats(5)
    check_everywhere(window, (x, np.array(0)), x[[-2, -1, 0]])


MISSHAPEN = {
    "`axes` of ReduceSum must have one axis": lambda x: op.ReduceSum(x, -1),
    "`axes` of ReduceMax must have one axis": lambda x: op.ReduceMax(x, [[0]]),
    "`axes` of Squeeze must have one axis": lambda x: op.Squeeze(x[:1], 0),
    "`shape` of Reshape must have one axis": lambda x: op.Reshape(x, -1),
    "`starts` of Slice must have one axis": lambda x: op.Slice(x, 0, [1]),
    "`repeats` of Tile must have one axis": lambda x: op.Tile(x[0], 2),
    "`input` of ConstantOfShape must have one axis": lambda x: op.ConstantOfShape(3),
    "`K` of TopK must have one axis": lambda x: op.TopK(x, 2),
    "`min` of Clip must be one number": lambda x: op.Clip(x, x[0]),
    "`axis` of CumSum must be one number": lambda x: op.CumSum(x, [0, 1]),
    "`k` of Trilu must be one number": lambda x: op.Trilu(x, [[0]]),
}


@pytest.mark.parametrize("message", MISSHAPEN)
def test_an_operand_that_would_fail_when_run_is_refused(message):
    """Eager mode says this only after onnxruntime has failed, which shows that it would."""
    call = MISSHAPEN[message]

    @script
    def misshapen(x: FLOAT[2, 3]):
        return call(x)

    with pytest.raises(ConversionError, match=message):
        misshapen.to_model_proto()
    with pytest.raises(ConversionError, match=message):
        misshapen(floats(2, 3))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.sign(abs(x) + 1e-300),
        lambda x: np.sign(1e-300 + abs(x)),
        lambda x: np.sign(abs(x) - 1e-300),
        lambda x: abs(x) * (1 + 1e-9) - x,
        lambda x: abs(x) / (1 + 1e-9) - x,
    ],
)
@pytest.mark.parametrize("optimize", [False, True])
def test_a_double_that_float32_rounds_to_zero_or_one_still_counts(function, optimize):
    @script
    def fn(x: DOUBLE[3]):
        return function(x)

    x = np.arange(3.0)
    assert fn.compile(optimize=optimize)(x).tolist() == function(x).tolist()
