"""`vmap` against a Python loop over the samples, in which NumPy runs the same function."""

import pickle

import numpy as np
import pytest
from onnxscript import FLOAT, INT64
from onnxscript import opset21 as op

from onnxscript_ext import from_onnx, grad, script, stack, vmap, while_loop
from tests.support.arrays import f32, i64
from tests.support.comparing import assert_close
from tests.support.models import operators
from tests.support.scripts import checked_model, refused
from tests.support.sessions import runner

RNG = np.random.default_rng(0)
W = RNG.standard_normal((3, 3), np.float32)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def looped(function, *args, in_axes=None):
    axes = in_axes or [0] * len(args)
    pairs = list(zip(args, axes, strict=True))
    count = next(a.shape[axis] for a, axis in pairs if axis is not None)
    samples = ([a if axis is None else a.take(k, axis) for a, axis in pairs] for k in range(count))
    results = [function(*sample) for sample in samples]
    if isinstance(results[0], tuple):
        return tuple(map(np.stack, zip(*results, strict=True)))
    return np.stack(results)


def check(one, *args, in_axes=None):
    """The model, which like an eager call agrees with a loop, and also runs on no samples."""
    mapped, expected = vmap(one, in_axes or 0), looped(one.function, *args, in_axes=in_axes)
    assert_close(mapped(*args), expected)
    model = checked_model(mapped)
    run, expected = runner(model), expected if isinstance(expected, tuple) else (expected,)
    axes = in_axes or [0] * len(args)
    empty = [a if k is None else a.take([], k) for a, k in zip(args, axes, strict=True)]
    for given, count in ((args, None), (empty, 0)):
        results = run(*given)
        results = results if isinstance(results, tuple | list) else [results]
        assert_close(list(results), [result[:count] for result in expected])
    return model


@script()
def recurrence(X: FLOAT["T", 3], h: FLOAT[3]):
    total = np.float32(0)
    for x in X:
        h = np.tanh(W @ h + x)
        total = total + h.sum()
    return h, total


@pytest.mark.parametrize("in_axes", [(0, 0), (0, None), (None, 0), (1, -1)])
def test_a_scan_stays_one_scan(in_axes):
    X, h = normal(4, 4, 3), normal(4, 3)
    args = [X[0] if in_axes[0] is None else X, {0: h, None: h[0], -1: h.T.copy()}[in_axes[1]]]
    assert operators(check(recurrence, *args, in_axes=in_axes)).count("Scan") == 1


def test_newton_stops_for_each_sample_by_itself():
    @script()
    def root(a: FLOAT):
        x, steps = a, 0
        while abs(x * x - a) > 1e-4 * a:
            x, steps = 0.5 * (x + a / x), steps + 1
        return x, steps

    found = operators(check(root, f32([1, 2, 1e4, 0])))
    assert found.count("Loop") == 1 and "Scan" not in found


def test_a_finished_sample_does_not_index_past_its_end():
    @script()
    def first_negative(x: FLOAT[4], i: INT64):
        while i < 4 and x[i] > 0:
            i += 1
        return i

    rows = f32([[1, 1, 1, 1], [1, -1, 1, 1], [1, 1, 1, -1]])
    assert "Scan" not in operators(check(first_negative, rows, i64([3, 0, 0])))


def test_counts_jumps_and_returns_depend_on_the_sample():
    @script()
    def walk(X: FLOAT["T", 3], n: INT64):
        total = X[0] * 0
        for t in range(n):
            if X[t, 0] > 1:
                break
            if X[t, 1] > 0:
                continue
            total = total + X[t]
            if total[2] < -1:
                return -total
        return total

    assert "Scan" not in operators(check(walk, normal(8, 5, 3), i64([0, 5, 3, 5, 1, 5, -2, 4])))


@pytest.mark.parametrize("index", [[0, 9, 2], [7, 8, 9], [0, 1, 2]])
def test_an_arm_sees_only_the_samples_that_take_it(index):
    @script()
    def guarded(x: FLOAT[3], i: INT64):
        return x[i] if i < 3 else x.sum()

    assert "Scan" not in operators(check(guarded, normal(3, 3), i64(index)))


@pytest.mark.parametrize("steps", [0, 3])
def test_shared_steps_with_state_that_grows_and_comes_to_differ(steps):
    @script()
    def grow(x: FLOAT[2], n: INT64):
        seen = np.zeros(1, np.float32)
        for _ in range(n):
            seen = np.concatenate([seen, x * seen.sum() + 1])
        return seen

    assert "Scan" not in operators(check(grow, normal(3, 2), np.array(steps), in_axes=(0, None)))


def test_a_ragged_middle_runs_sample_by_sample():
    @script()
    def positive(x: FLOAT[5], n: INT64):
        kept = x[x > 0]
        return kept.sum() * 2, (x[:n] ** 2).sum(), len(kept)

    check(positive, normal(4, 5), i64([0, 1, 5, 3]))


def test_a_ragged_result_is_refused_at_its_line():
    def positive(x):
        return x[x > 0] + 1  # <- here

    with refused("ragged"):
        vmap(positive)(normal(2, 3))


def test_indexing_and_assignment_by_the_sample():
    @script()
    def moved(x: FLOAT[2, 4, 3], i: INT64[2], j: INT64):
        y = x.copy()
        y[1, j] = x[0, i].sum(0)
        return y, x[:, i], x[..., j], np.clip(x, x[0, 0, 0], 1)

    model = check(moved, normal(3, 2, 4, 3), i64([[0, -1], [3, 3], [1, 2]]), i64([2, -1, 0]))
    assert "Scan" not in operators(model)


def test_nested_axes_and_keywords():
    def affine(p, x, *, scale):
        return {"y": (p["w"] @ x + p["b"]) * scale, "w": p["w"], "one": 1.5}

    p, x, scale = {"w": W, "b": normal(3, 4)}, normal(4, 3), normal(4)
    mapped = vmap(affine, ({"w": None, "b": 1}, 0), {"y": -1, "w": None, "one": 0})
    expected = {"y": (W @ x.T + p["b"]) * scale, "w": W, "one": np.full(4, 1.5, np.float32)}
    assert_close(mapped(p, x, scale=scale), expected)


def test_inside_itself_and_inside_a_loop():
    def halvings(a, b):
        return while_loop(lambda s: s[0] > b, lambda s: (s[0] / 2, s[1] + 1), (a, 0))[1]

    @script()
    def table(A: FLOAT["T", "N"], b: FLOAT["M"]):
        return np.stack([vmap(vmap(halvings, (None, 0)), (0, None))(a, b) for a in A])

    A, b = f32([[1, 9, 40], [3, 0.1, 17]]), f32([0.7, 5])
    expected = np.ceil(np.log2(A[..., None] / b)).clip(0).astype(np.int64)
    assert_close(table(A, b), expected)
    assert_close(table.compile()(A, b), expected)


def shrunk(x, w):
    while x > 1:
        x = np.sqrt(x - 1) * w
    return x


def test_the_gradient_of_a_while_for_each_sample():
    @script()
    def slopes(x: FLOAT["N"], w: FLOAT):
        return vmap(grad(shrunk, (0, 1)), (0, None))(x, w)

    @script()
    def of_the_sum(x: FLOAT["N"], w: FLOAT):
        return grad(lambda x, w: vmap(shrunk, (0, None))(x, w).sum(), (0, 1))(x, w)

    x, w, h = f32([0.5, 1.25, 9, 400]), f32(0.9), 1e-6
    exact = np.vectorize(shrunk)
    X, V = x.astype(np.float64), np.float64(w)
    by_x = f32((exact(X + h, V) - exact(X - h, V)) / (2 * h))
    by_w = f32((exact(X, V + h) - exact(X, V - h)) / (2 * h))
    assert "Scan" not in operators(checked_model(slopes))
    assert_close(slopes.compile()(x, w), (by_x, by_w), 1e-3)
    assert_close(slopes.compile()(x[:1], w), (by_x[:1], by_w[:1]), 1e-3)
    assert_close(of_the_sum.compile()(x, w), (by_x, f32(by_w.sum())), 1e-3)


def test_a_guarded_root_keeps_the_gradient_finite():
    def root(x):
        return np.sqrt(x) if x > 0 else -x

    x = f32([4, 0, -1])
    assert_close(grad(lambda x: vmap(root)(x).sum())(x), f32([0.25, -1, -1]))
    assert_close(vmap(grad(root))(x), f32([0.25, -1, -1]))


def test_rows_that_a_while_stacks_can_be_read():
    @script()
    def halves(x: FLOAT):
        seen = []
        while x > 1:
            x = x / 2
            seen.append(x)
        rows = np.stack(seen)
        return rows[0], rows[-1], rows.sum()

    check(halves, f32([3, 40, 1.5]))


def test_a_model_gets_a_new_axis_and_can_be_pickled():
    mapped = pickle.loads(pickle.dumps(vmap(from_onnx(recurrence.to_model_proto()), (1, 0))))
    shape = mapped.to_model_proto().graph.input[0].type.tensor_type.shape
    assert [d.dim_param or d.dim_value for d in shape.dim] == ["T", "batch", 3]
    X, h = normal(5, 2, 3), normal(2, 3)
    assert_close(mapped(X, h), looped(recurrence.function, X, h, in_axes=(1, 0)))


def test_defaults_of_a_script_are_shared():
    @script()
    def scaled(x: FLOAT[3], factor: float = 2.0):
        return x * factor

    assert_close(vmap(scaled)(W), W * 2)
    assert_close(vmap(scaled, (1,)).compile()(W), W.T * 2)


def test_each_sample_draws_its_own_numbers():
    def noisy(x):
        return (
            op.RandomNormal(shape=[2]),
            op.RandomUniformLike(W),
            op.Multinomial(W, sample_size=30),
        )

    for draws in vmap(noisy)(normal(4)):
        assert len(np.unique(draws, axis=0)) == 4


def test_one_sample_is_not_broadcast_against_many():
    @script()
    def added(a: FLOAT["N"], b: FLOAT["M"]):
        return vmap(np.add)(a, b)

    assert_close(added.compile()(f32([1, 2]), f32([3, 4])), f32([4, 6]))
    with pytest.raises(Exception, match="Reshape"):
        added.compile()(f32([1, 2]), f32([3, 4])[:1])


@pytest.mark.parametrize(
    ("options", "args", "words"),
    [
        ({}, (W, W[:2]), r"`args\[0\]` has 3 and `args\[1\]` has 2"),
        ({}, (W, 2.0), "None in `in_axes`"),
        ({"in_axes": 2}, (W, W), "axis 2 of"),
        ({"in_axes": (0,)}, (W, W), "nest the axes"),
        ({"in_axes": None}, (W, W), "no argument to map"),
        ({"in_axes": "0"}, (W, W), "integers and None"),
        ({"out_axes": None}, (W, W), "depends on the sample"),
        ({"out_axes": 2}, (W, W), "no axis 2"),
    ],
)
def test_bad_arguments(options, args, words):
    with refused(words):
        vmap(np.add, **options)(*args)  # <- here


def test_the_function_may_not_change_python_state():
    seen = []

    def remember(x):
        seen.append(x)
        return x

    @script()
    def main(x: FLOAT["N"]):
        return vmap(remember)(x) + seen[0]  # <- here

    with refused("seen|list|escaped"):
        main.to_model_proto()


def test_a_normalization_whose_scale_differs_by_row():
    scale = normal(2, 1, 3)

    def normalized(x):
        return op.LayerNormalization(op.AveragePool(x, kernel_shape=[1]), scale)

    xs = normal(4, 2, 1, 3)
    standard = (xs - xs.mean(-1, keepdims=True)) / np.sqrt(xs.var(-1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(vmap(normalized)(xs), standard * scale, atol=1e-4)


def test_a_fallback_whose_rank_is_inferred_only_for_one_sample():
    def body(h, X, rows):
        for _ in rows:
            kept, total, count = [], 1, 0
            while count < len(rows):
                count += 1
                total = total + rows
                if h:
                    kept.append(rows)
            h = op.ReduceSum(stack(kept), [0, 2], keepdims=0)[-1]
        return h, rows

    @script
    def one(X: FLOAT["T", 3], h: FLOAT):
        rows = op.Expand(h[None, None, None], [1, len(X), 3])
        return op.Scan(h, X, rows, body=body, num_scan_inputs=1)

    given = normal(2, 2, 3), f32([1, 2])
    assert_close(vmap(one).compile()(*given), looped(one, *given))
