"""Generated bodies, each checked under every candidate. ``LOOP_EXAMPLES=2000`` runs for longer."""

import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.optimizer.cells import FLAWS, FORMS, OPERATORS, cell_model, spellings
from tests.optimizer.support import SIZES, check_every_way
from tests.support.drafts import recurrence


def examples(count):
    count = int(os.environ.get("LOOP_EXAMPLES", count))
    return settings(
        max_examples=count,
    )


@pytest.mark.parametrize("kind", OPERATORS)
@examples(6)
@given(spellings())
def test_every_spelling_of_a_cell_is_recognised(kind, how):
    assert "native" in check_every_way(cell_model(kind, how))


@pytest.mark.parametrize("kind", OPERATORS)
@examples(6)
@given(st.data())
def test_near_misses_keep_their_loop(kind, data):
    assert "native" not in check_every_way(cell_model(kind, data.draw(spellings(FLAWS[kind]))))


# Each takes two [B, 4] values to a third. Errors of rounding must not grow from step to step.
OPERATIONS = [
    lambda d, a, b: d.Add(a, b),
    lambda d, a, b: d.Sub(a, b),
    lambda d, a, b: d.Neg(a),
    lambda d, a, b: d.Tanh(a),
    lambda d, a, b: d.Relu(a),
    lambda d, a, b: d.Mul(d.Sigmoid(a), b),
    lambda d, a, b: d.Add(a, d.Mul(d.Sigmoid(b), d.Sub(b, a))),
    lambda d, a, b: d.Mul(a, d.weight(4)),
    lambda d, a, b: d.Add(a, d.weight(4)),
    lambda d, a, b: d.Add(d.Mul(a, 0.5), b),
    lambda d, a, b: d.Mul(d.MatMul(a, d.weight(4, 4)), 0.5),
    lambda d, a, b: d.Tanh(d.Add(d.MatMul(a, d.weight(4, 4)), d.MatMul(b, d.weight(4, 4)))),
    lambda d, a, b: d.Gemm(a, d.weight(4, 4), b, transB=1, alpha=0.25, beta=0.5),
    lambda d, a, b: d.Softmax(a, axis=0),
    lambda d, a, b: d.Sub(a, d.ReduceMean(b, [1])),
    lambda d, a, b: d.Add(a, d.Tanh(d.ReduceSum(b, [0]))),
    lambda d, a, b: d.Slice(d.Concat(a, b, axis=1), [2], [6], [1]),
    lambda d, a, b: d.Where(d.Greater(d.weight(4), 0.0), a, b),
    lambda d, a, b: d.Where(d.Greater(d.Slice(d.step, [0], [1], [1]), 0.0), a, b),
    lambda d, a, b: d.Max(a, b),
    lambda d, a, b: d.ReduceMean(
        d.Mul(d.Unsqueeze(d.Tanh(a), [2]), d.Unsqueeze(b, [1])), [1], keepdims=0
    ),
    lambda d, a, b: d.Expand(d.Exp(d.weight(4)), d.Shape(a)),
    lambda d, a, b: d.ReverseSequence(
        d.Transpose(d.Transpose(a)), d.Expand(4, d.Shape(a, end=1)), batch_axis=0, time_axis=1
    ),
]
choices = st.integers(0, 99)


@examples(30)
@given(
    program=st.lists(
        st.tuples(st.sampled_from(OPERATIONS), choices, choices), min_size=1, max_size=7
    ),
    updates=st.lists(choices, max_size=3),
    outputs=st.lists(choices, min_size=1, max_size=2),
    inputs=st.integers(1, 2),
    form=st.sampled_from(FORMS),
)
def test_random_bodies_compute_the_same(program, updates, outputs, inputs, form):
    def step(d, *values):
        values, d.step = list(values), values[-1]
        for operation, a, b in program:
            values.append(operation(d, values[-1 - a % len(values)], values[b % len(values)]))
        return [values[-1 - index % len(values)] for index in (*updates, *outputs)]

    model = recurrence(step, [("B", 4)] * len(updates), [("B", 4)] * inputs, form)
    check_every_way(model, SIZES)


@examples(6)
@given(st.lists(st.integers(0, 5), min_size=1, max_size=3), st.sampled_from(FORMS))
def test_random_linear_recurrences_compute_the_same(program, form):
    def step(d, h, x):
        gate, mask = d.Sigmoid(x), d.Greater(d.Slice(x, [0], [1], [1]), 0.0)
        updates = [
            lambda v: d.Add(v, x),
            lambda v: d.Sub(x, v),
            lambda v: d.Mul(v, d.weight(4)),
            lambda v: d.Add(v, d.Mul(gate, d.Sub(x, v))),
            lambda v: d.Where(mask, v, h),
            lambda v: d.Mul(d.Tanh(x), v),
        ]
        new = h
        for index in program:
            new = updates[index](new)
        return new, new, h

    sizes = [{"T": 64, "B": 2}, {"T": 67, "B": 1}, {"T": 70, "B": 0}, {"T": 3, "B": 2}]
    check_every_way(recurrence(step, [("B", 4)], [("B", 4)], form), sizes)
