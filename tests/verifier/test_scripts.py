"""`verify` compares a script's eager mode with a model, and names the user's line."""

import itertools

import numpy as np
import pytest
from onnxscript import FLOAT, FLOAT16, INT64
from onnxscript import opset21 as op

from onnxscript_ext import Error, script, stack, verify
from onnxscript_ext.errors import ModelWarning
from onnxscript_ext.tensors.engines.eager import Eager
from onnxscript_ext.tensors.tensor import Concrete
from tests.support.arrays import floats
from tests.support.models import parse

W = floats(3, 3)


@script
def recur(cell, X: FLOAT["T", "B", 3], h: FLOAT["B", 3]):
    rows = []
    for x in X:
        h = cell(x, h)
        rows.append(h)
    return stack(rows), h


def elman(x, h):
    mixed = x @ W + h
    return op.Tanh(mixed)


def softer(x, h):
    mixed = x @ W + h
    return op.Sin(mixed)


def test_parameters_are_bound_as_for_an_export():
    assert verify(recur, cell=elman) < 1e-5
    assert verify(recur.specialize(elman), optimize=True) < 1e-5
    with pytest.raises(TypeError, match="'cell'"):
        verify(recur.to_ir(cell=elman), cell=elman)


@pytest.mark.parametrize("optimize", [False, True])
def test_a_model_of_another_cell_is_traced_to_the_line(optimize):
    stale = recur.to_model_proto(cell=softer, optimize=optimize)
    with pytest.raises(Error, match=r"(?s)eager mode.*at step 0 .* in elman\n +return op.Tanh"):
        verify(recur, stale, cell=elman)


def test_a_file_with_other_names_is_matched_by_position():
    @script
    def gap(a: FLOAT["N"], b: FLOAT["N"]):
        return a - b

    head = "(float[2] p, float[2] q) => (float[2] z)"
    assert verify(gap, parse(head + "{ z = Sub (p, q) }")) == 0
    assert verify(parse(head + "{ z = Sub (p, q) }"), gap) == 0
    with pytest.raises(Error, match="return a - b"):
        verify(gap, parse(head + "{ z = Sub (q, p) }"))


def test_where_eager_mode_and_the_export_part(monkeypatch):
    run, count = Eager.run, itertools.count()

    def faulty(self, operator, *rest):
        results = run(self, operator, *rest)
        is_hit = operator[1] == "MatMul" and next(count) % 4 == 2
        return [Concrete(results[0].value + 1)] if is_hit else results

    monkeypatch.setattr(Eager, "run", faulty)
    with pytest.raises(Error, match=r"(?s)from MatMul.*at step 2 .*mixed = x @ W \+ h"):
        verify(recur, feeds={"X": floats(4, 2, 3), "h": floats(2, 3)}, cell=elman)


def test_nestings_sequences_and_optionals():
    @script
    def mix(state, items: list[FLOAT[2]], n: INT64, bias: FLOAT[2] | None, scale: float = 2.0):
        total = state["h"] + state["c"][0] + items[0] * scale
        if bias is not None:
            total = total + bias
        return {"total": total, "none": None, "more": (n + 1, 3, items)}

    assert verify(mix, state={"h": FLOAT[2], "c": (FLOAT[2], None)}) < 1e-6


def test_float16_that_onnxruntime_keeps_wide_is_no_fault():
    @script
    def half(x: FLOAT16[64]):
        return (x + 1000) - 1000, x * 300 * 300 / 300 / 300

    x = floats(64).astype(np.float16)
    assert np.isinf(half(x)[1]).any()
    assert verify(half, feeds={"x": x}) < 0.02
    with pytest.raises(Error, match="more than noise"):
        verify(
            half,
            parse(
                "(float16[64] x) => (float16[64] y, float16[64] z) { y = Identity (x) z = Neg (x) }"
            ),
        )


def test_float16_inside_does_not_excuse_small_outputs_that_are_wrong():
    @script
    def scaled(x: FLOAT16[8], factor):
        return op.Cast(op.Tanh(x) * x + x, to=FLOAT.dtype) * factor

    assert verify(scaled, factor=0.001) < 1e-5
    with pytest.raises(Error, match="more than noise"):
        verify(scaled, scaled.to_model_proto(factor=0.002), factor=0.001)


def test_a_value_that_python_draws_anew_is_no_rounding():
    @script
    def jitter(x: FLOAT[3]):
        moved = x + np.random.default_rng().random(3, np.float32)
        return op.Tanh(moved)

    with pytest.raises(Error, match=r"(?s)moved = x \+ .*more than noise"):
        verify(jitter)


def test_a_loop_that_ends_sooner():
    @script
    def halve(x: FLOAT, limit):
        while x > limit:
            x = x / 2
        return x

    with pytest.raises(Error, match=r"from Greater.*at step 2 of the loop at line"):
        verify(halve, halve.to_ir(limit=1.0), {"x": 8}, limit=0.1)


def test_random_outputs_are_left_out():
    @script
    def noisy(x: FLOAT[4]):
        noise = op.RandomNormalLike(x)
        return noise, -x

    with pytest.warns(ModelWarning, match="'noise' are random"):
        assert verify(noisy) == 0


def test_bad_calls():
    cell = recur.specialize(elman)
    with pytest.raises(Error, match="give inputs as `feeds=`"):
        verify(cell, {"X": floats(1, 1, 3)})
    with pytest.raises(Error, match=r"inputs are \['X', 'h'\]"):
        verify(cell, feeds={"X": floats(1, 1, 3)})
    with pytest.raises(Error, match=r"(?s)the script cannot run on.*mixed = x @ W"):
        verify(cell, feeds={"X": floats(1, 2, 3), "h": floats(5, 3)})
