"""Cutting and freezing a model from the command, and binding one to a script."""

import numpy as np
import onnx
import pytest

from tests.support.arrays import f32, i64
from tests.support.comparing import assert_same
from tests.support.models import operators, parse
from tests.support.sessions import runner

MODEL = """(float[N] x, int64 sr, float[N] "bias.0", float[1] gain) => (float[N] y) {
    is_wide = Equal(sr, rate)
    picked = If(is_wide) <then_branch = t () => (float[N] a) { a = Neg(x) },
                          else_branch = e () => (float[N] b) { b = Abs(x) }>
    "a,b" = Mul(picked, gain)
    y = Add("a,b", "bias.0") }"""
X = f32([1, -2])


@pytest.fixture(autouse=True)
def model(folder):
    onnx.save(parse(MODEL, rate=i64(16000)), "model.onnx")


@pytest.mark.parametrize(
    ("options", "inputs", "want", "kept"),
    [
        ("--bind sr=16000 --outputs picked", [X], [-X], ["Neg"]),
        ("--bind sr=8000 --outputs picked,x", [X], [abs(X), X], ["Abs", "Identity"]),
        ("--inputs picked --outputs a,b --bind gain=3", [X], [3 * X], ["Mul"]),
        ("--inputs a,b --bind bias.0=bias.npy", [X], [X + f32([5, 6])], ["Add"]),
        ("--inputs gain --inputs picked --outputs a,b", [f32([2]), X], [2 * X], ["Mul"]),
    ],
)
def test_cutting_and_freezing(run, options, inputs, want, kept):
    np.save("bias.npy", f32([5, 6]))
    result = run("export", "model.onnx", *options.split(), "-o", "small.onnx")
    assert result.status == 0, result.err
    small = onnx.load("small.onnx")
    assert_same(runner(small)(*inputs), want)
    assert operators(small) == kept


def test_a_model_is_bound_to_a_script(run):
    step = "(int64 sum, int64 x) => (int64 new, int64 y) { new = Add(sum, x)  y = Neg(new) }"
    onnx.save(parse(step, 11), "step.onnx")
    result = run(
        "export", "models.py:cumulative_sum", "--bind", "body_graph=step.onnx", "-o", "o.onnx"
    )
    assert result.status == 0, result.err
    assert_same(runner(onnx.load("o.onnx"))(i64([1, 2, 3])), i64([-1, -3, -6]))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("model.onnx --outputs piked", "did you mean 'picked'"),
        ("model.onnx --outputs a", "inside a branch"),
        ("model.onnx --bind rs=1", "has no `rs`"),
        ("model.onnx --bind sr=16k", "--bind sr=16k"),
        ("model.onnx --bind sr=true", "a Python value"),
        ("model.onnx --bind sr=1.5", "1.5"),
        ("model.onnx --bind sr=[1,2]", "must be INT64"),
        ("absent.onnx", "does not exist"),
        ("models.py:cumulative_sum --bind body_graph=absent.onnx", "does not exist"),
        ("models.py:project --outputs y", "cuts a model"),
    ],
)
def test_a_mistake_is_explained(run, folder, arguments, words):
    result = run("export", *arguments.split(), "-o", "small.onnx")
    assert result.status != 0
    assert words in " ".join(result.err.split())
    assert not (folder / "small.onnx").exists()
