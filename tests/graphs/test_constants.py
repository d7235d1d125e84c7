"""Reading constants, and what follows from them alone."""

import numpy as np
import onnx_ir as ir

from onnxscript_ext.graphs.constants import KnownAtLoad, constant_of, fixed_constant_of
from onnxscript_ext.graphs.walk import defined_values, reads
from tests.support.models import parse

TEXT = """(float x, float default) => (float y) <float default = {1}, float w = {2}> {
    k = Constant <value_floats = [0.1]> () folded = Add (w, k) r = RandomUniformLike (w)
    drawn = Neg (r) open = Neg (default) y = Add (x, folded) }"""


def values():
    return {value.name: value for value in defined_values(ir.from_proto(parse(TEXT)).graph)}


def test_the_default_of_an_input_is_not_fixed():
    named = values()
    assert {name for name, value in named.items() if constant_of(value)} == {"default", "w", "k"}
    assert {name for name, value in named.items() if fixed_constant_of(value)} == {"w", "k"}
    assert constant_of(named["k"]).numpy().tolist() == [np.float32(0.1)]


def test_what_is_known_at_load():
    known = KnownAtLoad(lambda node: None if "Random" in node.op_type else reads(node))
    assert {name for name, value in values().items() if value in known} == {"w", "k", "folded"}


def test_a_long_chain_is_walked_once():
    chain, asked = [values()["w"]], []
    for _ in range(2000):
        chain += ir.node("Add", [chain[-1], chain[-1]]).outputs
    known = KnownAtLoad(lambda node: asked.append(node) or reads(node))
    assert all(value in known for value in reversed(chain))
    assert len(asked) <= 2 * len(chain)
