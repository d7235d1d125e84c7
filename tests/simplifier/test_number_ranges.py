"""A scale goes into weights only if they keep their digits."""

import numpy as np
import pytest

from onnxscript_ext import simplify
from tests.support.models import operator_counts, parse
from tests.support.sessions import run


def scaled(kind, nodes, weight, bias, down, up):
    dtype = {"float16": np.float16, "float": np.float32}[kind]
    numbers = {"w": [[[weight]]], "b": [bias], "down": down, "up": up}
    text = f"({kind}[1,1,1] x) => ({kind}[1,1,1] y) {{ {nodes} }}"
    return parse(text, **{name: np.array(v, dtype) for name, v in numbers.items()}), dtype


AFTER = "c = Conv (x, w, b)  d = Div (c, down)  y = Mul (d, up)"


@pytest.mark.parametrize(
    ("kind", "nodes", "numbers", "x"),
    [
        ("float16", AFTER, (0.004, 0, 32768, 1000), 1e4),
        ("float16", AFTER.replace("Conv", "ConvTranspose"), (0.004, 0, 32768, 1000), 1e4),
        ("float16", AFTER, (100, 0.001, 32768, 30000), 0),
        ("float", AFTER, (1e-10, 0, 1e35, 1e10), 1e30),
        ("float", "d = Div (x, down)  y = Conv (d, w)", (1e-10, 0, 1e35, 1), 1e35),
    ],
)
def test_nothing_underflows(kind, nodes, numbers, x):
    model, dtype = scaled(kind, nodes, *numbers)
    feeds = {"x": np.array([[[x]]], dtype)}
    (expected,) = run(model, feeds)
    assert expected.all()
    np.testing.assert_allclose(run(simplify(model), feeds)[0], expected, rtol=5e-3)


def test_an_ordinary_scale_goes_into_float16_weights():
    assert operator_counts(simplify(scaled("float16", AFTER, 0.5, 1, 4, 3)[0])) == {"Conv": 1}
