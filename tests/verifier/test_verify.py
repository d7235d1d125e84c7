"""`verify` finds differences, and finds inputs on which to look for them."""

import numpy as np
import onnx_ir as ir
import pytest

from onnxscript_ext import Error, save, verify
from onnxscript_ext.errors import ModelWarning
from onnxscript_ext.verifier import driver
from tests.support.arrays import floats, ints
from tests.support.models import parse

HEAD = "(float[B,T] x) => (float[?,?] y)"


def model(text, head=HEAD, **weights):
    return parse(f"{head} {{ {text} }}", **weights)


def test_models_and_paths(tmp_path):
    first, second = model("y = Abs (x)"), model("n = Neg (x) y = Max (x, n)")
    save(second, tmp_path / "m.onnxtxt")
    assert verify(ir.from_proto(first), tmp_path / "m.onnxtxt") == 0


def test_the_largest_difference_is_returned():
    first, second = model("y = Identity (x)"), model("y = Add (x, k)", k=np.float32(0.25))
    assert verify(first, second, {"x": [[1, 2]]}, atol=0.5) == 0.25


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (model("y = Relu (x)"), r"output 'y' differs on x\[\d, \d\]: \d+ of \d+ elements"),
        (model("y = Sqrt (x)"), "output 'y' differs"),
        (model("a = Abs (x) y = Transpose (a)"), "output 'y' differs"),
        (model("z = Abs (x)", HEAD.replace(" y", " z")), "the outputs differ"),
        (model("y = Cast <to = 11> (x)", HEAD.replace("float[?", "double[?")), "'y' was"),
        (model("y = Reshape (x, s)", s=ints(99, 1)), "the result cannot run"),
    ],
    ids=range(6),
)
def test_differences(second, message):
    with pytest.raises(Error, match=message):
        verify(model("y = Abs (x)"), second)


@pytest.mark.parametrize("side", ["then", "else"])
def test_both_branches_are_tried(side):
    text = """y = If (p) <then_branch = a () => (u) {{ u = {then} (x) }},
        else_branch = b () => (v) {{ v = {else} (x) }}>"""
    head, ops = "(float[9] x, bool p) => (float[9] y)", {"then": "Neg", "else": "Neg"}
    with pytest.raises(Error, match="differs"):
        verify(model(text.format(**ops), head), model(text.format(**ops | {side: "Abs"}), head))


def test_sizes_follow_inputs_and_assumptions():
    first, second = model("y = Identity (x)"), model("y = Slice (x, a, b, c)", a=[0], b=[1], c=[1])
    assert verify(first, second, assume=["T == 1"]) == 0
    assert verify(first, second, inputs={"x": ["B", 1]}) == 0
    with pytest.raises(Error, match="differs"):
        verify(first, second, assume=["T % 32 == 0", "T >= 100", "B <= 2"])


def test_sizes_grow_until_the_model_runs():
    deep = model("y = Conv (x, w)", "(float[B,1,T] x) => (float[?,?,?] y)", w=floats(1, 1, 200))
    assert verify(deep, deep) == 0


def test_nothing_compared_is_no_success():
    limits_steps = model("y = Reshape (x, s)", s=ints(997, 991))
    with pytest.raises(Error, match="no made-up inputs suit the model"):
        verify(limits_steps, limits_steps)
    with pytest.raises(Error, match="feeds must be a dict"):
        verify(limits_steps, limits_steps, [])


def test_random_outputs_are_named_and_the_others_compared():
    head = "(float[9] x) => (float[9] y, float[9] z)"
    first, second = (model(f"y = RandomNormalLike (x) z = {op} (x)", head) for op in ("Abs", "Neg"))
    with pytest.warns(ModelWarning, match="'y' are random"), pytest.raises(Error, match="'z'"):
        verify(first, second)


def test_a_loop_that_does_not_end_is_stopped(monkeypatch):
    monkeypatch.setattr(driver, "_LOOP_SECONDS", 0.05)
    text = """y = Loop ("", yes, x) <body = b (int64 t, bool c, h) => (d, g)
        { d = Identity (c) g = Sin (h) }>"""
    endless = model(text, yes=True)
    with pytest.raises(Error, match="a Loop may not end"):
        verify(endless, endless)


def test_sequences_and_strings():
    head = "(seq(float[2]) q, string[2] s) => (seq(float[2]) r, string[2] t)"
    same = model("r = Identity (q) t = Identity (s)", head)
    assert verify(same, same) == 0
    with pytest.raises(Error, match="its length is 1, not 2"):
        verify(same, model("r = SequenceErase (q) t = Identity (s)", head))
