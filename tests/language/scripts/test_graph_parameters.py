"""Graphs and inline functions as values."""

import numpy as np
import pytest
from onnxscript import BOOL, FLOAT, INT64
from onnxscript import opset21 as op

from onnxscript_ext import ModelWarning, graph, inline, script, stack
from tests.support.arrays import NO, YES, f32, i64, rand
from tests.support.recurrences import rnn_states
from tests.support.scripts import check, examples


def test_graph_argument():
    """A body defined outside the script is passed to it as a parameter."""

    @graph()
    def Body(sum_in, next):
        sum_out = sum_in + next
        scan_out = op.Identity(sum_out)
        return sum_out, scan_out

    @script()
    def cumulative_sum(body_graph, X: INT64["N"]):
        zero = op.Constant(value_int=0)
        _, result = op.Scan(zero, X, body=body_graph, num_scan_inputs=1)
        return result

    fn = cumulative_sum.specialize(body_graph=Body)
    check(fn, examples(np.cumsum, (i64([1, 2, 3, 4]),), (i64([7]),)))


def test_inline_argument():
    """An inline function is passed as a parameter and called from a nested body."""

    @inline
    def body_fun(sum_in, next):
        sum_out = sum_in + next
        scan_out = op.Identity(sum_out)
        return sum_out, scan_out

    @script()
    def cumulative_sum(body_fun, X: INT64["N"]):
        @graph()
        def Body(sum_in, next):
            return body_fun(sum_in, next)

        zero = op.Constant(value_int=0)
        _, result = op.Scan(zero, X, body=Body, num_scan_inputs=1)
        return result

    fn = cumulative_sum.specialize(body_fun=body_fun)
    check(fn, examples(np.cumsum, (i64([1, 2, 3, 4]),), (i64([7]),)))


def test_through_two_levels():
    """A body is handed on through two script calls, by keyword and by position."""

    @graph()
    def Product(acc, x):
        return acc * x, acc * x

    @script()
    def scan(body, start, X):
        _, ys = op.Scan(start, X, body=body, num_scan_inputs=1)
        return ys

    @script(default_opset=op)
    def scan_from_one(X, step):
        return scan(step, X[0] * 0 + 1, X)

    @script(default_opset=op)
    def fn(cell, X: FLOAT["N"]):
        return scan_from_one(X, step=cell)

    check(fn.specialize(cell=Product), examples(np.cumprod, (f32([1, 2, 3, 4]),)))


def test_one_body_two_dtypes():
    """One body, literal included, is used at FLOAT and at INT64 and at two ranks."""

    @graph()
    def Horner(acc, x):
        return acc * 2 + x, acc

    @script()
    def fold(body, X):
        last, _ = op.Scan(X[0] * 0, X, body=body, num_scan_inputs=1)
        return last

    @script(default_opset=op)
    def fn(body, X: FLOAT[3, 2], K: INT64[3]):
        return fold(body, X), fold(body, K)

    def reference(x, k):
        return f32([4, 2, 1]) @ x, i64([4, 2, 1]) @ k

    check(fn.specialize(body=Horner), examples(reference, (rand(3, 2), i64([1, 0, 1]))))


def test_one_body_twice():
    """A body named directly serves two Scans, one of them backwards."""

    @graph()
    def Sum(acc, x):
        acc = acc + x
        return acc, acc

    @script()
    def fn(X: FLOAT["N"]):
        _, forward = op.Scan(0.0, X, body=Sum, num_scan_inputs=1)
        _, backward = op.Scan(0.0, forward, body=Sum, num_scan_inputs=1, scan_input_directions=[1])
        return forward, backward

    check(fn, examples(lambda x: (x.cumsum(), x.cumsum()[::-1].cumsum()), (f32([1, 2, 3]),)))


def test_two_bodies_one_helper():
    """One script is called with two different bodies in the same model."""

    @graph()
    def Sum(acc, x):
        return acc + x, acc + x

    @graph()
    def Peak(acc, x):
        return op.Max(acc, x), op.Max(acc, x)

    @script()
    def running(body, X):
        _, ys = op.Scan(0.0, X, body=body, num_scan_inputs=1)
        return ys

    @script(default_opset=op)
    def fn(X: FLOAT["N"]):
        return running(Sum, X), running(Peak, X)

    check(fn, examples(lambda x: (x.cumsum(), np.maximum.accumulate(x)), (f32([1, 3, 2, 5]),)))


def test_specialize_in_steps():
    """Parameters can be bound one at a time, and binding leaves the original untouched."""

    @inline
    def increment(x):
        return x + 1

    @inline
    def double(x):
        return x * 2

    @script(default_opset=op)
    def compose(outer, X: FLOAT["N"], inner):
        return outer(inner(X))

    partial = compose.specialize(inner=increment)
    fn = partial.specialize(outer=double)
    partial.specialize(outer=increment).to_model_proto()
    check(fn, examples(lambda x: (x + 1) * 2, (rand(3),)))


def test_loop_body():
    """A Loop body reads the iteration number, stops early and has a scan output."""

    @graph()
    def Step(i, keep_going, total):
        total = total + i
        return total < 10, total, total * 2

    @script()
    def fn(body, n: INT64, start: INT64):
        total, history = op.Loop(n, start < 10, start, body=body)
        return total, history

    def reference(n, start):
        totals = start + np.cumsum(i64(range(n)))
        totals = totals[: np.searchsorted(totals, 10) + 1]
        return totals[-1], totals * 2

    check(fn.specialize(body=Step), examples(reference, (i64(3), i64(1)), (i64(50), i64(1))))


def test_if_branches():
    """Graphs without parameters serve as the branches of If."""
    A, B = rand(3, seed=1), rand(3, seed=2)

    @graph()
    def First():
        return op.Identity(A)

    @graph()
    def Second():
        return op.Neg(B)

    @script()
    def fn(yes, no, X: FLOAT[3], c: BOOL):
        return X + op.If(c, then_branch=yes, else_branch=no)

    pairs = examples(lambda x, c: x + A if c else x - B, (rand(3), YES), (rand(3), NO))
    check(fn.specialize(yes=First, no=Second), pairs)


def test_called_in_branches():
    """Function parameters are called in the branches of a tensor if."""

    @inline
    def rectify(x):
        return op.Relu(x)

    @inline
    def negate(x):
        return -x

    @script(default_opset=op)
    def fn(yes, no, X: FLOAT["N"], c: BOOL):
        if c:
            y = yes(X)
        else:
            y = no(X)
        return y

    x = f32([-1, 2])
    pairs = examples(lambda x, c: np.maximum(x, 0) if c else -x, (x, YES), (x, NO))
    check(fn.specialize(yes=rectify, no=negate), pairs)


def test_sequence_map_body():
    """A SequenceMap body takes an element and an extra tensor."""

    @graph()
    def Affine(row, gain):
        return row * gain + 1

    @script()
    def fn(body, X: FLOAT["N", 3], gain: FLOAT[3]):
        rows = op.SplitToSequence(X, axis=0, keepdims=0)
        mapped = op.SequenceMap(rows, gain, body=body)
        return op.ConcatFromSequence(mapped, axis=0, new_axis=1)

    check(fn.specialize(body=Affine), examples(lambda x, g: x * g + 1, (rand(4, 3), rand(3))))


def test_factory_with_weights():
    """Two cells from one factory share a name but not their weights or sizes."""
    weights = [(rand(3, 4, seed=1), rand(4, 4, seed=2)), (rand(4, 2, seed=3), rand(2, 2, seed=4))]

    def make_cell(W, U):
        @graph()
        def Cell(h, x):
            h = op.Tanh(x @ W + h @ U)
            return h, h

        return Cell

    @script()
    def rnn(cell, h, X):
        _, states = op.Scan(h, X, body=cell, num_scan_inputs=1)
        return states

    @script(default_opset=op)
    def two_layers(lower, upper, X: FLOAT["N", 3], h0: FLOAT[4], h1: FLOAT[2]):
        return rnn(upper, h1, rnn(lower, h0, X))

    def reference(x, h0, h1):
        return rnn_states(rnn_states(x, *weights[0]), *weights[1])

    fn = two_layers.specialize(lower=make_cell(*weights[0]), upper=make_cell(*weights[1]))
    check(fn, examples(reference, (rand(5, 3), f32([0] * 4), f32([0] * 2))))


def test_body_with_branch_and_call():
    """A body branches on a tensor and calls a script."""

    @script(default_opset=op)
    def add(a, b):
        return a + b

    @graph()
    def SumOrReset(total, x):
        if x < 0:
            total = total * 0
        else:
            total = add(total, x)
        return total, total

    @script()
    def fn(body, X: FLOAT["N"]):
        _, sums = op.Scan(0.0, X, body=body, num_scan_inputs=1)
        return sums

    check(fn.specialize(body=SumOrReset), [((f32([1, 2, -1, 4, 5]),), (f32([1, 3, 0, 4, 9]),))])


def test_default_graph():
    """A graph parameter has a default, which a caller may override."""

    @graph()
    def Sum(acc, x):
        return acc + x, acc + x

    @graph()
    def Difference(acc, x):
        return acc - x, acc - x

    @script()
    def running(X, body=Sum):
        _, ys = op.Scan(0.0, X, body=body, num_scan_inputs=1)
        return ys

    @script(default_opset=op)
    def fn(X: FLOAT["N"], other=Difference):
        return running(X), running(X, body=other)

    check(fn, examples(lambda x: (x.cumsum(), -x.cumsum()), (f32([1, 2, 3]),)))


def test_lambda_argument():
    """Two lambdas written on one line are bound to two parameters."""

    @script(default_opset=op)
    def both(f, g, X: FLOAT["N"]):
        return f(X), g(X)

    fn = both.specialize(f=lambda x: op.Relu(x), g=lambda x: x * 3)
    check(fn, examples(lambda x: (np.maximum(x, 0), x * 3), (f32([-1, 2]),)))


def test_inline_calls_inline():
    """Inline functions call each other and take each other as arguments."""

    @inline
    def square(x):
        return x * x

    @inline
    def twice(f, x):
        return f(f(x))

    @inline
    def fourth_power_plus(x, offset=1):
        return twice(square, x) + offset

    @script(default_opset=op)
    def fn(f, X: FLOAT["N"]):
        return f(X), f(X, offset=5)

    check(fn.specialize(f=fourth_power_plus), examples(lambda x: (x**4 + 1, x**4 + 5), (rand(3),)))


def test_inline_name_clashes():
    """An inline function's parameters and locals do not touch the caller's variables."""

    @inline
    def mix(a, b):
        X = a - b
        a = X * 2
        y = a + 1
        return y

    @script(default_opset=op)
    def fn(f, X: FLOAT["N"], a: FLOAT["N"]):
        y = X * 10
        b = f(y, a)
        return f(b, X), X + a, y

    def reference(x, a):
        b = (x * 10 - a) * 2 + 1
        return (b - x) * 2 + 1, x + a, x * 10

    check(fn.specialize(f=mix), examples(reference, (f32([1, 2]), f32([5, 7]))))


def test_inline_with_early_return():
    """A return inside an inline function's branch leaves that function only."""

    @inline
    def collatz_step(n):
        if n % 2 == 0:
            return n / 2
        return 3 * n + 1

    @script(default_opset=op)
    def fn(step, n: INT64):
        count = n * 0
        while n != 1:
            n = step(n)
            count = count + 1
        return count

    pairs = [((i64(n),), (i64(steps),)) for n, steps in [(1, 0), (6, 8), (27, 111)]]
    with pytest.warns(ModelWarning, match="as in onnxscript"):
        check(fn.specialize(step=collatz_step), pairs)


def test_cell_in_python_loop():
    """A general RNN is a for loop that calls its cell parameter."""
    W, U = rand(3, 2, seed=1), rand(2, 2, seed=2)

    @inline
    def tanh_cell(h, x):
        h = op.Tanh(x @ W + h @ U)
        return h, h * 2

    @script(default_opset=op)
    def rnn(cell, X: FLOAT["N", 3], h: FLOAT[2]):
        ys = []
        for x in X:
            h, y = cell(h, x)
            ys.append(y)
        return h, stack(ys)

    def reference(x, h):
        return rnn_states(x, W, U)[-1], rnn_states(x, W, U) * 2

    check(rnn.specialize(cell=tanh_cell), examples(reference, (rand(4, 3), f32([0, 0]))))


def test_inline_static_recursion():
    """An inline function recurses on a Python integer."""

    @inline
    def power(x, n):
        if n == 1:
            return x
        return x * power(x, n - 1)

    @script(default_opset=op)
    def fn(f, X: FLOAT["N"]):
        return f(X, 3)

    check(fn.specialize(f=power), examples(lambda x: x**3, (rand(3),)))
