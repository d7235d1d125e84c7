"""Python's operators and indexing, against NumPy."""

import operator
import warnings

import numpy as np
import onnx
import onnxscript
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnxscript import BOOL, DOUBLE, FLOAT, INT32, INT64, UINT8
from onnxscript import opset21 as op

from onnxscript_ext import ModelWarning, script
from tests.support.arrays import f32, i64, rand
from tests.support.comparing import assert_same
from tests.support.scripts import check, check_as_python, examples, refused
from tests.support.sessions import runner
from tests.support.versions import is_before

COMMON = ["add", "sub", "mul", "floordiv", "lt", "le", "gt", "ge", "eq", "ne"]
OPERANDS = {
    INT64: (i64([-7, 7, -8, 2**40]), i64([2, 3, 1, 5]), 3),
    INT32: (np.int32([-7, 7, -8, 0]), np.int32([2, 3, 1, 5]), 3),
    DOUBLE: (np.array([1.0, -7.5, 6, 0.3]), np.array([0.1, 2, -4, 0.1]), 0.1),
    BOOL: (np.array([True, True, False, False]), np.array([True, False, True, False]), True),
}
CASES = [
    *((kind, name) for kind in (INT64, INT32) for name in [*COMMON, "mod", "and_", "or_", "xor"]),
    *((DOUBLE, name) for name in [*COMMON, "truediv"]),
    *((BOOL, name) for name in ["and_", "or_", "xor", "eq", "ne"]),
]


@pytest.mark.parametrize(("kind", "name"), CASES)
@pytest.mark.parametrize("version", [13, 21])
def test_binary_operators_in_both_orders(kind, name, version):
    a, b, number = OPERANDS[kind]
    f = getattr(operator, name)

    def function(A, B):
        return f(A, B), f(A, number), f(number, B), f(A, b), f(a, B), f(b.dtype.type(number), B)

    fn = script(function).specialize(kind["N"], kind["N"])
    check(fn, examples(function, (a, b)), opset_version=version)


def test_unary_operators_shifts_and_powers():
    @script
    def fn(K: INT64["N"], U: UINT8["N"], X: FLOAT["N"]):
        return -K, +K, ~K, ~U, ~(K > 0), abs(X), K << 2, K >> 1, U >> 1, K**2, 2**X, divmod(K, 3)

    check_as_python(fn, (i64([-7, 0, 5]), np.uint8([0, 9, 255]), rand(3)))


def test_floor_division_by_zero_is_infinite():
    fn = script(lambda X, Y: X // Y).specialize(FLOAT[2], FLOAT[2])
    check(fn, [((f32([1, -1]), f32([0, 0])), f32([np.inf, -np.inf]))])


def test_shape_ndim_dtype_and_transpose():
    @script
    def fn(X: DOUBLE["N", 3]):
        rows, columns = X.shape
        assert columns == 3 and X.ndim == 2 and isinstance(rows, int)
        assert X.dtype == np.float64 and X.dtype == DOUBLE.dtype
        flat = op.Reshape(X.T, [rows * columns, 1])
        return (
            flat / rows,
            op.Cast(X.size, to=X.dtype) + np.ones(1, X.dtype),
            op.Cast(0.1, to=DOUBLE),
        )

    def reference(x):
        return x.T.reshape(-1, 1) / len(x), np.array([x.size + 1.0]), np.array(0.1)

    check(fn, examples(reference, (np.arange(6.0).reshape(2, 3),)))


def test_inputs_by_keyword_and_attributes_by_position():
    @script
    def fn(X: FLOAT[2, 3]):
        return op.Clip(X, max=0.25), op.Softmax(X, 0), op.TopK(X, [1])[0]

    def reference(x):
        return np.minimum(x, 0.25), np.exp(x) / np.exp(x).sum(0), x.max(1, keepdims=True)

    check(fn, examples(reference, (rand(2, 3),)))


def test_an_undecorated_helper_unpacks_several_outputs():
    def halves(x):
        left, right = op.Split(x)
        return left - right

    check(script(lambda X: halves(X)).specialize(FLOAT[4]), [((f32([5, 7, 1, 2]),), f32([4, 5]))])


@pytest.mark.parametrize(("own", "other", "expected"), [(21, 11, 21), (13, 18, 13), (13, 20, 20)])
def test_an_operator_of_another_opset_is_adapted(own, other, expected):
    theirs = getattr(onnxscript, f"opset{other}")

    @script(default_opset=getattr(onnxscript, f"opset{own}"))
    def fn(X: FLOAT[2, 3]):
        mean = theirs.ReduceMean(X, axes=[1], keepdims=0)
        return mean + theirs.Gelu(X * 0)[:, 0] if other == 20 else mean

    assert (
        check(fn, examples(lambda x: x.mean(1), (rand(2, 3),))).opset_import[0].version == expected
    )


def test_an_operator_whose_meaning_changed_is_refused():
    @script(default_opset=op)
    def fn(X: FLOAT[2, 3, 4]):
        return onnxscript.opset11.Softmax(X)  # <- here

    with refused("means something else"):
        fn.to_model_proto()


bounds = st.none() | st.integers(-6, 6)
items = st.one_of(
    st.none(),
    st.integers(-2, 1),
    st.builds(slice, bounds, bounds, st.sampled_from([None, 1, 2, -1, -2])),
)


@settings(max_examples=120)
@given(st.lists(items, max_size=3), st.none() | st.integers(0, 3), st.booleans(), st.booleans())
def test_basic_indexing(index, dots, at_run_time, known_rank):
    if dots is not None:
        index.insert(dots, ...)

    def function(X, zero):
        def number(n):
            return n + zero if at_run_time and n is not None else n

        def moved(item):
            if isinstance(item, slice):
                return slice(number(item.start), number(item.stop), number(item.step))
            return item if item is ... else number(item)

        return X[tuple(moved(item) for item in index)]

    x = rand(2, 3, 4)
    fn = script(function).specialize(FLOAT["A", "B", "C"] if known_rank else FLOAT[...], INT64)
    with warnings.catch_warnings(action="ignore"):
        assert_same(runner(fn.to_model_proto())(x, i64(0)), x[tuple(index)])
    assert_same(fn(x, i64(0)), x[tuple(index)])


@pytest.mark.skipif(is_before(onnx, "1.24.0"), reason="its checker gets an empty reversal wrong")
def test_an_index_tensor_or_mask():
    @script
    def fn(X: FLOAT[2, 3, 4], K: INT64["A", "B"]):
        return X[:, K], X[0, K, 1:], X[K, :, 0], X[..., [3, 0]], X[:, X[0, :, 0] > 0], X[:0][::-1]

    check_as_python(fn, (rand(2, 3, 4), i64([[1, 0], [-1, 1]])))


def test_the_number_of_outputs_is_the_number_unpacked():
    @script
    def fn(X: FLOAT[3, 4]):
        _, mean, _ = op.LayerNormalization(X, np.ones(4))
        left, right = op.Split(X, axis=-1)
        (whole,) = op.Split(X, num_outputs=1)
        return mean, left - right, whole

    check(fn, examples(lambda x: (x.mean(1, keepdims=True), x[:, :2] - x[:, 2:], x), (rand(3, 4),)))


def test_a_number_given_to_scan_takes_the_dtype_of_the_inputs_and_divides_as_a_tensor():
    @script
    def fn(X: DOUBLE["N"]):
        return op.Scan(0.1, 7, X, body=lambda h, n, x: (op.Neg(h) + x, n / 2), num_scan_inputs=1)

    with pytest.warns(ModelWarning, match="drops the fraction"):
        check(fn, [((np.array([1.0]),), (np.array(0.9), i64(3)))])


def test_a_size_is_compared_with_narrow_integers_by_its_value():
    @script
    def fn(U: UINT8["N"]):
        return U < len(U), U > -1

    check_as_python(fn, (np.full(300, 200, np.uint8),))


def test_integers_stay_exact():
    @script
    def fn(K: INT64["N"], U: UINT8["N"]):
        return K**1, U**2, -U, K < 1.5, (K > 0) + (U > 3), (K > 0) * (U > 3), max(U[0], U[1])

    check_as_python(fn, (i64([2**53 + 1, 1, -2]), np.uint8([3, 200, 0])))


def test_resize_with_inputs_left_out():
    fn = script(lambda X: op.Resize(X, None, None, [4])).specialize(FLOAT[2])
    check(fn, examples(lambda x: x.repeat(2), (rand(2),)))


@pytest.mark.parametrize(("kind", "dtype"), [(onnxscript.INT8, np.int8), (INT32, np.int32)])
def test_floor_division_of_the_smallest_integer(kind, dtype):
    fn = script(lambda K: (K // 3, K // -3)).specialize(kind["N"])
    check_as_python(fn, (np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype),))


def test_max_and_min_pass_over_a_nan_unless_it_is_first():
    fn = script(lambda X: (max(X), min(X))).specialize(FLOAT["N"])
    values = f32([5, -7, 1, 2, 0, 3, 1, 2])
    check_as_python(fn, *((np.insert(values, at, np.nan),) for at in range(len(values) + 1)))
