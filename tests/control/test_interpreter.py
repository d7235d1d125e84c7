"""The interpreter and `trace`, used as a transform uses them."""

import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnxscript import FLOAT
from onnxscript import opset21 as op

from onnxscript_ext import ConversionError, ModelWarning, cond, scan, script, while_loop
from onnxscript_ext.control.entry import works_eagerly
from onnxscript_ext.control.interpreting.interpreter import Interpreter
from onnxscript_ext.control.interpreting.tracing import trace
from onnxscript_ext.shapes.types import TensorType
from onnxscript_ext.tensors.operators import apply

RNG = np.random.default_rng(0)
X, H, W = (RNG.normal(size=shape).astype(np.float32) for shape in ((4, 9), (9,), (9, 9)))

MODEL = ir.from_proto(
    onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 18, "local": 1]>
    main (float[T, 9] X, float[9] h) => (float[9] last) <float half = {0.5}> {
        last = Scan <num_scan_inputs = 1, body = step (float[9] s, float[9] x) => (float[9] n) {
            a = local.leak <alpha = 0.25> (x)
            b = local.leak (s)
            c = Add(a, b)
            n = Mul(c, half)
        }> (h, X)
    }
    <domain: "local", opset_import: ["": 18]>
    leak <alpha: float = 0.125> (v) => (w) { w = LeakyRelu <alpha: float = @alpha> (v) }
    """)
)


def assert_gives(function, expected, x=X, h=H):
    """Eagerly, and as a model."""

    @script
    def program(x: FLOAT["T", 9], h: FLOAT[9]):
        return function(x, h)

    for run in (program, program.compile()):
        np.testing.assert_allclose(run(x, h), expected, rtol=2e-4, atol=2e-4)


def test_a_model_runs_with_its_functions_bodies_and_weights():
    h = H
    for x in X:
        h = (np.maximum(x, x / 4) + np.maximum(h, h / 8)) / 2
    assert_gives(Interpreter.of(MODEL).as_function(MODEL.graph), h)


def test_a_hook_sees_the_nodes_of_bodies_and_functions():
    def hook(call):
        return [apply("Tanh", *call.inputs)] if call.node.op_type == "LeakyRelu" else call.run()

    h = H
    for x in X:
        h = (np.tanh(x) + np.tanh(h)) / 2
    assert_gives(Interpreter.of(MODEL).with_hook(hook).as_function(MODEL.graph), h)


def test_a_hook_that_gives_too_few_results_is_refused():
    function = Interpreter.of(MODEL).with_hook(lambda call: []).as_function(MODEL.graph)
    with pytest.raises(ConversionError, match="Scan has 1 outputs, but gives 0"):
        works_eagerly(function)(X, H)


@dataclass(eq=False)
class Dual:
    value: object
    tangent: object


def lifted(x):
    return x if isinstance(x, Dual) else Dual(x, x * 0)


def split(values):
    return [part for x in map(lifted, values) for part in (x.value, x.tangent)]


def paired(parts):
    return [Dual(*pair) for pair in zip(parts[::2], parts[1::2], strict=True)]


def forward_mode(call):
    """Just enough of a derivative to take over each operator with bodies."""
    name, inputs = call.node.op_type, call.inputs
    if not any(isinstance(x, Dual) for x in (*inputs, *call.captures.values())):
        return call.run()
    if name == "Scan":
        body = lambda *parts: split(call.run_body("body", paired(parts)))  # noqa: E731
        scanned = 2 * call.attributes["num_scan_inputs"]
        return paired(call.run(split(inputs), body=body, num_scan_inputs=scanned))
    if name == "Loop":

        def step(counter, going, *parts):
            going, *state = call.run_body("body", [counter, going, *paired(parts)])
            return going, *split(state)

        return paired(call.run([*inputs[:2], *split(inputs[2:])], body=step))
    if name == "If":
        arms = {arm: lambda arm=arm: split(call.run_body(arm)) for arm in call.node.attributes}
        return paired(call.run(**arms))
    a, b = lifted(inputs[0]), lifted(inputs[-1])
    (y,) = call.run([lifted(x).value for x in inputs])
    if name in ("Greater", "Less"):
        return [y]
    if name in ("Identity", "ReduceSum"):
        return [Dual(y, *call.run([a.tangent]))]
    if name == "Add":
        return [Dual(y, a.tangent + b.tangent)]
    if name == "Tanh":
        return [Dual(y, a.tangent * (1 - y * y))]
    if name in ("Mul", "MatMul"):
        return [Dual(y, call.run([a.tangent, b.value])[0] + call.run([a.value, b.tangent])[0])]
    raise call.refusal(f"{name} has no derivative")


def derivative(function, h):
    traced = trace(function, h)
    interpreter = traced.interpreter.with_hook(forward_mode)
    (y,) = interpreter.run(traced.graph, [Dual(h, h * 0 + 1)], traced.captures)
    return traced.nested([y.tangent])


def positive(h):
    return op.ReduceSum(h, keepdims=0) > 0


@script
def squashed(h: FLOAT[9]):
    return op.Tanh(h)


def by_numpy_scan(h):
    s = h
    for x in X:
        s = np.tanh(s @ W * 0.25 + x * h)
    return s


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (
            lambda x, h: scan(lambda s, row: (squashed(s @ W * 0.25 + row * h), None), h, x)[0],
            by_numpy_scan,
        ),
        (
            lambda x, h: while_loop(lambda s: True, lambda s: op.Tanh(s * h), h, max_steps=2),
            lambda h: np.tanh(np.tanh(h * h) * h),
        ),
        (
            lambda x, h: cond(positive(h), lambda: h * h, lambda: op.Tanh(h)),
            lambda h: h * h if h.sum() > 0 else np.tanh(h),
        ),
    ],
)
def test_a_hook_carries_its_own_values_through_bodies_and_captures(function, reference):
    h, step = H.astype(np.float64), 1e-6
    expected = (reference(h + step) - reference(h - step)) / (2 * step)
    assert_gives(lambda x, h: derivative(lambda h: function(x, h), h), expected)


def test_a_graph_that_refers_to_an_unset_attribute_takes_the_default_and_warns():
    body = onnx.parser.parse_graph(
        "leaky (float[2] x) => (float[2] y) { y = LeakyRelu <alpha: float = @slope> (x) }"
    )

    @script
    def fn(function, X: FLOAT[2]):
        return function(X)

    X = np.float32([1, -100])
    with pytest.warns(ModelWarning, match="`leaky` refers to the attribute `slope`"):
        results = fn(body, X), fn.compile(function=body)(X)
    np.testing.assert_allclose(results, [[1, -1]] * 2)


def test_traces_nest():
    y = np.tanh(H)
    assert_gives(
        lambda x, h: derivative(lambda g: op.Tanh(g) * derivative(lambda k: k * g, x[0]), h),
        y + (1 - y * y) * H,
    )


def test_a_refusal_names_the_line_of_the_node():
    def wave(h):
        return op.Sin(h)

    with pytest.raises(ConversionError, match=r"(?s)Sin has no derivative.*Sin is at .* in wave"):
        works_eagerly(derivative)(wave, H)


def test_a_trace_is_typed_and_has_only_what_the_result_needs():
    def function(state, scale):
        op.Sin(state["x"])
        return {"y": state["x"] @ W * scale, "nothing": None}

    @works_eagerly
    def check():
        traced = trace(function, {"x": TensorType(ir.DataType.FLOAT, (5, 9))}, 2)
        assert [value.name for value in traced.graph.inputs] == ["state_x"]
        assert [node.op_type for node in traced.graph] == ["MatMul", "Constant", "Mul"]
        assert str(traced.type_of(traced.graph.outputs[0])) == "FLOAT[5,9]"
        assert traced.graph.outputs[0].shape == [5, 9]
        assert traced.nested([1]) == {"y": 1, "nothing": None}
        return list(traced.captures.values())

    np.testing.assert_array_equal(check(), [W])


def test_a_traced_function_reads_the_attribute_of_its_caller():
    @script
    def inner(h: FLOAT[9], alpha: float):
        return derivative(lambda g: g * op.LeakyRelu(h, alpha=alpha), h)

    expected = np.maximum(H, H / 2) + np.maximum(H, H / 4)
    assert_gives(lambda x, h: inner(h, 0.5) + inner(h, 0.25), expected)


def test_control_flow_needs_no_language():
    program = """
import sys
import numpy as np
from onnxscript_ext.control.api import cond, scan, while_loop

x = np.arange(4, dtype=np.float32)
assert scan(lambda s, x: (s + x, s), 0, x)[1].tolist() == [0, 0, 1, 3]
assert while_loop(lambda s: s < 5, lambda s: s * 2, x[1]) == 8
assert cond(x[0] > 0, lambda v: v, lambda v: -v, x)[3] == -3
assert not [name for name in sys.modules if name.startswith(("onnxscript.", "onnxscript_ext.lang"))]
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)
