"""Gradients through loops, branches and sequences, against PyTorch's autograd in float64.

Most programs here are plain Python, so the very same function runs on PyTorch's tensors.
"""

import numpy as np
import pytest
from onnxscript import DOUBLE
from onnxscript import opset21 as op

from onnxscript_ext import grad, optimize, script, stack, value_and_grad
from tests.support.sessions import default_session

torch = pytest.importorskip("torch")


def tanh(x):
    return torch.tanh(x) if isinstance(x, torch.Tensor) else np.tanh(x)


def join(parts):
    return torch.cat(parts) if isinstance(parts[0], torch.Tensor) else np.concatenate(parts)


def stacked(rows):
    return torch.stack(rows) if isinstance(rows, list) and torch.is_tensor(rows[0]) else stack(rows)


def recurrence(X, W, h):
    total = 0.0
    for x in X:
        h = tanh(h @ W.T + x - W[0])
        total = total + (h * h * W[1]).sum()
    return total + h.sum()


def indexed(X, W, h):
    for i in range(X.shape[0]):
        h = tanh(W @ h + X[i] * X[X.shape[0] - 1 - i]) + X[i : i + 1].sum(0)
    return (h * h).sum()


def early_exit(X, W, h):
    for x in X:
        if h.sum() > 1.5:
            break
        if x[0] < -0.5:
            continue
        h = h + tanh(x @ W) ** 2
    return (h * h).sum()


def until_small(X, W, h):
    while (h * h).sum() > 0.01 * X.shape[0] ** 2 + 10 * (X.shape[0] == 0):
        h = 0.3 * tanh(h @ W)
    return (h * h).sum()


def growing(X, W, h):
    cache = h[None]
    for x in X:
        mixed = tanh(cache @ x) @ cache
        cache = join([cache, tanh(mixed @ W)[None]])
    return (cache * cache).sum()


def nested(X, W, h):
    for x in X:
        h = h + x
        while (h * h).sum() > 0.5:
            h = 0.5 * tanh(h @ W)
    return (h * h).sum()


def thrice_nested(X, W, h):
    for i in range(X.shape[0]):
        for j in range(i):
            for x in X[:j]:
                h = tanh(h @ W + x)
    return (h * h).sum()


def branches(X, W, h):
    if X.shape[0] > 1:
        y = tanh(X @ W).sum(0) * h
    elif h[0] > 100:
        y = (h - 100) ** 0.5  # NaN if it ran.
    else:
        y = h
    return (y * y).sum()


def swapped(X, W, h):
    a, b, last = h, W[0], W[1]
    for x in X:
        a, b, last = b, a * x, x
    return (a * b + last).sum()


def collected(X, W, h):
    rows = [h]
    for x in X:
        h = tanh(h @ W + x)
        rows.append(h)
    return (stacked(rows) ** 3).sum()


def prefixes(X, W, h):
    total = h.sum()
    for i in range(X.shape[0]):
        total = total + tanh(X[: i + 1] @ W * h).sum()
    return total


def guarded_index(X, W, h):
    for row in W:
        h = h * row * (X[2 % len(X)] if len(X) > 0 else h)
    return h.sum()


PROGRAMS = [
    recurrence, indexed, early_exit, until_small, growing, nested, thrice_nested, branches,
    swapped, collected, prefixes, guarded_index,
]  # fmt: skip
TYPES = DOUBLE["T", 3], DOUBLE[3, 3], DOUBLE[3]


def arguments(steps):
    rng = np.random.default_rng(steps)
    return [rng.normal(size=shape) for shape in ((steps, 3), (3, 3), (3,))]


def autograd(function, arrays):
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    value = function(*tensors)
    gradients = torch.autograd.grad(value, tensors, materialize_grads=True)
    return [tensor.detach().numpy() for tensor in (value, *gradients)]


def assert_gradients(function, reference, steps=(0, 1, 5), *, optimized=False):
    model = value_and_grad(script()(function).specialize(*TYPES), (0, 1, 2)).to_model_proto()
    assert {entry.domain for entry in model.opset_import} == {""}
    shapes = [
        [d.dim_param or d.dim_value for d in v.type.tensor_type.shape.dim]
        for v in model.graph.output
    ]
    assert shapes == [[], ["T", 3], [3, 3], [3]]
    session = default_session(optimize(model) if optimized else model)
    for count in steps:
        arrays = arguments(count)
        results = session.run(None, dict(zip("XWh", arrays, strict=True)))
        for result, expected in zip(results, autograd(reference, arrays), strict=True):
            np.testing.assert_allclose(result, expected, rtol=1e-9, atol=1e-12, strict=True)


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_has_the_gradients_of_pytorch(program):
    assert_gradients(program, program)


def test_an_optimised_gradient_is_the_same():
    assert_gradients(recurrence, recurrence, optimized=True)


@pytest.mark.parametrize("program", [recurrence, prefixes])
def test_the_gradient_of_a_gradient(program):
    def ours(X, W, h):
        return (grad(program, 1)(X, W, h) ** 2).sum() + h.sum()

    def theirs(X, W, h):
        value = program(X, W, h)
        (inner,) = torch.autograd.grad(value, W, create_graph=True, materialize_grads=True)
        return (inner**2).sum() + h.sum()

    assert_gradients(ours, theirs, steps=(0, 3))


def test_a_gradient_inside_a_loop_is_differentiated_too():
    def energy(h, W, x):
        return (tanh(h @ W) * x).sum()

    def ours(X, W, h):
        for x in X:
            h = h - 0.1 * grad(energy)(h, W, x)
        return (h * h).sum()

    def theirs(X, W, h):
        for x in X:
            h = h - 0.1 * torch.autograd.grad(energy(h, W, x), h, create_graph=True)[0]
        return (h * h).sum()

    assert_gradients(ours, theirs)


@pytest.mark.parametrize(
    ("axis", "backwards", "out_axis", "out_backwards"), [(1, 0, -1, 1), (-1, 1, 0, 0), (1, 1, 1, 1)]
)
def test_every_layout_of_scan(axis, backwards, out_axis, out_backwards):
    def ours(X, W, h):
        def body(h, x, y):
            h = op.Tanh(op.Gemm(h[None], W, x, alpha=0.5, beta=2.0, transB=1)[0] * y)
            return h, h

        h, Y = op.Scan(
            h, X.T, X, body=body, num_scan_inputs=2,
            scan_input_axes=[axis, 0], scan_input_directions=[backwards, 0],
            scan_output_axes=[out_axis], scan_output_directions=[out_backwards],
        )  # fmt: skip
        return ((Y.T if out_axis else Y) * X).sum() + h.sum()

    def theirs(X, W, h):
        rows = []
        for x, y in zip(X.flip(0) if backwards else X, X, strict=True):
            h = torch.tanh((0.5 * h @ W.T + 2 * x) * y)
            rows.append(h)
        return (torch.stack(rows[::-1] if out_backwards else rows) * X).sum() + h.sum()

    assert_gradients(ours, theirs, steps=(1, 4))


def test_sequences():
    def ours(X, W, h):
        items = op.SequenceInsert(op.SplitToSequence(W, keepdims=0), h, 1)
        for x in X:
            items = op.SequenceInsert(items, op.Tanh(op.SequenceAt(items, -2) * x))
        items = op.SequenceMap(op.SequenceErase(items, 0), body=lambda item: item * item * h)
        return op.Sin(op.ConcatFromSequence(items, axis=1, new_axis=1)).sum()

    def theirs(X, W, h):
        items = [W[0], h, W[1], W[2]]
        for x in X:
            items.append(torch.tanh(items[-2] * x))
        return torch.sin(torch.stack([item * item * h for item in items[1:]], 1)).sum()

    assert_gradients(ours, theirs)


def test_a_called_script_in_eager_mode():
    inner = script()(recurrence)
    arrays = arguments(4)
    value, gradients = value_and_grad(lambda *a: inner(*a), (0, 1, 2))(*arrays)
    for result, expected in zip((value, *gradients), autograd(recurrence, arrays), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-10)
