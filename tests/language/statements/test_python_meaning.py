"""Python that onnxscript refuses or converts to something else."""

import math
from typing import Optional

import numpy as np
import onnx
from onnxscript import BOOL, DOUBLE, FLOAT, INT64, opset17
from onnxscript import opset21 as op

from onnxscript_ext import script, stack
from tests.support.arrays import NO, YES, f32, i64, rand
from tests.support.comparing import assert_same
from tests.support.recurrences import rnn_states
from tests.support.scripts import check, check_as_python, examples


def test_parallel_assignment():
    """The whole right-hand side is evaluated before any name is bound."""

    @script(default_opset=op)
    def fn(n: INT64):
        a = n * 0
        b = a + 1
        for i in range(n):
            a, b = b, a + b
        return a

    fibonacci = i64([0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55])
    check(fn, examples(lambda n: fibonacci[n], (i64(10),), (i64(1),), (i64(0),)))


def test_augmented_assignment():
    """+=, *= and -= update a variable, also inside a loop."""

    @script(default_opset=op)
    def fn(X: FLOAT["N"], n: INT64):
        y = X + 1
        y *= 2
        for i in range(n):
            y += X
        y -= 3
        return y

    check(fn, examples(lambda x, n: (2 + int(n)) * x - 1, (rand(3), i64(4))))


def test_tuple_variables():
    """Tuples are values: stored, indexed, unpacked, splatted and returned."""

    @script()
    def fn(X: FLOAT["N"]):
        pair = (X + 1, X * 2)
        first, *rest = pair
        result = first - pair[-1], op.Concat(*pair, *rest, axis=0)
        return result

    check(fn, examples(lambda x: (1 - x, np.concatenate([x + 1, x * 2, x * 2])), (rand(3),)))


def test_double_literals():
    """A literal combined with a DOUBLE keeps all of its precision and range."""

    @script(default_opset=op)
    def fn(X: DOUBLE["N"]):
        return X * 0.1, X * 1e60

    check(fn, examples(lambda x: (x * 0.1, x * 1e60), (np.array([1.0, 3.0]),)))


def test_literal_arithmetic():
    """Arithmetic among Python numbers is Python's, and the result adapts to the tensor."""

    @script(default_opset=op)
    def fn(X: FLOAT["N"]):
        return X * (1 / 2), X + 2 * 3, 2**X, 1 / X

    check(fn, examples(lambda x: (x / 2, x + 6, np.exp2(x), 1 / x), (f32([0.5, 1, 3]),)))


def test_numbers_adapt_in_loops():
    """An accumulator started at 0 and the loop index both adapt to the tensor's type."""

    @script(default_opset=op)
    def fn(X: DOUBLE["N"], n: INT64):
        total = 0
        for i in range(n):
            total = total + X[i] * i
        return total

    check(fn, examples(lambda x, n: x[:n] @ np.arange(n), (np.array([0.1, 0.2, 0.7]), i64(3))))


def test_floor_division():
    """// rounds towards minus infinity and is exact on large integers."""

    @script(default_opset=op)
    def fn(A: INT64["N"], B: INT64["N"], X: FLOAT["N"]):
        return A // B, X // 2

    a, b = i64([-7, 7, -7, -8, 2**60 + 1]), i64([2, -2, -2, 2, 1])
    check(fn, examples(lambda a, b, x: (a // b, np.floor(x / 2)), (a, b, f32([-3, 3, -4, 0.5, 9]))))


def test_parameter_shadows_outer_name():
    """A parameter hides a module-level name, also when used as a condition."""

    @script(default_opset=op)
    def fn(X: FLOAT["N"], YES: BOOL):
        if YES:
            y = X + 1
        else:
            y = X - 1
        return y

    check(fn, examples(lambda x, c: x + 1 if c else x - 1, (rand(3), YES), (rand(3), NO)))


def test_closures_with_one_name():
    """Two scripts made by one factory stay distinct."""

    def make(factor):
        @script(default_opset=op)
        def scale(X):
            return X * factor

        return scale

    double, triple = make(2.0), make(3.0)

    @script(default_opset=op)
    def fn(X: FLOAT["N"]):
        return double(X), triple(X)

    check(fn, examples(lambda x: (2 * x, 3 * x), (rand(3),)))


def test_lambda_and_plain_functions():
    """Lambdas, local functions and undecorated straight-line helpers can be called."""

    def square(t):
        return t * t

    @script(default_opset=op)
    def fn(X: FLOAT["N"]):
        shift = lambda t: t + X  # noqa: E731

        def twice(t):
            return shift(shift(t))

        return square(twice(X))

    check(fn, examples(lambda x: 9 * x * x, (rand(3),)))


def test_call_inside_branch():
    """A called script makes its only call inside a branch and returns another's outputs."""

    @script(default_opset=op)
    def neighbours(X):
        return X - 1, X + 1

    @script(default_opset=op)
    def widen(X, wide):
        low, high = X, X
        if wide:
            low, high = neighbours(X)
        return low, high

    @script(default_opset=op)
    def fn(X: FLOAT["N"], wide: BOOL):
        return widen(X, wide)

    check(fn, examples(lambda x, w: (x - int(w), x + int(w)), (rand(3), YES), (rand(3), NO)))


def test_index_minus_one():
    """-1 is the last element when it is one of several indices."""

    @script(default_opset=op)
    def fn(X: FLOAT["N", 4]):
        return X[-1, 0], X[-1, 1:], X[1:, -1]

    check(fn, examples(lambda x: (x[-1, 0], x[-1, 1:], x[1:, -1]), (rand(3, 4),)))


def test_index_colon_none_ellipsis():
    """Bare colons, None and ... mean what they mean in NumPy."""

    @script(default_opset=op)
    def fn(X: FLOAT["N", 4]):
        return X[:, :], X[None], X[:, None, 1:], X[..., 0]

    check(fn, examples(lambda x: (x, x[None], x[:, None, 1:], x[:, 0]), (rand(3, 4),)))


def test_conditional_expression():
    """Only the chosen arm of `a if c else b` runs, and the arms may differ in length."""

    @script(default_opset=op)
    def fn(X: FLOAT["N"], i: INT64):
        return X[i] if i < 3 else -X[0], X[:1] if i == 1 else X

    def reference(x, i):
        return (x[1], x[:1]) if i == 1 else (-x[0], x)

    check(fn, examples(reference, (rand(3), i64(1)), (rand(3), i64(99))))


def test_and_or_not():
    """`and` and `or` short-circuit, so the left side can guard an index on the right."""

    @script(default_opset=op)
    def fn(X: FLOAT[3], i: INT64):
        score = i * 0
        if i < 3 and X[i] > 0:
            score = score + 1
        if not i < 3 or X[i] < 0:
            score = score + 10
        return score

    x = f32([1, -1, 0])
    check(fn, [((x, i64(i)), (i64(score),)) for i, score in [(0, 1), (1, 10), (2, 0), (99, 10)]])


def test_chained_comparison():
    """`0 <= x < 5` is both comparisons."""

    @script(default_opset=op)
    def fn(x: INT64):
        return 0 <= x < 5

    check(fn, examples(lambda x: int(x) in range(5), *[(i64(x),) for x in (-1, 0, 4, 5)]))


def test_early_return():
    """A return inside a branch ends the function."""

    @script(default_opset=op)
    def fn(x: FLOAT):
        if x < 0:
            return x * 0
        if x > 1:
            return x * 0 + 1
        return x

    check(fn, examples(lambda x: np.clip(x, 0, 1), *[(f32(x),) for x in (-2, 0.25, 3)]))


def test_if_on_python_values():
    """A condition on Python values is decided at conversion; the other side is not converted."""
    use_bias, bias, activation = False, None, "relu"

    @script()
    def fn(X: FLOAT["N"]):
        if use_bias:
            X = X + bias
        if bias is not None:
            X = X + bias
        if activation == "relu":
            return op.Relu(X)
        return op.Tanh(X)

    check(fn, examples(lambda x: np.maximum(x, 0), (f32([-1, 2]),)))


def test_branch_value_read_by_loop():
    """A value set in a branch is seen by a loop bound, and survives a loop that never runs."""

    @script(default_opset=op)
    def fn(X: FLOAT["N"], n: INT64, skip: BOOL):
        y = X
        z = X
        if skip:
            n = n * 0
            y = X + 100
            z = -X
        for i in range(n):
            y = X * 3
        return y, z

    def reference(x, n, skip):
        return (x + 100, -x) if skip else (x * 3, x)

    check(fn, examples(reference, (rand(3), i64(2), YES), (rand(3), i64(2), NO)))


def test_while_with_break():
    """A while loop that contains a break still tests its own condition."""

    @script(default_opset=op)
    def fn(n: INT64):
        count = n * 0
        more = count < n
        while more:
            count = count + 1
            more = count < n
            full = count >= 10
            if full:
                break
        return count

    check(fn, examples(lambda n: np.minimum(n, 10), *[(i64(n),) for n in (3, 50, 0)]))


def test_continue_and_break():
    """continue and break work anywhere in the body of a while on an expression."""

    @script(default_opset=op)
    def fn(X: INT64[5]):
        total = X[0] * 0
        i = total - 1
        while i < 4:
            i = i + 1
            if X[i] < 0:
                continue
            if X[i] == 0:
                break
            total = total + X[i]
        return total

    check(fn, [((i64([1, -5, 2, 0, 9]),), (i64(3),)), ((i64([1, 2, 3, 4, -5]),), (i64(10),))])


def test_loop_else():
    """The else clause of a loop runs unless the loop was left by break."""

    @script(default_opset=op)
    def fn(n: INT64):
        count = n * 0
        for i in range(n):
            count = count + 1
            full = count >= 5
            if full:
                break
        else:
            count = count + 100
        return count

    check(fn, examples(lambda n: n + 100 if n < 5 else i64(5), *[(i64(n),) for n in (3, 9, 0)]))


def test_return_inside_loop():
    """A return inside a loop ends the loop and the function."""

    @script(default_opset=op)
    def fn(X: FLOAT["N"], n: INT64):
        for i in range(n):
            if X[i] > 0:
                return X[i]
        return X[0] * 0

    check(fn, [((f32([-1, 2, 3]), i64(3)), (f32(2),)), ((f32([-1, -2]), i64(2)), (f32(0),))])


def test_range_start_stop_step():
    """range takes a start, a stop and a step of either sign."""

    @script(default_opset=op)
    def fn(start: INT64, stop: INT64, step: INT64):
        digits = start * 0
        for i in range(start, stop, step):
            digits = digits * 10 + i
        return digits

    def reference(start, stop, step):
        return i64(int("0" + "".join(map(str, range(start, stop, step)))))

    bounds = [(1, 8, 3), (9, 2, -2), (5, 5, 1), (5, 1, 1)]
    check(fn, examples(reference, *[tuple(map(i64, b)) for b in bounds]))


def test_for_over_tensor():
    """`for x in X` walks the first axis, which may be empty."""

    @script(default_opset=op)
    def fn(X: FLOAT["N", 3], h: FLOAT[3]):
        for x in X:
            h = h * 0.5 + x
        return h

    def reference(x, h):
        return h * 0.5 ** len(x) + f32(0.5 ** np.arange(len(x)))[::-1] @ x

    check(fn, examples(reference, *[(rand(n, 3), rand(3, seed=1)) for n in (4, 1, 0)]))


def test_zip_tensors():
    """zip walks tensors together and stops at the shorter."""

    @script(default_opset=op)
    def fn(X: FLOAT["N", 3], W: FLOAT["M"]):
        total = X[0] * 0
        for x, w in zip(X, W):
            total = total + w * x
        return total

    def reference(x, w):
        n = min(len(x), len(w))
        return w[:n] @ x[:n]

    check(fn, examples(reference, *[(rand(4, 3), rand(m, seed=1)) for m in (4, 2, 6)]))


def test_enumerate_tensor():
    """enumerate gives each row with its position."""

    @script(default_opset=op)
    def fn(X: INT64["N", 2]):
        total = X[0] * 0
        for i, x in enumerate(X):
            total = total + i * x
        return total

    check(fn, examples(lambda x: i64(range(len(x))) @ x, (i64([[1, 2], [3, 4], [5, 6]]),)))


def test_append_and_stack():
    """Values appended in a tensor loop are stacked along a new first axis."""
    W, U = rand(3, 2, seed=1), rand(2, 2, seed=2)

    @script()
    def fn(X: FLOAT["N", 3], h: FLOAT[2]):
        ys = []
        for x in X:
            h = op.Tanh(x @ W + h @ U)
            ys.append(h)
        return h, stack(ys)

    def reference(x, h):
        return rnn_states(x, W, U)[-1], rnn_states(x, W, U)

    check(fn, examples(reference, *[(rand(n, 3), f32([0, 0])) for n in (5, 1)]))


def test_loop_over_layers():
    """A loop over a Python list is unrolled, so shapes may differ from step to step."""
    layers = [(rand(3, 5, seed=1), rand(5, seed=2)), (rand(5, 2, seed=3), rand(2, seed=4))]

    @script()
    def fn(X: FLOAT["N", 3]):
        for depth, (W, B) in enumerate(layers):
            X = X @ W + B
            if depth < len(layers) - 1:
                X = op.Relu(X)
        return X

    def reference(x):
        (w0, b0), (w1, b1) = layers
        return np.maximum(x @ w0 + b0, 0) @ w1 + b1

    check(fn, examples(reference, (rand(4, 3),)))


def test_truth_values_count_beside_a_number():
    @script
    def fn(X: FLOAT["N"]):
        count = 0
        for x in X:
            count += x > 0
        share = sum(x > 1 for x in X) / len(X)
        return count + share, sum([X > 0, X > 1]), (1 - (X > 0)) * X, (X > 0) * 0.5 + (X > 1) * 1.0

    expected = (f32(7 / 3), i64([0, 1, 2]), f32([-1, 0, 0]), f32([0, 0.5, 1.5]))
    check(fn, [((f32([-1, 1, 2]),), expected)])


def test_an_optional_input_is_none_or_a_tensor():
    @script
    def fn(X: FLOAT[2], bias: Optional[FLOAT[2]]):
        y = X if bias is None else op.Add(X, bias * 2)
        if bias is not None:
            y = y + bias
        else:
            bias = -X
        return y, bias

    x = f32([1, 2])
    model = fn.to_model_proto()
    onnx.checker.check_model(model, full_check=True)
    for run in fn, fn.compile():
        assert_same(run(x, None), (x, -x))
        assert_same(run(x, x), (4 * x, x))


def test_a_scalar_is_found_in_a_dict_and_a_dtype_in_a_set():
    @script
    def fn(k: INT64):
        return k in {1: "a", 2: "b"}, k.dtype in {np.dtype(np.int64)}

    check(fn, [((i64(2),), (YES, YES)), ((i64(3),), (NO, YES))])


def test_functions_of_sizes():
    @script
    def fn(X: DOUBLE["N", "M"]):
        scale = np.sqrt(X.shape[1]) * np.prod(X.shape) + math.log(len(X)) + math.exp(len(X))
        return X * scale * hasattr(X, "sum") * (not hasattr(len(X), "__len__"))

    check_as_python(fn, (np.ones((2, 3)),))


def test_the_default_axis_of_dft_is_that_of_the_opset_written():
    @script(default_opset=opset17)
    def fn(X: FLOAT[1, 2, 4, 1]):
        return op.DFT(X)

    spectrum = np.fft.fft(rand(1, 2, 4))
    check(fn, [((rand(1, 2, 4, 1),), f32(np.stack([spectrum.real, spectrum.imag], -1)))])


def test_a_tensor_is_added_to_a_list_of_numbers():
    @script
    def fn(X: DOUBLE[2]):
        total = [1.0, 2.0]
        total += X
        return total

    check_as_python(fn, (np.array([3.0, 4.0]),))
