"""Undecorated functions that a script calls, which are converted too."""

import collections
import contextlib
import dataclasses
import functools
import importlib.util
import itertools
import types
from typing import Optional

import numpy as np
import pytest
from onnxscript import FLOAT, FLOAT16, INT64
from onnxscript import opset21 as op

from onnxscript_ext import ModelWarning, cond, inline, scan, script, stack, while_loop
from onnxscript_ext.language.statements import helpers
from onnxscript_ext.tensors.tensor import Tensor
from tests.support.arrays import f32, i64, rand
from tests.support.models import operators
from tests.support.scripts import check, check_as_python, examples, refused, warned

BOTH_SIGNS = ((f32([1, 2]),), (f32([-3, 2]),))


def magnitude(x, scale=1.0, *, shift=0.0):
    if x[0] < 0:
        return -x * scale + shift
    return x * scale + shift


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


class Base:
    def apply(self, x):
        return magnitude(x)


class Gate(Base):
    def __init__(self, limit=0.0):
        self.__limit = limit

    def __call__(self, x):
        if x[0] > self.__limit:
            return super().apply(x) + self.__twice(x)
        return x

    def __twice(self, x):
        return x * 2 if x[1] > 0 else x

    def __getitem__(self, x):
        return magnitude(x)

    @staticmethod
    def static(x):
        return magnitude(x)

    @classmethod
    def of_class(cls, x):
        return cls.static(x) if x[1] > 0 else x


@dataclasses.dataclass
class Lazy:
    x: object

    @property
    def value(self):
        return self.x if self.x[0] > 0 else -self.x


class Eager:
    def __init__(self, x):
        self.value = x if x[0] > 0 else -x


def power(x, n):
    if n == 0:
        return magnitude(x)
    return x * power(x, n - 1)


def scaled_by(k):
    return lambda x: x * k if x[0] > 0 else x


@pytest.mark.parametrize(
    "helper",
    [
        magnitude,
        lambda x: magnitude(x, shift=2.0, scale=3.0),
        functools.partial(magnitude, scale=3.0),
        logged(logged(magnitude)),
        Gate(),
        Gate().apply,
        Gate.static,
        Gate.of_class,
        lambda x: Gate()[x],
        lambda x: Lazy(x).value,
        lambda x: Eager(x).value,
        lambda x: power(x, 3),
        scaled_by(3.0),
        lambda x: functools.reduce(magnitude, [x, 2.0]),
        lambda x: sum(map(magnitude, [x, -x])),
    ],
)
def test_each_kind_of_callable_branches_on_a_tensor(helper):
    @script
    def fn(x: FLOAT[2]):
        return helper(x)

    assert "If" in operators(check_as_python(fn, *BOTH_SIGNS))


def test_the_functions_given_to_control_flow_are_converted():
    def step(h, x):
        h = magnitude(h + x)
        return h, h

    def halve(x):
        if x[0] > 8:
            return x / 4
        return x / 2

    @script
    def fn(X: FLOAT["T", 2]):
        h, _ = scan(step, X[0], X)
        h = while_loop(lambda x: x[0] > 1 and x[1] != 0, halve, h * 20)
        return cond(h[1] > 0, magnitude, Gate(), h)

    def reference(X):
        h = functools.reduce(lambda h, x: magnitude(h + x), X, X[0]) * 20
        while h[0] > 1 and h[1] != 0:
            h = halve(h)
        return magnitude(h) if h[1] > 0 else Gate()(h)

    check(fn, examples(reference, (rand(4, 2),), (-rand(3, 2, seed=1),)))


def test_a_helper_loops_on_tensors():
    def running_sums(X):
        total, sums = np.zeros(2, np.float32), []
        for x in X:
            if x[0] < 0:
                continue
            total = total + x
            sums.append(total)
        return stack(sums)

    def root(a):
        x = a
        while True:
            x = (x + a / x) / 2
            if abs(x * x - a) < 1e-3:
                return x

    @script
    def fn(X: FLOAT["T", 2], a: FLOAT):
        return running_sums(X), root(a)

    X = f32([[1, 2], [-1, 5], [3, 4]])
    pairs = [((X, f32(9)), (f32([[1, 2], [4, 6]]), root(f32(9))))]
    check(fn, [*pairs, ((X[:0], f32(1)), (X[:0], f32(1)))])


@functools.singledispatch
def weight_of(value):
    return 1.0


weight_of.register(int, lambda value: 2.0)
weight_of.register(np.ndarray, lambda value: 4.0)


def kinds_of(*values):
    for value in values:
        yield 2.0 if isinstance(value, int) else 4.0 if type(value) is np.ndarray else 1.0


def by_pattern(value):
    array = np.ndarray
    match value:
        case array():
            return 4.0
        case int():
            return 2.0
    return 1.0


@pytest.mark.parametrize("test", [weight_of, lambda value: next(kinds_of(value)), by_pattern])
def test_type_tests_see_arrays_and_integers(test):
    @script
    def fn(X: FLOAT[2]):
        for i in range(3):
            X = X * test(i) + test(X)
        return X

    check_as_python(fn, (rand(2),))


def test_a_tensor_is_also_a_tensor():
    def twice(x):
        return x * 2 if isinstance(x, str | Tensor) and not isinstance(len(x), Tensor) else x

    @script
    def fn(X: FLOAT["N"]):
        return twice(X)

    check(fn, examples(lambda x: x * 2, (rand(2),)))


def test_a_helper_tests_an_optional():
    def biased(x, b=None):
        if b is not None:
            x = x + b
        return x

    @script
    def fn(X: FLOAT[2], b: Optional[FLOAT[2]]):
        return biased(X, b)

    run, X = fn.compile(), f32([1, 2])
    assert run(X, None).tolist() == [1, 2] and run(X, X).tolist() == [2, 4]


def test_free_names_are_looked_up_at_the_call():
    scale = 2.0

    def helper(x):
        return x * scale

    @script
    def fn(X: FLOAT[2]):
        return helper(X)

    check_as_python(fn, (rand(2),))
    scale = 3.0
    assert fn(f32([1, 1])).tolist() == [3, 3]


def test_adding_to_an_argument_warns_only_if_the_calling_lambda_reads_it_again():
    def bumped(x):
        x += 1  # <- here
        return x

    X = f32([1, 2])
    assert script(lambda X: bumped(X))(X).tolist() == (X + 1).tolist()
    with warned("`X` shares the old one"):
        assert script(lambda X: bumped(X) + X)(X).tolist() == [3, 5]


count = 0


def test_a_helper_assigns_a_global():
    def counted(x, times):
        global count
        for _ in range(times):
            if times > 1:
                count += 1
        return magnitude(x) if x[1] > 0 else x

    @script
    def fn(X: FLOAT[2]):
        return counted(X, 3)

    before = count
    assert fn(f32([-1, 2])).tolist() == [1, -2] and count == before + 3


def test_python_runs_every_loop_that_it_can():
    def layers(X, h):
        rows = []
        for i, x in enumerate(X):
            rows.append(x * [2.0, 3.0][i])
        for _ in range(3):
            h = h @ h
        return rows[0] + rows[-1] + len(rows), h

    @script
    def fn(X: FLOAT[2, 2]):
        return layers(X, X)

    found = operators(check_as_python(fn, (rand(2, 2),)))
    assert found.count("MatMul") == 3 and not {"Loop", "Scan"} & set(found)


def test_plain_python_is_not_held_to_the_limit_on_unrolling(monkeypatch):
    monkeypatch.setattr("onnxscript_ext.tensors.known.MAX_UNROLL", 10)

    def table():
        total = steps = 0
        for k in range(50):
            total += k
        while steps < 50:
            steps += 1
        return total + steps

    def endless(x):
        for _ in itertools.count():  # <- here
            if x[0] > 0:
                break
        return x

    @script
    def fn(X: FLOAT[2], finish=lambda x: x):
        return finish(X + table())

    check_as_python(fn, (rand(2),))
    with refused("Python would run this loop more than"):
        fn.to_model_proto(finish=endless)


def with_locals(x, k=2.0):
    if k > 0:
        return (lambda x, k: x * k)(**locals())


def with_finally(x):
    try:
        raise KeyError
    finally:
        return x * 2 if isinstance(x, np.ndarray) else x  # noqa: B012


@contextlib.contextmanager
def nested(stack):
    stack.append(2.0)
    yield stack[-1]
    stack.pop()


def with_context(x):
    with nested([]) as k:
        return x * k


@pytest.mark.parametrize(
    "helper", [with_locals, with_finally, with_context, eval("lambda x: x * 2")]
)
def test_what_the_rewrite_lacks_still_runs(helper):
    @script
    def fn(X: FLOAT[2]):
        return helper(X)

    check(fn, examples(lambda x: x * 2, (rand(2),)))


def test_a_step_may_change_an_object_and_put_it_back():
    scope = types.SimpleNamespace(depth=0)

    def step(h, x):
        scope.depth += 1
        h = h + x * scope.depth
        scope.depth -= 1
        return h, None

    @script
    def fn(X: FLOAT["T", 2]):
        return scan(step, X[0], X)[0]

    check(fn, examples(lambda x: x[0] + x.sum(0), (rand(3, 2),)))


def test_a_decorated_function_in_a_helper_is_still_decorated():
    def make():
        @inline
        def repeat(x):
            for _ in range(50):
                x = x * 0.99
            return x

        return repeat

    @script
    def fn(X: FLOAT[2]):
        return make()(X)

    assert "Loop" in operators(check(fn, examples(lambda x: x * 0.99**50, (rand(2),))))


@pytest.mark.parametrize(("name", "is_converted"), [("their_layers", True), ("scipy.fake", False)])
def test_the_module_decides_and_not_the_folder(tmp_path, name, is_converted):
    path = tmp_path / "site-packages" / "layers.py"
    path.parent.mkdir()
    path.write_text("def relu(x):\n    return x if x[0] > 0 else x * 0\n")
    spec = importlib.util.spec_from_file_location(name, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)

    @script
    def fn(X: FLOAT[2]):
        return module.relu(X)  # <- here

    with contextlib.nullcontext() if is_converted else refused("a library"):
        check_as_python(fn, *BOTH_SIGNS)


def test_a_helper_is_rewritten_once(monkeypatch):
    calls, real = [], helpers.compile_rewritten
    monkeypatch.setattr(
        helpers, "compile_rewritten", lambda *a, **k: calls.append(a) or real(*a, **k)
    )

    def make(k):
        return lambda x: x * k

    for k in (2.0, 3.0):
        assert inline(lambda x, f: f(f(x)))(f32(1), make(k)) == k * k
    assert len(calls) == 1


def test_an_error_names_the_helper_and_its_caller():
    def wrong(x):
        if x[0] > 0:
            return x @ np.ones((3, 3))  # <- here
        return x

    @script
    def fn(X: FLOAT[2]):
        return wrong(X)

    with refused(r"(?s)in wrong.*called from .* in fn"):
        fn.to_model_proto()


# Refusals that are caught


def catches_all(x):
    try:
        return np.linalg.svd(x[None])[1]  # <- here
    except Exception:
        return 0.0


def suppresses(x):
    with contextlib.suppress(Exception):
        return x.tobytes()[0]
    return 0.0


def test_a_refusal_that_is_caught_warns():
    @script
    def fn(X: FLOAT[2]):
        return X + catches_all(X)

    with warned("`catches_all` caught this refusal"):
        fn.to_model_proto()


def test_a_missing_method_of_arrays_that_is_suppressed_warns():
    @script
    def fn(X: FLOAT[2]):
        return X + suppresses(X)

    with pytest.warns(ModelWarning, match="`suppresses` caught .* `tobytes`"):
        fn.to_model_proto()


def test_an_error_that_an_array_would_raise_too_is_caught_in_silence():
    def plain(x):
        try:
            return x.detach()
        except AttributeError:
            return x

    @script
    def fn(X: FLOAT[2]):
        return plain(X) + 1

    check_as_python(fn, (rand(2),))


def test_a_range_is_unrolled_if_that_spares_a_caught_refusal():
    @script
    def fn(X: FLOAT[2]):
        for i in range(3):
            X = X * 2 + np.array_equal(i, 1)
        return X

    check_as_python(fn, (rand(2),))


def test_a_helper_cannot_catch_what_only_one_branch_raises():
    def checked(x):
        try:
            if x[0] < 0:
                raise ValueError("negative")  # <- here
        except ValueError:
            return -x
        return x

    @script
    def fn(X: FLOAT[2]):
        return checked(X)

    with refused("negative"):
        fn.to_model_proto()


# Copies in place of a Loop


@pytest.mark.parametrize("part", ["emit", "has_tensor_work", "LoopState.settle"])
def test_an_error_of_the_converters_does_not_unroll_a_loop(monkeypatch, part):
    def broken(*args, **kwargs):
        raise KeyError("planted")

    @script
    def fn(X: FLOAT[2]):
        for _ in range(500):  # <- here
            X = X * 0.5
        return X

    monkeypatch.setattr(f"onnxscript_ext.language.statements.loops.loop_lowering.{part}", broken)
    with refused("KeyError: 'planted'"):
        fn.to_model_proto()


@pytest.mark.parametrize(
    "use",
    [
        lambda i: i.bit_length(),
        lambda i: round(i / 3, 1),
        lambda i: {}["missing"] if i > 5 else 1,
        lambda i: [][0] if i > 5 else 1,
        lambda i: len(range(None)) if i > 5 else 1,
        lambda i: i + None if i > 5 else 1,
        lambda i: (i + 2**70) % 3,
        lambda i: op.Relu() if i > 5 else 1,
        lambda i: len(list(zip(i, i, strict=False))) if i > 5 else 1,
    ],
)
def test_an_error_of_the_users_does(use):
    @script
    def fn(X: FLOAT[2]):
        for i in range(3):
            X = X + use(i)
        return X

    check_as_python(fn, (rand(2),))


# Identity, not spelling


def test_a_function_is_not_taken_for_the_builtin_of_its_name():
    def print(values, x):
        values.append(x)

    def list(values):
        return next(values)

    def stack(values):
        return next(values)

    class ndarray:
        pass

    @script
    def fn(X: FLOAT[2]):
        values = []
        print(values, list(X * k for k in (2, 3)) + stack(X * k for k in (5, 7)))
        match X:
            case ndarray():
                return X
        return values[0]

    check_as_python(fn, (rand(2),))


def test_a_builtin_is_known_under_another_name(capsys):
    total, joined, show = sum, stack, print

    @script
    def fn(X: FLOAT["T", 2]):
        show(f"{X[0, 0]:.1f}")
        return total(x * 2 for x in X), joined(x + 1 for x in X)

    check(fn, examples(lambda x: (2 * x.sum(0), x + 1), (f32([[1, 2], [3, 4]]),)))
    assert capsys.readouterr().out == "1.0\n"


def test_a_function_named_max_may_keep_its_lambda():
    def max(function):
        return function

    @script
    def fn(X: FLOAT[2], c: INT64):
        y = X
        later = max(lambda: y)
        if c > 0:
            y = X * 2
        return later()

    check_as_python(fn, (rand(2), i64(1)), (rand(2), i64(0)))


# A dtype as a key

F16, F32 = np.dtype("float16"), np.dtype("float32")


def stored(dtype):
    table = {F32: 1.0, F16: 1.0}
    table[dtype] += 1.0
    return table[F32] + 10 * len(table)


def stored_by_dtype(dtype):
    table = {dtype: 3.0}
    return table.get(F32, 0.0) + (F32 in table) + {1: 5.0}.get(F32, 0.0)


@pytest.mark.parametrize(
    "look_up",
    [
        lambda dtype: {F16: 1.0, F32: 2.0}[dtype],
        lambda dtype: {F32: 2.0}.get(dtype, 0.0),
        lambda dtype: {F32: 2.0}.pop(dtype, 0.0),
        lambda dtype: {F32: 2.0}.setdefault(dtype, 0.0),
        lambda dtype: {(F32, "a"): 2.0, (F16, "a"): 1.0}[dtype, "a"],
        lambda dtype: collections.defaultdict(float, {F32: 2.0})[dtype],
        lambda dtype: types.MappingProxyType({F32: 2.0}).get(dtype, 0.0),
        lambda dtype: 2.0 if dtype in {F32: 0}.keys() else 0.0,
        lambda dtype: 2.0 if (dtype, 1) not in frozenset([(F32, 1)]) else 0.0,
        stored,
        stored_by_dtype,
    ],
)
@pytest.mark.parametrize("kind", [FLOAT, FLOAT16])
def test_a_dtype_finds_numpys(look_up, kind):
    @script
    def fn(X: kind[2]):
        return X + look_up(X.dtype)

    check_as_python(fn, (np.ones(2, kind.dtype.numpy()),))


def test_a_dtype_still_finds_the_code():
    @script
    def fn(X: FLOAT[2]):
        return X + {FLOAT.dtype: 2.0}[X.dtype] + {1: 3.0}.get(X.dtype) + (X.dtype in {1})

    check(fn, examples(lambda x: x + 6, (rand(2),)))
