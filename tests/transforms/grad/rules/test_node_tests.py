"""ONNX's own node tests: first and second derivatives agree with central differences."""

import sys
import warnings

import numpy as np
import onnx
from onnxscript.onnx_types import tensor_type_registry

from onnxscript_ext import ModelWarning, from_onnx, grad, script
from onnxscript_ext.transforms.grad.table import RULES
from tests.support.models import node_tests, parse
from tests.support.node_tests import passes, variants, with_constants
from tests.support.sessions import default_session, plain_session

FLOATS = (np.float32, np.float64)
LEFT_OUT = ("training_dropout", "not_larger", "not_smaller")
"""The first is random. The others keep an aspect ratio, which is refused."""


def smooth_inputs(model, feeds):
    """The float inputs of the model's one node, but for those that only steer it."""
    (node,) = model.graph.node
    formals = onnx.defs.get_schema(node.op_type).inputs
    steering = {"DFT": [1], "Dropout": [1], "OneHot": [0, 1], "Range": [1], "Resize": [1, 2]}
    return [
        name
        for index, name in enumerate(node.input[: len(formals)] if len(formals) > 1 else node.input)
        if name and feeds[name].dtype in FLOATS and feeds[name].size
        if index not in steering.get(node.op_type, ())
    ]


def with_symbols(model, feeds, names):
    """The model with a symbol of its own for each size of these inputs, and the others constant."""
    model = with_constants(model, {name: feeds[name] for name in feeds if name not in names})
    for value in model.graph.input:
        for axis, size in enumerate(value.type.tensor_type.shape.dim):
            size.dim_param = f"{value.name}_{axis}"
    return model, {name: feeds[name] for name in feeds if name in names}


def gradient_model(model, names, weights):
    """A model of the gradients of a weighted sum of the outputs, with the same inputs."""
    function = from_onnx(model)
    types = {value.name: annotation_of(value) for value in model.graph.input}

    def gradients(given):
        def loss(varied):
            results = function(**{**given, **varied})
            results = results if isinstance(results, tuple) else [results]
            return sum(np.sum(results[k] * w).astype(np.float64) for k, w in weights.items())

        found = grad(loss)({name: given[name] for name in names})
        return tuple(found[name] for name in names)

    return script(gradients).specialize(types).to_model_proto()


def annotation_of(value):
    tensor = value.type.tensor_type
    sizes = tuple(size.dim_param or size.dim_value for size in tensor.shape.dim)
    return (
        tensor_type_registry[tensor.elem_type][sizes]
        if sizes
        else tensor_type_registry[tensor.elem_type]
    )


def by_position(session, arrays):
    return session.run(None, dict(zip((v.name for v in session.get_inputs()), arrays, strict=True)))


def compare(model, feeds, names, rng):
    """Check the gradients of a model at a few elements of each input, and give their model."""
    session = plain_session(model)
    outputs = by_position(session, feeds.values())
    weights = {
        k: rng.uniform(0.5, 1.5, y.shape).astype(y.dtype)
        * rng.choice([-1, 1], y.shape).astype(y.dtype)
        for k, y in enumerate(outputs)
        if isinstance(y, np.ndarray) and y.dtype in FLOATS and np.isfinite(y).all()
    }
    if not weights:
        return None
    derived = gradient_model(model, names, weights)
    onnx.checker.check_model(derived, full_check=True)
    gradients = by_position(default_session(derived), feeds.values())

    def slope(name, index, step):
        """The one-sided difference, and how much of it may be rounding."""
        moved = feeds[name].copy()
        moved.flat[index] += step
        after = by_position(session, (feeds | {name: moved}).values())
        if any(after[k].shape != w.shape for k, w in weights.items()):
            return np.nan, 0
        change = sum(np.sum(w * (after[k].astype(float) - outputs[k])) for k, w in weights.items())
        noise = sum(np.linalg.norm(outputs[k][after[k] != outputs[k]]) for k in weights)
        step = float(moved.flat[index]) - float(feeds[name].flat[index])
        return change / step, 3e-6 * (noise + 0.1) / abs(step)

    # A loss that adds thousands of terms in float32 needs a longer step to rise above rounding.
    is_long_sum = any(w.size < 10 for w in weights.values())
    base_step = 2e-2 if is_long_sum and max(x.size for x in feeds.values()) > 1000 else 2e-3
    for name, gradient in zip(names, gradients, strict=True):
        x = feeds[name]
        assert (gradient.shape, gradient.dtype) == (x.shape, x.dtype), f"the type for {name}"
        for index in filter(lambda k: np.isfinite(x.flat[k]), rng.permutation(x.size)[:8]):
            step = base_step * max(abs(x.flat[index]) / 10, 1)
            (right, noise), (left, _) = slope(name, index, step), slope(name, index, -step)
            central, got = (right + left) / 2, gradient.flat[index]
            # Across a kink the two sides differ, and the derivative may be either.
            allowed = 2e-3 * abs(central) + abs(right - left) + noise
            assert not np.isfinite(central) or abs(got - central) <= allowed, (
                f"{name}[{index}] has {got}, and differences give {central}"
            )
    return derived


def check_case(case):
    """Whether there was anything to check. Each case runs with fixed sizes, and with symbols."""
    (node, *others), arrays = case.model.graph.node, case.data_sets[0][0]
    entry = RULES.get((node.domain, node.op_type))
    if (
        others
        or entry is None
        or entry.inputs == ()
        or any(isinstance(x, list | None) for x in arrays)
    ):
        return False
    model, feeds = next(variants(case))
    names = list(dict.fromkeys(smooth_inputs(model, feeds)))
    if not names or any(part in case.name for part in LEFT_OUT) or not passes(model, feeds, case):
        return False
    rng = np.random.default_rng(0)
    for name in names:  # Off the ties and kinks that the cases like to stand on.
        x = feeds[name]
        if node.op_type in ("GRU", "LSTM", "RNN"):  # Saturated gates would show only rounding.
            x = x / max(abs(x).max(), 1)
        feeds[name] = np.asarray(
            x * rng.uniform(0.9, 1, x.shape) + rng.uniform(0.01, 0.05, x.shape), x.dtype
        )
    if node.op_type not in ("CumProd", "DFT"):  # Those refuse an axis that is an input.
        compare(model, feeds, names, rng)
    if node.op_type not in ("CausalConvWithState", "LinearAttention"):  # Those need fixed sizes.
        model, feeds = with_symbols(model, feeds, names)
    derived = compare(model, feeds, names, rng)
    if derived is not None:
        inputs = dict(
            zip((value.name for value in derived.graph.input), feeds.values(), strict=True)
        )
        compare(derived, inputs, list(inputs), rng)
    return derived is not None


def check(cases, report=lambda line: None):
    """How many cases were checked, and those that failed."""
    count, broken = 0, []
    for case in cases:
        try:
            with warnings.catch_warnings(action="ignore", category=ModelWarning):
                count += check_case(case)
        except Exception as error:
            broken.append(f"{case.name}: {error!r:.400}")
            report(broken[-1])
    return count, broken


def test_a_sample_of_the_node_tests():
    count, broken = check(node_tests()[::67])
    assert count > 8
    assert not broken


def test_an_stft_of_a_signal_with_two_axes():
    model = parse(
        """(float[2,10] x, float[4] window) => (float[2,3,3,2] y) <int64 hop = {3}> {
        y = STFT (x, hop, window) }"""
    )
    rng = np.random.default_rng(0)
    feeds = {"x": rng.random((2, 10), np.float32), "window": rng.random(4, np.float32)}
    assert compare(model, feeds, list(feeds), rng) is not None


if (
    __name__ == "__main__"
):  # python -m tests.transforms.grad.rules.test_node_tests [PART OF NAME...]
    chosen = [c for c in node_tests() if any(part in c.name for part in sys.argv[1:] or [""])]
    checked, failures = check(chosen, lambda line: print(line, flush=True))
    print(f"{checked} cases checked, {len(failures)} broken")
    raise SystemExit(bool(failures))
