"""Programs that onnxscript converts correctly keep their meaning."""

import numpy as np
import pytest
from onnxscript import FLOAT, INT64
from onnxscript import opset21 as op

from onnxscript_ext import ModelWarning, graph, script
from tests.support.arrays import f32, i64, rand
from tests.support.scripts import check, examples


def test_arithmetic():
    """Literals take the type of the tensor they are combined with."""

    @script(default_opset=op)
    def fn(X: FLOAT["N"], K: INT64["N"]):
        return -(2 * X + 1) / 4 - X**2.0, 10 - K * 3

    def reference(x, k):
        return -(2 * x + 1) / 4 - x * x, 10 - k * 3

    check(fn, examples(reference, (rand(3), i64([-1, 0, 7]))))


def test_captured_weights():
    """NumPy arrays of the enclosing scope become constants."""
    W, B = rand(3, 2, seed=1), rand(2, seed=2)

    @script()
    def fn(X: FLOAT["N", 3]):
        return op.Relu(X @ W + B)

    check(fn, examples(lambda x: np.maximum(x @ W + B, 0), (rand(4, 3),), (rand(1, 3),)))


def test_division_and_modulo():
    """Integer / truncates, integer % has the divisor's sign, % by a float literal is fmod."""

    @script(default_opset=op)
    def fn(A: INT64["N"], B: INT64["N"], X: FLOAT["N"]):
        return A / B, A % B, X % 2.0

    def reference(a, b, x):
        return np.trunc(a / b).astype(np.int64), a % b, np.fmod(x, 2)

    with pytest.warns(ModelWarning, match="as in onnxscript"):
        check(
            fn,
            examples(reference, (i64([-7, 7, -7, 7]), i64([2, -2, -2, 2]), f32([-7, 7, 1.5, 4]))),
        )


def test_indexing():
    """Constant indices, slices in both directions, and a tensor as index or bound."""

    @script(default_opset=op)
    def fn(X: FLOAT["N", 4], K: INT64["K"], k: INT64):
        return X[-1], X[:, 1], X[1:, :-1], X[::-1], X[0, :0:-2], X[K], X[k : k + 2]

    def reference(x, i, k):
        return x[-1], x[:, 1], x[1:, :-1], x[::-1], x[0, :0:-2], x[i], x[k : k + 2]

    check(fn, examples(reference, (rand(5, 4), i64([3, 0, -1]), i64(1))))


def test_if_elif_else():
    """Branches on a tensor; a variable that a branch leaves alone keeps its value."""

    @script(default_opset=op)
    def fn(X: FLOAT["N"], mode: INT64):
        offset = X * 0
        if mode == 0:
            y = X + 1
        elif mode == 1:
            doubled = X * 2
            y = doubled
            offset = X
        else:
            y = -X
        return y + offset

    def reference(x, mode):
        return [x + 1, 3 * x, -x][mode]

    check(fn, examples(reference, *[(rand(3), i64(mode)) for mode in range(3)]))


def test_for_range():
    """A counted loop, including zero and negative trip counts."""

    @script(default_opset=op)
    def fn(X: FLOAT["N"], n: INT64):
        total = X * 0
        for i in range(n):
            total = total + X[i] * X
        return total

    def reference(x, n):
        return x[: max(n, 0)].sum() * x

    check(fn, examples(reference, *[(rand(4), i64(n)) for n in (3, 0, -2)]))


def test_for_break():
    """A loop ended by a trailing `if name: break`."""

    @script(default_opset=op)
    def fn(n: INT64):
        power = n * 0 + 1
        for i in range(n):
            power = power * 2
            done = power > 20
            if done:
                break
        return power

    check(fn, examples(lambda n: min(2**n, i64(32)), (i64(3),), (i64(9),)))


def test_while():
    """A while loop on a named condition, including one that never runs."""

    @script(default_opset=op)
    def fn(x: FLOAT):
        big = x > 1
        while big:
            x = x / 2
            big = x > 1
        return x

    check(fn, [((f32(20),), (f32(20 / 32),)), ((f32(0.5),), (f32(0.5),))])


def test_nested_scan_body():
    """A body nested in the script reads a tensor of the script."""

    @script()
    def fn(X: FLOAT["N"], gain: FLOAT):
        @graph()
        def Body(total, x):
            updated = total + gain * x
            return updated, op.Identity(updated)

        last, sums = op.Scan(0.0, X, body=Body, num_scan_inputs=1)
        return last, sums

    check(fn, examples(lambda x, g: ((g * x).sum(), np.cumsum(g * x)), (rand(5), f32(3))))


def test_attribute_parameters():
    """A script calls scripts; attribute parameters are defaulted, forwarded and promoted."""

    @script()
    def leaky(X, alpha: float = 0.25):
        return op.LeakyRelu(X, alpha=alpha)

    @script(default_opset=op)
    def scaled(X, slope: float, gain: int):
        return leaky(X, alpha=slope) * gain

    @script(default_opset=op)
    def fn(X: FLOAT["N"]):
        return leaky(X), scaled(X, slope=0.5, gain=3)

    def reference(x):
        return np.maximum(x, x / 4), np.maximum(x, x / 2) * 3

    check(fn, examples(reference, (f32([-4, 0, 2]),)))


def test_omitted_inputs():
    """An optional input is omitted with None or by leaving it off."""

    @script()
    def fn(X: FLOAT["N"]):
        return op.Clip(X, None, 2.0), op.Clip(X, 2.0)

    check(fn, examples(lambda x: (np.minimum(x, 2), np.maximum(x, 2)), (f32([1, 2, 3]),)))


def test_multiple_outputs():
    """The outputs of an operator or a script are unpacked."""

    @script()
    def halves(X):
        left, right = op.Split(X, num_outputs=2)
        return left, right

    @script()
    def fn(X: FLOAT[6]):
        left, right = halves(X)
        values, indices = op.TopK(left + right, [2])
        return values, indices

    def reference(x):
        sums = x[:3] + x[3:]
        order = np.argsort(-sums)[:2].astype(np.int64)
        return sums[order], order

    check(fn, examples(reference, (rand(6),)))


def test_return_input_and_duplicates():
    """An input may be returned, and one value may be returned twice."""

    @script(default_opset=op)
    def fn(X: FLOAT["N"]):
        y = X + 1
        return X, y, y

    check(fn, examples(lambda x: (x, x + 1, x + 1), (rand(3),)))


def test_a_list_of_numbers_is_a_tensor_where_it_shares_a_variable_with_one():
    @script
    def fn(X: FLOAT[2, 3], n: INT64):
        shape = [3, 2]
        if n > 0:
            shape = op.Shape(X)
        total = [0.0, 0.0, 0.0]
        for i in range(n):
            total = total + X[i]
        return op.Reshape(X, shape), total

    def reference(x, n):
        return x.reshape((2, 3) if n else (3, 2)), x[:n].sum(0)

    check(fn, examples(reference, (rand(2, 3), i64(0)), (rand(2, 3), i64(2))))
