"""NumPy's version of the cells and of `scan`, and ways to compare nested results."""

import numpy as np
import onnx


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def weights_for(gates, input_size, hidden, seed=0):
    """``weight_ih``, ``weight_hh``, ``bias_ih`` and ``bias_hh``."""
    shapes = [(gates * hidden, input_size), (gates * hidden, hidden), *[(gates * hidden,)] * 2]
    return [normal(*shape, seed=4 * seed + k) / 2 for k, shape in enumerate(shapes)]


def leaves(tree):
    if isinstance(tree, dict):
        tree = list(tree.values())
    if isinstance(tree, tuple | list):
        return [leaf for part in tree for leaf in leaves(part)]
    return [] if tree is None else [tree]


def assert_same(got, want, tolerance=1e-5):
    """The same nesting and shapes, and values within the tolerance."""
    if isinstance(want, dict):
        assert got.keys() == want.keys()
        got, want = [got[key] for key in want], list(want.values())
    if isinstance(want, tuple | list):
        assert isinstance(got, tuple | list)
        for got_part, want_part in zip(got, want, strict=True):
            assert_same(got_part, want_part, tolerance)
    elif want is None:
        assert got is None
    else:
        assert got.shape == np.shape(want)
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)


def check(script, arguments, want, tolerance=1e-5):
    """The script gives ``want`` both eagerly and exported, in the same dtypes."""
    eager, exported = script(*arguments), script.compile()(*arguments)
    assert_same(eager, want, tolerance)
    assert_same(exported, want, tolerance)
    assert [x.dtype for x in leaves(eager)] == [x.dtype for x in leaves(exported)]


def checked_model(script, **options):
    model = script.to_model_proto(**options)
    onnx.checker.check_model(model, full_check=True)
    return model


def shapes_of(values):
    """As in ``{"Y": "T,B,4"}``."""
    return {
        value.name: ",".join(
            dim.dim_param or str(dim.dim_value) for dim in value.type.tensor_type.shape.dim
        )
        for value in values
    }


def operators(graph):
    """The graph's own operators, but for constants."""
    return [node.op_type for node in graph.node if node.op_type != "Constant"]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def loop(step, state, xs):
    ys = []
    for x in xs:
        state, y = step(state, x)
        ys.append(y)
    return state, np.stack(ys)


def numpy_gru(cell):
    def step(h, x):
        x_r, x_z, x_n = np.split(_affine(x, cell.weight_ih, cell.bias_ih), 3, axis=-1)
        h_r, h_z, h_n = np.split(_affine(h, cell.weight_hh, cell.bias_hh), 3, axis=-1)
        z = sigmoid(x_z + h_z)
        h = (1 - z) * np.tanh(x_n + sigmoid(x_r + h_r) * h_n) + z * h
        return h, h

    return step


def numpy_lstm(cell):
    def step(state, x):
        h, c = state
        gates = _affine(x, cell.weight_ih, cell.bias_ih) + _affine(h, cell.weight_hh, cell.bias_hh)
        i, f, g, o = np.split(gates, 4, axis=-1)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        h = sigmoid(o) * np.tanh(c)
        return (h, c), h

    return step


def _affine(x, weight, bias):
    return x @ weight.T + (0 if bias is None else bias)
