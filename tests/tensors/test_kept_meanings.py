"""Where onnxscript's meaning is kept against Python's: the result, the warning and its advice."""

import contextlib
import linecache
import runpy
import warnings

import numpy as np
import onnx
import pytest
from onnxscript import BOOL, FLOAT, INT64, UINT8
from onnxscript import opset21 as op

from onnxscript_ext import ModelWarning, scan, script, stack, to_source
from tests.support.arrays import YES, f32, i64
from tests.support.comparing import assert_same
from tests.support.scripts import check
from tests.support.sessions import runner

K, X, U = i64([7, -7, 1]), f32([-1, 5.5, -0.5]), np.uint8([200, 100, 3])
MEAN = f32([123, 117, 104])


def typed(function):
    return script(function).specialize(INT64["N"], FLOAT["N"], UINT8["N"])


@contextlib.contextmanager
def warned_once(*words):
    """One warning that says ``words``, at a line that is marked ``# <- here``."""
    with pytest.warns(ModelWarning) as caught:
        yield
    [warning] = caught
    assert all(word in str(warning.message) for word in words)
    assert "# <- here" in linecache.getline(warning.filename, warning.lineno)


def check_kept(fn, inputs, expected, *words):
    with warned_once(*words):
        model = fn.to_model_proto()
    assert_same(runner(model)(*inputs), expected)
    with warned_once(*words):
        assert_same(fn(*inputs), expected)


@script
def half(k):
    return k / 2  # <- here


DIVISION, REMAINDER = ("np.divide", "op.Div"), ("np.mod", "np.fmod")
WHOLE, POWER = (".astype", "write an integer"), ("**", "an integer tensor")
KEPT = [
    (lambda K, X, U: K / 2, i64([3, -3, 0]), DIVISION),  # <- here
    (lambda K, X, U: 9 / K + K / K, i64([2, 0, 10]), DIVISION),  # <- here
    (lambda K, X, U: i64([9, 9, 9]) / K, i64([1, -1, 9]), DIVISION),  # <- here
    (lambda K, X, U: np.int64(9) / K, i64([1, -1, 9]), DIVISION),  # <- here
    (lambda K, X, U: sum(K) / len(K), i64(0), DIVISION),  # <- here
    (lambda K, X, U: X * half(7), 3 * X, DIVISION),
    (lambda K, X, U: X * half(len(X)), X, DIVISION),
    (lambda K, X, U: X % 3, f32([-1, 2.5, -0.5]), REMAINDER),  # <- here
    (lambda K, X, U: abs(X) % -3, f32([1, 2.5, 0.5]), REMAINDER),  # <- here
    (lambda K, X, U: f32([4, -7, 1]) % X, f32([0, -1.5, 0]), REMAINDER),  # <- here
    (lambda K, X, U: divmod(X, 3)[1], f32([-1, 2.5, -0.5]), REMAINDER),  # <- here
    (lambda K, X, U: K * 1.0, K, WHOLE),  # <- here
    (lambda K, X, U: 2.0 ** -abs(K), i64([0, 0, 0]), WHOLE),  # <- here
    (lambda K, X, U: U - MEAN, np.uint8([77, 239, 155]), WHOLE),  # <- here
    (lambda K, X, U: MEAN + U, np.uint8([67, 217, 107]), WHOLE),  # <- here
    (lambda K, X, U: U * [2.0, 1.0, 1.0], np.uint8([144, 100, 3]), WHOLE),  # <- here
    (lambda K, X, U: op.Where(K > 0, K, 0.0), i64([7, 0, 1]), WHOLE),  # <- here
    (lambda K, X, U: stack([K[0], 1.0]), i64([7, 1]), WHOLE),  # <- here
    (lambda K, X, U: K[0] if X[0] > 0 else 2.0, i64(2), WHOLE),  # <- here
    (lambda K, X, U: op.Pow(4, X), i64([0, 2048, 0]), POWER),  # <- here
    (lambda K, X, U: op.Pow(abs(K), X), i64([0, 44467, 1]), POWER),  # <- here
    (lambda K, X, U: op.Pow(abs(K), 0.5), i64([2, 2, 1]), POWER),  # <- here
]


@pytest.mark.parametrize(("function", "expected", "words"), KEPT)
def test_the_result_stays_and_the_line_warns(function, expected, words):
    check_kept(typed(function), (K, X, U), expected, *words)


SILENT = [
    # The spellings that the warnings advise.
    (lambda K, X, U: op.Div(K, 2), i64([3, -3, 0])),
    (lambda K, X, U: np.divide(K, 2), K / 2),
    (lambda K, X, U: np.fmod(X, 3), np.fmod(X, 3)),
    (lambda K, X, U: np.mod(X, 3), X % 3),
    (lambda K, X, U: U.astype(np.float32) - MEAN, U - MEAN),
    (lambda K, X, U: U - MEAN.astype(np.uint8), np.uint8([77, 239, 155])),
    (lambda K, X, U: 4**X, 4**X),
    (lambda K, X, U: op.Pow(K, U.astype(np.int64) % 3), K ** (U % 3)),
    (lambda K, X, U: (abs(K) ** X).astype(np.int64), i64([0, 44467, 1])),
    # Lines on which the two meanings agree.
    (lambda K, X, U: K // 2, K // 2),
    (lambda K, X, U: X // 2, X // 2),
    (lambda K, X, U: K % 3, K % 3),
    (lambda K, X, U: K / 1, K),
    (lambda K, X, U: X * half(8), 4 * X),
    (lambda K, X, U: op.Shape(op.Concat(X, X, axis=0)) / 2, i64([3])),
    (lambda K, X, U: X * (len(X) / 2), 1.5 * X),
    (lambda K, X, U: (abs(X) + X * X) % 2, (abs(X) + X * X) % 2),
    (lambda K, X, U: U.astype(np.float32) % 7, f32(U % 7)),
    (lambda K, X, U: (K > 1.0, op.Less(K, 1.0)), (K > 1, K < 1)),
    (lambda K, X, U: op.Pow(K, 2.0), K**2),
]


@pytest.mark.parametrize(("function", "expected"), SILENT)
def test_a_line_that_is_explicit_or_agrees_is_silent(function, expected):
    check(typed(function), [((K, X, U), expected)])


def test_a_line_warns_once_however_often_it_is_traced_or_run():
    @script
    def fn(K: INT64["N"]):
        total = 0
        for a in K:
            for b in K:
                total = total + a / b  # <- here
        return total

    check_kept(fn, (i64([7, 2]),), i64(5), *DIVISION)


def test_a_trial_with_a_dtype_that_the_state_loses_does_not_warn():
    @script
    def cell(h, x):
        return h / 2 + x, None

    @script
    def fn(X: FLOAT["N"]):
        h = 1
        for x in X:
            h, _ = cell(h, x)
        return h, scan(cell, 1, X)[0]

    check(fn, [((f32([1, 2]),), (f32(2.75), f32(2.75)))])


def test_a_helper_warns_at_its_own_line():
    def normalised(k):
        negated = -k
        negated /= 2  # <- here
        return -negated

    check_kept(typed(lambda K, X, U: normalised(K)), (K, X, U), i64([3, -3, 0]), *DIVISION)


def test_a_number_given_to_an_eager_call():
    @script
    def fn(X: FLOAT[3], k=4):
        return X * (1 / k), X * np.divide(1, k)  # <- here

    assert_same(fn(X), (X / 4, X / 4))
    with warned_once(*DIVISION):
        assert_same(fn(X, k=4), (X * 0, X / 4))


def test_a_warning_made_an_error_is_raised_as_itself():
    @script
    def fn(K: INT64[3]):
        for _ in range(10):
            with contextlib.suppress(Exception):
                K = K / 2
        return K

    with pytest.raises(ModelWarning):
        fn.to_model_proto()


def test_the_default_filter_shows_a_line_once_over_many_calls():
    with warnings.catch_warnings(record=True, action="default") as caught:
        for _ in range(3):
            half(i64(7))
    assert len(caught) == 1


def test_a_whole_float_of_a_python_loop_stays_an_integer():
    @script
    def counted(K: INT64[3]):
        return stack([K * float(i) for i in range(3)])  # <- here

    @script
    def summed(K: INT64[3]):
        total = 0.0
        for i in range(3):
            total = total + K[i]  # <- here
        return total

    check_kept(counted, (K,), np.outer(range(3), K), *WHOLE)
    check_kept(summed, (K,), K.sum(), *WHOLE)


def test_a_whole_float_that_starts_a_scan():
    @script
    def fn(K: INT64["N"]):
        return scan(lambda total, k: (k, None), 0.0, K)[0]  # <- here

    with pytest.warns(ModelWarning, match="whole value"):
        check(fn, [((K,), i64(1))])


def test_a_function_with_no_types_is_silent():
    @script
    def fn(A, B):
        return A / B, A % 2.0, op.Shape(A) / 2, op.Size(A) * 2.0

    assert {"Div", "Mod"} <= {node.op_type for node in fn.to_function_proto().node}


def test_printed_source_is_silent(tmp_path):
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["" : 21]>
        model (int64[3] K, float[3] X) => (int64[3] P, int64[3] Q, float[3] R) {
            P = Pow(K, X)
            Q = Div(K, K)
            R = Mod <fmod = 1> (X, X)
        }"""
    )
    file, in_memory, inputs = tmp_path / "printed.py", {}, (abs(K), X)
    exec(to_source(model, file), in_memory)
    for names in (runpy.run_path(str(file)), in_memory):
        check(names["model"], [(inputs, runner(model)(*inputs))])


def test_a_file_that_only_imports_as_printed_source_does_warns(tmp_path):
    file = tmp_path / "portable.py"
    file.write_text(
        "try:\n    from onnxscript_ext import script\n"
        "except ImportError:\n    from onnxscript import script\n"
        "@script()\ndef fn(K):\n    return K / 2  # <- here\n"
    )
    with warned_once(*DIVISION):
        runpy.run_path(str(file))["fn"](K)


@pytest.mark.parametrize(
    ("array", "words"),
    [(np.eye(3).view(np.matrix), "np.asarray"), (np.ma.array(X, mask=[0, 1, 0]), "its mask")],
)
def test_an_array_with_arithmetic_of_its_own_warns(array, words):
    @script
    def fn(x: FLOAT[3]):
        return x * array  # <- here

    with warned_once(words):
        fn.to_model_proto()


def test_the_advice_of_refusals_gives_numpys_results():
    @script
    def fn(A: FLOAT[3, 3], J: INT64[2, 2], c: BOOL):
        mask, total = A > 3, 7
        for k in J[0]:
            total = np.divide(total, 2) + k
        return (
            op.Compress(A, op.Reshape(mask, [-1])),
            op.GatherND(A, stack([J, J.T], -1)),
            A[:, J[0]][J],
            op.Mul(J.astype(np.float64), 0.5),
            J.astype(np.float32) if c else A[:2, :2],
            total,
        )

    a, i = f32(np.arange(9).reshape(3, 3)), i64([[0, 2], [1, 1]])
    expected = (a[a > 3], a[i, i.T], a[i[..., None], i[0]], i * 0.5, f32(i), np.array(3.75))
    check(fn, [((a, i, YES), expected)])
