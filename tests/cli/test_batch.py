"""The `batch` command: each sample gets what the frozen model gave it alone."""

import numpy as np
import onnx
import pytest

from tests.support.arrays import f32, floats
from tests.support.comparing import assert_close
from tests.support.models import operators, parse
from tests.support.sessions import runner

NETWORK = """
m (float[1,2,H,4] "image.0", float[2,1,3] state, float gain)
    => (float[1,3] scores, float[2,1,3] next, float total) {
    wide = Conv <pads = [1, 1, 1, 1]> ("image.0", w)
    active = Relu (wide)
    pooled = GlobalAveragePool (active)
    row = Constant <value_ints = [1, 3]> ()
    flat = Reshape (pooled, row)
    scores = Softmax (flat)
    next = Add (state, scores)
    sum = ReduceSum <keepdims = 0> (next)
    total = Mul (sum, gain)
}"""


@pytest.fixture
def frozen():
    onnx.save(model := parse(NETWORK, w=floats(3, 2, 3, 3)), "one.onnx")
    return model


def test_a_frozen_model_gets_a_batch(run, frozen):
    status, out, _ = run("batch", "one.onnx", "-o", "many.onnx")
    assert status == 0
    for words in ("All samples share gain", "total has a new first axis", "Every node runs"):
        assert words in out
    onnx.checker.check_model(model := onnx.load("many.onnx"), full_check=True)
    ends = [*model.graph.input, *model.graph.output]
    assert [v.name for v in ends] == ["image.0", "state", "gain", "scores", "next", "total"]
    assert "Conv Relu GlobalAveragePool Reshape Softmax" in " ".join(operators(model))
    image, state, one = floats(5, 2, 6, 4), floats(2, 5, 3), runner(frozen)
    each = [one(image[k : k + 1], state[:, k : k + 1].copy(), f32(2)) for k in range(5)]
    scores, following, total = zip(*each, strict=True)
    expected = np.concatenate(scores), np.concatenate(following, 1), np.stack(total)
    assert_close(list(runner(model)(image, state, f32(2))), list(expected))


def test_a_fallback_is_listed(run):
    text = "m (float[1,4] x) => (uint8[1,4] y) { [squash] y, s, z = DynamicQuantizeLinear (x) }"
    onnx.save(parse(text), "one.onnx")
    out = run("batch", "one.onnx", "-o", "many.onnx", "--name", "N").out
    assert "squash" in out and "no batching rule" in out and "[N,4]" in out
    x, one = floats(3, 4), runner(parse(text))
    assert_close(runner(onnx.load("many.onnx"))(x)[0], np.concatenate([one(r[None])[0] for r in x]))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--axis", "state=0"], "must have the size 1"),
        (["--axis", "stat=1"], "no input or output"),
        (["--axis", "state"], "cannot read"),
        (["--axis", "state=none", "--axis", "image.0=none"], "no input has an axis of size 1"),
        (["--name", "H"], "already"),
    ],
)
def test_bad_options(run, frozen, folder, options, words):
    status, _, err = run("batch", "one.onnx", "-o", "many.onnx", *options)
    assert status and words in " ".join(err.split())
    assert not (folder / "many.onnx").exists()
