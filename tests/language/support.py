"""Checking a script, exported and eager, against NumPy."""

import contextlib
import linecache
import re

import numpy as np
import onnx
import onnxruntime
import pytest

from onnxscript_ext import ConversionError, ModelWarning

YES, NO = np.array(True), np.array(False)
TOLERANCES = {"float32": (1e-5, 1e-6), "float64": (1e-12, 0.0)}  # Others must match exactly.


def f32(values):
    return np.array(values, np.float32)


def i64(values):
    return np.array(values, np.int64)


def rand(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


def rnn_states(x, w, u):
    """Every hidden state of a tanh RNN that starts from zero."""
    states = np.zeros((len(x) + 1, len(u)), np.float32)
    for t in range(len(x)):
        states[t + 1] = np.tanh(x[t] @ w + states[t] @ u)
    return states[1:]


def flat(result):
    if isinstance(result, dict):
        result = list(result.values())
    if isinstance(result, tuple | list):
        return [leaf for part in result for leaf in flat(part)]
    if type(result) is float:
        return [f32(result)]
    return [] if result is None else [np.asarray(result)]


def examples(reference, *inputs):
    """Pair each tuple of inputs with what ``reference`` makes of it."""
    return [(args, reference(*args)) for args in inputs]


def assert_same(result, expected):
    for got, want in zip(flat(result), flat(expected), strict=True):
        if want.dtype.name in TOLERANCES:
            np.testing.assert_allclose(got, want, *TOLERANCES[want.dtype.name], strict=True)
        else:
            np.testing.assert_array_equal(got, want, strict=True)


def runner(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [value.name for value in session.get_inputs()]
    return lambda *args: session.run(None, dict(zip(names, args, strict=True)))


def check(script, pairs, **options):
    """The model is valid, and both it and an eager call give each expected result."""
    model = script.to_model_proto(**options)
    onnx.checker.check_model(model, full_check=True)
    run = runner(model)
    for inputs, expected in pairs:
        assert_same(run(*flat(inputs)), expected)
        assert_same(script(*inputs), expected)
    return model


def check_as_python(script, *inputs):
    """`check`, where the reference is the undecorated function run on NumPy arrays."""
    return check(script, examples(script.function, *inputs))


@contextlib.contextmanager
def refused(words):
    """An error that says ``words`` and names a line that is marked ``# <- here``."""
    with pytest.raises(ConversionError, match=words) as caught:
        yield
    places = re.findall(r'([^\s"]+\.py)(?::|", line )(\d+)', str(caught.value))
    assert any("# <- here" in linecache.getline(file, int(line)) for file, line in places)


@contextlib.contextmanager
def warned(words):
    """One warning, which says ``words``, at a line that is marked ``# <- here``."""
    with pytest.warns(ModelWarning, match=words) as caught:
        yield
    (warning,) = caught
    assert "# <- here" in linecache.getline(warning.filename, warning.lineno)


def operators(graph):
    """The operators at every depth, but for Constant and Identity."""
    graph = getattr(graph, "graph", graph)
    found = []
    for node in graph.node:
        found += [node.op_type] * (node.op_type not in ("Constant", "Identity"))
        found += [op for a in node.attribute if a.HasField("g") for op in operators(a.g)]
    return found


def shape(value):
    return [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]
