"""What `grad` and its relatives take, give and refuse. The expected values are worked by hand."""

import dataclasses
import functools
import pickle
from unittest import mock

import numpy as np
import pytest
from onnxscript import DOUBLE, FLOAT, INT64
from onnxscript import opset21 as op

from onnxscript_ext import (
    ConversionError,
    Script,
    custom_vjp,
    from_onnx,
    grad,
    jacobian,
    scan,
    script,
    stop_gradient,
    value_and_grad,
    vjp,
    vmap,
)
from onnxscript_ext.language.transformed import eager
from tests.support.comparing import assert_same
from tests.support.models import operators, parse
from tests.support.scripts import check_compiled, checked_model, refused

x = np.array([0.5, -1.0, 2.0])
A = np.arange(6.0).reshape(2, 3)


@script()
def weighted(x: DOUBLE["N"], w: DOUBLE["M"]):
    return (x * x * w).sum()


@pytest.mark.parametrize(("n", "m"), [(3, 3), (3, 1), (1, 3), (0, 1)])
def test_a_script_gives_a_script_whose_symbols_may_be_1(n, m):
    both = grad(weighted, (0, 1))
    assert isinstance(both, Script)
    a, w = x[:n], x[:m] + 3
    dx, dw = np.broadcast_arrays(2 * a * w, a * a)
    want = (dx.sum(keepdims=True) if n == 1 else dx, dw.sum(keepdims=True) if m == 1 else dw)
    check_compiled(both, (a, w), want)


def test_equal_symbols_need_no_sum_at_run_time():
    model = checked_model(grad(weighted.specialize(DOUBLE["N"], DOUBLE["N"])))
    assert not {"Compress", "ReduceSum"} & set(operators(model.graph))


def test_a_transformed_script_is_specialised_pickled_and_called_by_name():
    derivative = pickle.loads(pickle.dumps(grad(weighted)))
    assert_same(derivative(w=x, x=x), 2 * x * x)
    assert_same(derivative.specialize(w=x).compile()(x), 2 * x * x)


@dataclasses.dataclass
class Layer:
    weight: np.ndarray
    bias: np.ndarray | None


def test_a_gradient_is_nested_as_its_argument_is():
    def loss(scale, parameters):
        return (parameters["layer"].weight * scale).sum(), {"twice": parameters["unused"][0] * 2}

    given = {"layer": Layer(x, None), "unused": [np.ones(2, np.float32)]}
    (value, aux), gradient = value_and_grad(loss, -1, has_aux=True)(3, given)
    assert_same((value, aux), (3 * x.sum(), {"twice": np.full(2, 2, np.float32)}))
    assert_same(gradient["layer"].weight, np.full(3, 3.0))
    assert gradient["layer"].bias is None
    assert_same(gradient["unused"][0], np.zeros(2, np.float32))


def test_derivatives_of_any_order_at_a_python_number():
    assert grad(grad(grad(lambda x: x * x * x * x)))(2.0) == 48


def test_an_inner_gradient_does_not_confuse_its_argument_with_an_outer_one():
    assert grad(lambda x: x * grad(lambda y: x + y)(x))(1.0) == 1
    assert grad(lambda x: x * grad(lambda y: x * y)(x))(3.0) == 6


def test_eager_calls_see_each_change_of_what_the_function_captures():
    weights, options = np.ones(3), {"power": 1}
    derivative = grad(lambda x: (x * (weights * 2) ** options["power"]).sum())
    assert_same(derivative(x), np.full(3, 2.0))
    weights[:] = 3
    assert_same(derivative(x), np.full(3, 6.0))
    options["power"] = 2
    assert_same(derivative(x), np.full(3, 36.0))


def test_eager_calls_trace_once_for_arguments_of_the_same_types():
    derivative = grad(lambda layer: (layer.weight * layer.weight).sum())
    with mock.patch.object(eager, "_traced", wraps=eager._traced) as traces:
        for weight in (x, x + 1, x[:2]):
            assert_same(derivative(Layer(weight, None)).weight, 2 * weight)
    assert traces.call_count == 2


def test_jacobians():
    assert_same(jacobian(lambda x: A @ (x * x))(x), 2 * A * x)
    assert_same(jacobian(grad(lambda x: (x * x * x).sum()))(x), np.diag(6 * x))
    nested = jacobian(lambda a, s: {"y": a * s, "sum": s * s}, (0, 1))(A, np.float64(2))
    assert_same(nested["y"], (2 * np.eye(6).reshape(2, 3, 2, 3), A))
    assert_same(nested["sum"], (np.zeros((2, 3)), np.float64(4)))


def test_the_jacobian_of_a_scan_with_a_symbolic_length():
    @script()
    def products(x: DOUBLE["T"]):
        return scan(lambda p, item: (p * item, p * item), 1.0, x)[1]

    check_compiled(jacobian(products), (x,), np.tril(np.cumprod(x)[:, None] / x))


def test_vjp_eagerly_and_in_a_script():
    y, pullback, aux = vjp(lambda x, a: (a @ (x * x), x + 1), x, A, has_aux=True)
    assert_same((y, aux), (A @ (x * x), x + 1))
    for v in np.eye(2):
        assert_same(pullback(v), (2 * x * (v @ A), np.outer(v, x * x)))

    @script()
    def twice(x: DOUBLE[3], v: DOUBLE[2]):
        _, pullback = vjp(lambda x: A @ (x * x), x)
        return pullback(v)[0] + pullback(2 * v)[0]

    check_compiled(twice, (x, x[:2]), 6 * x * (x[:2] @ A))


def noisy(x):
    for _ in range(x.shape[0]):
        if x.sum() > -100:
            x = x * op.RandomUniformLike(x, low=0.5, high=1.5)
    return x


def test_the_way_back_sees_the_same_random_numbers():
    ones = np.ones(4, np.float32)
    y, pullback = vjp(noisy, ones)
    assert_same(pullback(ones)[0], y)

    @script()
    def loss(x: FLOAT["N"]):
        y = noisy(x)
        return y.sum(), y

    gradient, y = grad(loss, has_aux=True).compile()(ones)
    assert_same(gradient, y)
    assert len(set(y)) == 4


def test_stop_gradient_at_any_depth():
    def loss(x):
        _, ys = scan(lambda s, item: (s, item * stop_gradient({"a": item})["a"]), 0.0, x)
        return ys.sum()

    assert_same(grad(loss)(x), x)
    assert_same(grad(lambda x: grad(loss)(x).sum())(x), np.zeros(3))
    assert_same(grad(lambda x: vmap(lambda a: a * stop_gradient(a))(x).sum())(x), x)
    assert "StopGradient" not in operators(checked_model(script()(loss), x=DOUBLE["T"]).graph)


@functools.partial(custom_vjp, nondiff_argnums=(0,))
def fixed_point(f, a, guess):
    while abs(f(a, guess) - guess) > 1e-12:
        guess = f(a, guess)
    return guess


def _solve(f, a, guess):
    root = fixed_point(f, a, guess)
    return root, (a, root)


def _implicit(f, saved, g):
    by_a, by_x = grad(f, (0, 1))(*saved)
    return g * by_a / (1 - by_x), None


fixed_point.defvjp(_solve, _implicit)


def square_root(a):
    return fixed_point(lambda a, x: (x + a / x) / 2, a, a * 0 + 2)


def test_a_solver_that_starts_converged_has_its_custom_derivative():
    a = np.array([4.0, 9.0])
    assert_same(square_root(a[1]), np.float64(3))
    assert_same(grad(square_root)(a[0]), np.float64(0.25))
    assert_same(grad(grad(square_root))(a[0]), np.float64(-1 / 32))
    assert_same(vmap(grad(square_root))(a), 0.5 / np.sqrt(a))
    assert_same(grad(lambda a: vmap(square_root)(a).sum())(a), 0.5 / np.sqrt(a))


def test_a_custom_derivative_in_a_loop_of_a_model():
    @custom_vjp
    def clipped(limit, x):
        return x

    clipped.defvjp(lambda limit, x: (x, limit), lambda limit, g: (0.0, np.clip(g, -limit, limit)))

    @script()
    def loss(X: DOUBLE["T"]):
        total = 0.0
        for item in X:
            total += clipped(1.5, item) ** 2
        return total

    model = checked_model(grad(loss))
    assert [entry.domain for entry in model.opset_import] == [""]
    assert_same(grad(loss).compile()(x), np.clip(2 * x, -1.5, 1.5))


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize(
    ("node", "counts"),
    [
        ('Pad<mode = "reflect">(x, pads)', [[1, 2, 2]]),
        ('Pad<mode = "constant">(x, pads)', [[1, 1, 1]]),
        ("Resize(x, none, scales)", [[2, 2, 2]]),
        ("Resize(x, none, none, sizes)", [[3, 3, 3]]),
    ],
)
def test_an_operator_that_later_opsets_extended(node, counts, opset):
    constants = {"pads": np.array([0, 2, 0, 0]), "sizes": np.array([1, 9])}
    constants |= {"none": np.float32([]), "scales": np.float32([1, 2])}
    model = from_onnx(
        parse(f"m (float[1,3] x) => (float[1,N] y) {{ y = {node} }}", opset, **constants)
    )
    gradient = grad(script(lambda x: model(x).sum()).specialize(FLOAT[1, 3]))
    check_compiled(gradient, (np.ones((1, 3), np.float32),), np.float32(counts))


@pytest.mark.parametrize("opset", [11, 21])
def test_a_model_is_differentiated_by_its_weights(opset):
    text = """m (float[N] x, int64 n) => (float[N] y) { y = Loop(n, , x) <body = b (int64 i, bool c,
        float[N] h) => (bool d, float[N] next) { d = Identity(c) next = Mul(h, w) }> }"""
    model = from_onnx(parse(text, opset, w=np.full(1, 2, np.float32)), inputs=["w"])

    @script()
    def loss(w: FLOAT[1], x: FLOAT["N"], n: INT64):
        return model(w, x, n).sum()

    w, ones = np.full(1, 2, np.float32), np.ones(2, np.float32)
    check_compiled(grad(loss, (0, 1)), (w, ones, np.array(3)), (w * 12, ones * 8))
    check_compiled(grad(loss, (0, 1)), (w, ones, np.array(0)), (w * 0, ones))


def without_rule(x):
    return op.OptionalGetElement(op.Optional(x))  # <- here


def test_an_operator_with_no_rule_is_refused_only_between_argument_and_result():
    with refused("Optional has no derivative"):
        grad(lambda x: without_rule(x).sum())(x)

    def loss(x):
        total, unused = scan(lambda s, item: (s + item * item, without_rule(item)), 0.0, x)
        return total + without_rule(stop_gradient(x)).sum(), unused

    assert_same(grad(loss, has_aux=True)(x), (2 * x, x))


def test_a_custom_derivative_may_not_capture_what_the_function_computes():
    def loss(x, y):
        scale = 2 * y
        identity = custom_vjp(lambda x: x)
        identity.defvjp(lambda x: (x, None), lambda _, g: (g * scale,))  # <- here
        return identity(x).sum()

    with refused("Pass the tensor as an argument"):
        grad(loss)(x, x)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: grad(lambda x: x)(x), r"float scalar, but this one gives DOUBLE\[3\]"),
        (lambda: grad(np.sum)({"n": np.arange(3)}), r'argument 0\["n"\] is INT64'),
        (lambda: grad(np.sum, 1)(x), "the call has 1 positional"),
        (lambda: grad(np.sum, (0, -1))(x), "twice"),
        (lambda: grad(np.sum, has_aux=True)(x), "must return a pair"),
        (lambda: grad(3), "takes a function"),
        (lambda: vjp(np.sin, x)[1](x[:2]), r"cotangent must be DOUBLE\[3\], but is DOUBLE\[2\]"),
        (lambda: grad(custom_vjp(lambda x: x))(1.0), "defvjp"),
        (lambda: grad(lambda x: custom_vjp(lambda y: x * y)(x))(1.0), "captures a value"),
    ],
)
def test_wrong_uses_are_explained(call, words):
    with pytest.raises(ConversionError, match=words):
        call()
