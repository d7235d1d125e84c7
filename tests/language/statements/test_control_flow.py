"""Branches and loops on tensors, against the same function run by plain Python on NumPy."""

import collections
import io
import itertools
from typing import ClassVar

import numpy as np
import pytest
from onnxscript import BOOL, DOUBLE, FLOAT, INT64
from onnxscript import opset21 as op

from onnxscript_ext import inline, scan, script, stack, unroll
from onnxscript_ext.errors import ModelWarning
from tests.support.arrays import NO, YES, f32, i64, rand
from tests.support.comparing import assert_same
from tests.support.models import operators, shape
from tests.support.scripts import check, check_as_python, examples
from tests.support.sessions import runner

Pair = collections.namedtuple("Pair", "low high")


def jumps_in_nested_loops(K, n):
    total = n * 0
    for i in range(n):
        for k in K:
            if k < 0:
                continue
            if k == i:
                break
            if k > 8:
                return total * 100 + k
            total += k
        else:
            total -= 1
    return total


def while_true(K, n):
    while True:
        n = n + 3
        if n > 10:
            break
    return n


def while_true_returns(K, n):
    while True:
        if n > 4:
            return n * 2
        n = n * 2 + 1


def while_else(K, n):
    i = 0
    while i < len(K):
        if K[i] == n:
            break
        i += 1
    else:
        i = -1
    return i


def python_counter_and_tensor_exit(K, n):
    steps = 0
    while steps < 5:
        steps += 1
        n = n * 2
        if n > 6:
            break
    return n, steps


def break_out_of_a_python_list(K, n):
    for k in [1, 2, 3]:
        if n > 4:
            break
        n = n + k
    else:
        n = -n
    return n


def partial_jump(K, n):
    if n > 1:
        if n > 3:
            return n
        y = n + 1
    else:
        y = n - 1
    return y * 2


def nested_state(K, n):
    state = {"pair": Pair(n, n), "list": [n, 0]}
    for k in K:
        low, high = state["pair"]
        state = {"list": [state["list"][1] + k, k], "pair": Pair(min(low, k), max(high, k))}
    return state["pair"], state["list"][0]


def reversed_and_zipped(K, n):
    total = n * 0
    for i, (a, b, c) in enumerate(zip(reversed(K), K[1:], range(2, 9, 2), strict=False), 1):
        total = total * 3 + i * a - b * c
    for i in reversed(range(1, n)):
        total = total * 2 + i
    return total


def conditions_of_any_type(K, n):
    a = n and n + 1
    b = n or 7
    c = 1 if n and len(K) > 2 and not K[2] > 2 else 2
    return a, b, c, 0 < n <= len(K) < 5, any(k > n for k in (1, 2)), all([n > 0, n < 3])


def number_meets_tensor(K, n):
    best = -1
    for k in K:
        if k > n:
            best = k
    return best + n


def last_item(K, n):
    for i in range(3):
        y = n + i
    return y, i


def starts_as_none(K, n):
    best = None
    for i in range(4):
        best = n * i if best is None else best + n
    return best


def walrus_and_match(K, n):
    while (half := n // 2) > 0:
        n = half
    match "ab":
        case "ab":
            n = n + (2 if n > 0 else 3)
    return n


def sizes_are_python_integers(K, n):
    size = len(K)
    return size / 2, size // 2, -size % 3, 2**size, size * 0.5 % -2, max(size, 2), int(size / 2)


def truth_by_identity(K, n):
    found = False
    for k in K:
        if k == n:
            found = True
    return n + 1 if found is True else n, found is not False


def sizes_in_tuples(K, n):
    return K.shape == (4,), K.shape[:1] != K[1:].shape, len(K) in (1, 4), n not in [0, 5]


def reductions(K, n):
    largest = max(K) if len(K) else n
    return largest, n + sum(K > 0), n + sum(k * k for k in K), isinstance(K, np.ndarray)


def numpy_makers(K, n):
    return np.zeros((len(K), 2)), np.ones_like(K) + np.arange(len(K)), np.full(n, 1.5, np.float32)


def python_integers_have_no_limit(K, n):
    power, total = 1, n * 0
    for _ in range(70):
        power = power * 2
        total = total + power % 7
    for i in range(70):
        total = total + 2**i % 5
    for i in range(2):
        try:
            total = total + int(1 / i)
        except ZeroDivisionError:
            total = total * 2
    return total


def many_early_returns(K, n):
    if n == 9:
        return n * 11
    if n == 8:
        return n * 10
    if n == 7:
        return n * 9
    m = n + 1
    if n == 6:
        return n * 8
    if n == 0:
        return n * 2
    if n == 1:
        return n * 3
    if n == 3:
        return n * 5
    if n == 4:
        return n * 6
    if n == 10:
        return n * 12
    if n == 11:
        return n * 13
    if n == 5:
        return n * 7
    return m


def reversed_range_beside_a_tensor(K, n):
    for i, k in zip(reversed(range(3)), K):
        n = n * 2 + i * k
    return n


def jumps_through_try(K, n):
    for k in K:
        try:
            if k > 2:
                break
        except KeyError:
            n = n * 0
        else:
            n = n + k
        finally:
            n = n + 10
    return n


@pytest.mark.parametrize(
    "function",
    [
        jumps_in_nested_loops,
        while_true,
        while_true_returns,
        while_else,
        python_counter_and_tensor_exit,
        break_out_of_a_python_list,
        partial_jump,
        nested_state,
        reversed_and_zipped,
        conditions_of_any_type,
        number_meets_tensor,
        last_item,
        starts_as_none,
        walrus_and_match,
        sizes_are_python_integers,
        jumps_through_try,
        many_early_returns,
        reversed_range_beside_a_tensor,
        sizes_in_tuples,
        reductions,
        numpy_makers,
        python_integers_have_no_limit,
        truth_by_identity,
    ],
)
@pytest.mark.parametrize("version", [13, 21])
def test_means_what_python_means(function, version):
    lists = [[], [2], [1, -3, 2, 0], [3, 1, 9, 4, 5]]
    inputs = [(i64(k), i64(n)) for k, n in itertools.product(lists, [0, 1, 2, 5])]
    fn = script(function).specialize(INT64["N"], INT64)
    model = check(fn, examples(function, *inputs), opset_version=version)
    assert model.opset_import[0].version == version


def rows_of(rows, *shape):
    return np.stack(rows) if rows else np.zeros((0, *shape), np.float32)


def test_for_over_a_tensor_is_a_scan_that_is_right_when_empty():
    @script
    def fn(X: FLOAT["T", "B"], h: FLOAT["B"]):
        ys = []
        for x in X:
            h = h + x
            ys.append(op.Concat(h, x, axis=0))
        return h, stack(ys)

    def reference(x, h):
        return h + x.sum(0), np.concatenate([h + x.cumsum(0), x], 1)

    sizes = [(3, 2), (0, 2), (3, 0)]
    model = check(fn, examples(reference, *[(rand(t, b), rand(b)) for t, b in sizes]))
    assert "Scan" in operators(model) and "Loop" not in operators(model)
    assert shape(model.graph.output[1]) == ["T", "2*B"]
    assert operators(fn.to_model_proto(X=FLOAT[3, "B"])) == ["Scan", "Add", "Concat"]


def test_state_that_grows_is_a_loop():
    @script
    def fn(X: FLOAT["T", 2], cache: FLOAT["P", 2]):
        for x in X:
            cache = op.Concat(cache, x[None], axis=0)
        return cache

    pairs = examples(
        lambda x, c: np.concatenate([c, x]), (rand(3, 2), rand(0, 2)), (rand(0, 2), rand(2, 2))
    )
    model = check(fn, pairs)
    assert "Loop" in operators(model)
    assert shape(model.graph.output[0]) == ["P + T", 2]


def test_a_history_that_starts_empty():
    @script
    def fn(X: FLOAT["T"]):
        history = np.zeros(0, np.float32)
        for i, x in enumerate(X):
            y = x + history[-1] if i > 0 else x
            history = op.Concat(history, y[None], axis=0)
        return history

    check(fn, examples(np.cumsum, (rand(4),), (rand(0),)))


def test_appending_some_steps_or_several_times():
    @script
    def fn(X: FLOAT["T", "D"]):
        kept, doubled = [], [X[:1].T[:, 0] * 0]
        for x in X:
            if x[0] > 0.9:
                break
            if x[0] > 0:
                kept.append(x)
            for scale in (1, 2):
                doubled.append(x * scale)
        return stack(kept), stack(doubled, axis=1)

    def reference(x):
        rows = list(itertools.takewhile(lambda row: row[0] <= 0.9, x))
        doubled = [x[0] * 0, *(row * scale for row in rows for scale in (1, 2))]
        return rows_of([row for row in rows if row[0] > 0], 2), np.stack(doubled, 1)

    inputs = [[[0.5, 1], [-1, 2], [0.2, 3], [1, 4], [0.1, 5]], [[-1, 1]], [[1, 1]]]
    check(fn, examples(reference, *[(f32(x),) for x in inputs]))


def test_nested_loops_fill_one_list():
    @script
    def fn(n: INT64, X: FLOAT["D"]):
        ys = []
        for i in range(n):
            for j in range(i):
                ys.append(X * j)
        return stack(ys)

    def reference(n, x):
        return rows_of([x * j for i in range(n) for j in range(i)], 2)

    check(fn, examples(reference, *[(i64(n), rand(2)) for n in (4, 1, 0)]))


def test_a_comprehension_over_a_tensor():
    @script
    def fn(X: FLOAT["T", "D"]):
        return stack([x * i for i, x in enumerate(X)])

    inputs = [(rand(3, 2),), (rand(0, 2),)]
    check(fn, examples(lambda x: x * f32(range(len(x)))[:, None], *inputs))


def test_a_long_range_is_one_loop_unless_python_needs_it():
    scales = [1.0, 2.0, 3.0]

    @script
    def fn(X: FLOAT[2]):
        for i in range(1000):
            X = X * 0.5 + i % 2
        for i in range(len(scales)):
            X = X * scales[i]
        parts, axis = [], 0
        for i in range(2):
            parts.append(X + i)
        for _ in range(2):
            X, axis = -X, axis + 1
        count = 0
        for i in range(50):
            count += i
        return parts[-1] * count, X[None, None].shape[axis], sum(parts)

    assert operators(check_as_python(fn, (rand(2),))).count("Loop") == 1


def test_unroll_forces_copies():
    @script
    def fn(X: FLOAT[2]):
        for _ in unroll(range(3)):
            X = X * 2
        return X

    assert operators(check(fn, examples(lambda x: 8 * x, (rand(2),)))) == ["Mul"] * 3


def test_a_range_that_draws_weights_draws_for_each_step():
    def weight(rng):
        return rng.normal(size=2).astype(np.float32)

    @script
    def fn(X: FLOAT[2]):
        rng = np.random.default_rng(0)
        for _ in range(3):
            X = X + weight(rng)
        return X

    check_as_python(fn, (rand(2),))


def test_an_array_indexed_by_the_step_takes_the_dtype_it_meets():
    W = np.random.default_rng(0).normal(size=(3, 2))

    @script
    def fn(X: FLOAT[2]):
        for i in range(3):
            X = X * W[i]
        return X

    model = check(fn, examples(lambda x: x * f32(W.prod(0)), (rand(2),)))
    assert operators(model).count("Loop") == 1


def test_a_number_is_a_tensor_once_its_variable_holds_one():
    @script
    def fn(X: DOUBLE["N"], K: INT64, c: BOOL):
        total = 0
        for x in X:
            total += x
        y = 7
        if c:
            y = K
        return total, y / 2

    empty = np.zeros(0)
    with pytest.warns(ModelWarning, match="as in onnxscript"):
        check(
            fn,
            [
                ((empty, i64(9), NO), (np.array(0.0), i64(3))),
                ((np.ones(2), i64(9), YES), (np.array(2.0), i64(4))),
            ],
        )


def test_a_rank_that_depends_on_the_run_is_left_out():
    @script
    def fn(X: FLOAT["N", 3]):
        total = 0
        for x in X:
            total = total + x
        return total

    with pytest.warns(ModelWarning, match="rank of `total`"):
        run = runner(fn.to_model_proto())
    for x, total in [(rand(2, 3), rand(2, 3).sum(0)), (rand(0, 3), f32(0))]:
        assert_same(run(x), total)
        assert_same(fn(x), total)
    check(fn.specialize(FLOAT[4, 3]), examples(lambda x: x.sum(0), (rand(4, 3),)))


def test_an_arm_that_the_shapes_rule_out_is_not_converted():
    @script
    def fn(X: FLOAT["N", 3]):
        if op.Shape(X)[1] == 4:
            X = X @ np.ones((4, 4), np.float32)
        return -X

    assert operators(check(fn, examples(np.negative, (rand(2, 3),)))) == ["Neg"]


def test_nested_loops_are_not_traced_exponentially_often():
    traces = io.StringIO()

    @inline
    def nest(depth, x, n):
        if depth == 0:
            traces.write(".")
            return op.Concat(x, x[:1], axis=0)
        for _ in range(n):
            x = nest(depth - 1, x, n)
        return x

    script(lambda x, n: nest(7, x, n)).specialize(FLOAT[1], INT64).to_model_proto()
    assert len(traces.getvalue()) <= 8


@pytest.mark.parametrize("length", ["N", 0, 1])
def test_loops_on_sizes_that_append_nothing(length):
    @script
    def fn(X):
        later, every, i = [], [], 0
        for k in range(len(X)):
            if k > 0:
                later.append(X[k])
        while i < len(X):
            every.append(X[i])
            i += 1
        return stack(later), stack(every)

    inputs = [(rand(n, 2),) for n in (0, 1, 3) if length in ("N", n)]
    check(fn.specialize(FLOAT[length, 2]), examples(lambda x: (x[1:], x), *inputs))


calls = 0


def test_a_range_whose_helpers_count_is_unrolled():
    class Log:
        seen: ClassVar = []

    def by_global():
        global calls
        calls += 1
        return calls

    def by_array(counter):
        counter += 1
        return int(counter)

    def by_class():
        Log.seen.append(None)
        return len(Log.seen)

    @script
    def fn(X: INT64):
        counter, first, before = np.zeros((), int), by_global(), by_class()
        for _ in range(3):
            X = X + by_global() - first
        for _ in range(3):
            X = X + by_array(counter)
        for _ in range(3):
            X = X + by_class() - before
        return X

    with pytest.warns(ModelWarning, match="is changed by the script"):
        check(fn, [((i64(0),), i64(18))])


def test_a_number_as_state_is_broadcast_though_only_one_arm_changes_it():
    @inline
    def step(total, x):
        if x[0] > 0:
            total = total + x
        return total, None

    fn = script(lambda X: scan(step, 0.0, X)[0]).specialize(FLOAT["T", "D"])
    check(fn, examples(lambda x: x[x[:, 0] > 0].sum(0), (rand(5, 2),), (-abs(rand(2, 2)),)))


def test_an_empty_list_in_a_dict():
    @script
    def fn(X: FLOAT["T", 2]):
        out = {"rows": []}
        for x in X:
            out["rows"].append(x)
        return stack(out["rows"])

    check(fn, examples(np.copy, (rand(0, 2),)))


def test_a_body_that_never_runs_may_index_the_empty_axis():
    @script
    def fn(X: FLOAT["T", "D"]):
        ys = []
        for i, x in enumerate(X):
            ys.append(op.Concat(x - X[0], X[(i + 1) % len(X)] * (1 / len(X)), axis=0))
        total, _ = scan(lambda total, x: (total + x - X[-1], None), 0.0, X, allow_empty=True)
        return stack(ys), stack([x - X[-1] for x in X]), total

    check(fn, [((rand(0, d),), (rand(0, 2 * d), rand(0, d), rand(d) * 0)) for d in (2, 0)])


def test_a_stack_keeps_the_sizes_of_its_rows_whatever_the_count():
    @script
    def fn(y: FLOAT["B"], n: INT64, X: FLOAT["T"]):
        def step(state, x):
            ys = []
            for _ in range(n % 4):
                ys.append(y)
            return state, op.ReduceSum(stack(ys), [0], keepdims=0)

        return scan(step, None, X, allow_empty=True)[1]

    check(fn, [((rand(2), i64(1), rand(t)), np.tile(rand(2), (t, 1))) for t in (0, 2)])


def test_an_arm_that_cannot_run_leaves_the_other_its_shape():
    @script
    def fn(X: FLOAT["T", "B"], keep: BOOL):
        ys = []
        for x in X:
            if keep:
                ys.append(x[-1] if len(x) > 0 else x[0])
        return stack(ys)

    check(fn, [((rand(3, 2), YES), rand(3, 2)[:, -1]), ((rand(3, 2), NO), f32([]))])
