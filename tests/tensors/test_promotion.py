"""Floats beside integers, and NumPy's element-wise functions, against NumPy and PyTorch's rule."""

import functools
import itertools
import operator

import numpy as np
import pytest
from onnxscript import BOOL, DOUBLE, FLOAT, INT32, INT64, UINT8
from onnxscript import opset21 as op
from onnxscript.onnx_types import tensor_type_registry

from onnxscript_ext import ModelWarning, script, stack
from onnxscript_ext.tensors.tensor import element_of
from tests.support.arrays import f32, i64
from tests.support.comparing import assert_same
from tests.support.models import operators
from tests.support.scripts import check, check_as_python, examples, refused
from tests.support.sessions import runner

K, X, M = i64([7, -8, 2]), f32([-1.5, 2, 0.25]), np.array([True, True, True])
ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv]
ARITHMETIC += [operator.mod, operator.matmul, operator.lt, operator.eq]


def typed(function, *arrays):
    types = [tensor_type_registry[element_of(array.dtype)]["N"] for array in arrays]
    return script(function).specialize(*types)


@pytest.mark.parametrize("narrow", [K, np.uint8([200, 3, 1]), M])
@pytest.mark.parametrize("floats", [X, X.astype(np.float64)])
def test_a_float_tensor_gives_its_dtype_to_integers_and_truths(narrow, floats):
    def function(N, F):
        return [(f(N, F), f(F, N)) for f in ARITHMETIC], abs(F) ** (N > 1), (N > 1) ** abs(F)

    expected = function(narrow.astype(floats.dtype), floats)
    check(typed(function, narrow, floats), [((narrow, floats), expected)])


def test_powers_truths_and_large_integers():
    @script
    def fn(K: INT64["N"], X: FLOAT["N"]):
        return abs(K) ** X, X**K, K * (X > 0), K / (K != 0), K * 0 + 2**24 + 1 > X * 0 + 2**24

    check(fn, [((K, X), (f32(abs(K)) ** X, X ** f32(K), K * (X > 0), K / 1, M))])


FRACTIONS = [
    lambda K: K * 0.5,
    lambda K: (K / 2.0, 1.0 / K, K / f32([2, 4, 8])),
    lambda K: (K % 2.5, K // 2.5, 0.5**K, abs(K) ** 0.5),
    lambda K: (f32([0.5, 1, 2]) + K, np.float32(0.5) * K, K + np.inf),
    lambda K: K * 0.5 * 2 + K,
    lambda K: (K * 0.5 - 100) % 3,
    lambda K: (K * 0.5 > 1, (K * 0.5).astype(np.int32)),
    lambda K: K * np.array([2.0, 0.5, 3])[K[2]],
    lambda K: (K > 0) * 2.0 + K,
]


@pytest.mark.parametrize("function", FRACTIONS)
@pytest.mark.parametrize("dtype", [np.int64, np.int16])
def test_a_fraction_beside_integers_gives_numpys_fractions(function, dtype):
    k = K.astype(dtype)
    check(typed(function, k), examples(function, (k,)))


def test_a_float_that_the_integers_cannot_hold_is_a_fraction():
    check_as_python(script(lambda U: U * -1.0).specialize(UINT8["N"]), (np.uint8([200, 3]),))


def test_fractions_take_the_dtype_of_the_float_tensor_they_meet():
    @script
    def scaled(y, by):
        return y * by

    @script
    def fn(K: INT64["N"], X: FLOAT["N"]):
        total = X[0]
        for k in K:
            total = total + k * 0.5
        halves = stack([np.divide(k, 2) for k in K])
        return X + K * 0.5, op.Add(X, K / 2.0), halves * X, total, scaled(K * 0.5, 2) + K

    check(fn, [((K, X), (X + f32(K / 2), X + f32(K / 2), f32(K / 2) * X, f32(-1), 2.0 * K))])


def test_a_sum_that_starts_as_a_float_stays_one():
    @script
    def fn(K: INT64["N"]):
        total, mean = 0.0, 0
        for k in K:
            total += k
            mean = 0.5 * mean + k * 0.5
        return total / len(K), mean

    check(fn, [((K,), (np.array(1 / 3), np.array(-0.125)))])


def in_an_operator(K, X):
    return op.Add(K, K * 0.5 * 2)  # <- here


def two_floats(K, X):
    return X + K.astype(np.float64)  # <- here


def as_state(K, X):
    for _ in X:  # <- here
        K = K * 0.5
    return K


def in_branches(K, X):
    return K if X[0] > 0 else X  # <- here


@pytest.mark.parametrize("function", [in_an_operator, two_floats, as_state, in_branches])
def test_what_still_does_not_mix(function):
    with refused("astype"):
        typed(function, K, X).to_model_proto()


DTYPES = [np.bool_, np.int8, np.uint8, np.int32, np.int64, np.uint64, np.float16, np.float32]
UFUNCS = [np.divide, np.true_divide, np.mod, np.remainder, np.fmod]


def edges(dtype):
    if np.issubdtype(dtype, np.floating):
        return np.array([0, -0.0, 1, -1, 2.5, -7.5, 6, np.inf, -np.inf, np.nan], dtype)
    if dtype is np.bool_:
        return np.array([False, True])
    limits = np.iinfo(dtype)
    small = [n for n in (0, 1, -1, 3, -7) if n >= limits.min]
    return np.array([*small, limits.min, limits.max, limits.max - 2], dtype)


@pytest.mark.parametrize(
    ("left", "right"),
    [*zip(DTYPES, DTYPES, strict=True), *itertools.pairwise(DTYPES), (np.float32, np.float64)],
)
def test_ufuncs_have_numpys_values_and_dtypes(left, right):
    def function(A, B):
        return np.divide(A, B), np.mod(A, B), np.fmod(A, B)

    a, b = (grid.ravel() for grid in np.meshgrid(edges(left), edges(right)))
    with np.errstate(all="ignore"):
        expected = function(a, b)
    fn = typed(function, a, b)
    check(fn, [((a, b), expected)])
    zeros = expected[1] == 0
    assert_same(np.signbit(fn(a, b)[1][zeros]), np.signbit(expected[1][zeros]))


@pytest.mark.parametrize("ufunc", UFUNCS)
@pytest.mark.parametrize("version", [13, 21])
def test_ufuncs_of_numbers_arrays_and_sizes(ufunc, version):
    table = i64([5, -3, 4])

    def function(K, X):
        return ufunc(K, 3), ufunc(-9, X), ufunc(table, K), ufunc(K, 2.0), ufunc(len(K), -2)

    check(typed(function, K, X), examples(function, (K, X)), opset_version=version)


def test_captured_arrays_adapt_in_ufuncs():
    @script
    def fn(K: INT32["N"], X: FLOAT["N"]):
        return np.divide(X, np.full(3, 2.0)), np.mod(K, i64([3, 3, 3])), np.mod(K, i64([2**40]))

    check(fn, [((np.int32(K), X), (X / 2, np.int32(K % 3), K % 2**40))])


def not_rewritten(text):
    return eval(text, {"np": np, "operator": operator, "functools": functools})


@pytest.mark.parametrize(
    "text",
    [
        "lambda a, k: a / k",
        "lambda a, k: operator.truediv(a, k)",
        "lambda a, k: functools.reduce(operator.truediv, [a, k])",
        "lambda a, k: np.divide(a, 1).astype(int) / k",
        "lambda a, k: np.ma.array(a) / k",
    ],
)
def test_an_array_over_a_tensor_is_the_operator_also_where_not_rewritten(text):
    helper = not_rewritten(text)
    with pytest.warns(ModelWarning, match="drops the fraction"):
        check(typed(lambda K: helper(i64([9, 9, 9]), K), K), [((K,), i64([1, -1, 4]))])


@pytest.mark.parametrize("name", ["divide", "true_divide", "mod", "fmod"])
def test_a_ufunc_is_numpys_also_where_not_rewritten(name):
    helper = not_rewritten(f"lambda a, b: np.{name}(a, b)")

    def function(K, X):
        return helper(i64([9, 9, 9]), K), helper(K, 3), helper(f32([-4, 5, 1]), X)

    check(typed(function, K, X), examples(function, (K, X)))


def test_astype():
    @script
    def fn(X: FLOAT["N"], D: DOUBLE["N"], M: BOOL["N"]):
        whole = X.astype(int)
        return whole, whole.astype("float32"), X.astype(bool), M.astype(D.dtype), D.astype(X.dtype)

    check_as_python(fn, (X, np.array([0.1]), M))


def test_astype_takes_onnxs_dtypes_and_adds_no_needless_node():
    fn = typed(lambda X: (X.astype(INT32), X.astype(DOUBLE.dtype), X.astype(np.float32)), X)
    model = fn.to_model_proto()
    assert_same(runner(model)(X), (np.int32(X), np.float64(X), X))
    assert operators(model) == ["Cast", "Cast", "Identity"]
