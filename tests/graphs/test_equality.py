"""Keys that are equal for nodes and graphs that differ in their names alone."""

import numpy as np
import onnx_ir as ir
import pytest

import onnxscript_ext as ox
from onnxscript_ext.graphs.equality import attribute_key, graph_key, node_key
from onnxscript_ext.graphs.walk import reads
from tests.support.models import parse
from tests.support.sessions import run


def graph(nodes, weights=""):
    text = f"(float[2] a, float[2] b) => (float[2] y) {weights} {{ {nodes} }}"
    return ir.from_proto(parse(text)).graph


@pytest.mark.parametrize(
    ("first", "second", "equal"),
    [
        ("t = Neg (a) y = Sub (t, b)", "u = Neg (a) y = Sub (u, b)", True),
        ("y = Add (a, b)", "y = Add (b, a)", True),
        ("y = Sub (a, b)", "y = Sub (b, a)", False),
        ("y = Add (a, a)", "y = Add (a, b)", False),
        ("y = Neg (a) t = Neg (b)", "t = Neg (a) y = Neg (b)", False),
        ("y = Elu <alpha = 0.0> (a)", "y = Elu <alpha = -0.0> (a)", False),
    ],
)
def test_graphs(first, second, equal):
    assert (graph_key(graph(first)) == graph_key(graph(second))) is equal


def test_initializers_are_compared_by_their_contents():
    keys = [graph_key(graph("y = Add (a, w)", f"<float[2] w = {{1, {k}}}>")) for k in (2, 2, 3)]
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize(
    "make",
    [
        lambda k: ir.AttrTensor("value", ir.tensor(np.append(np.zeros(1000), k))),
        lambda k: ir.AttrTensor("value", ir.StringTensor([b"a" * k], shape=ir.Shape([1]))),
        lambda k: ir.AttrTypeProto("type", ir.TypeAndShape(ir.TensorType(ir.DataType(k)), None)),
    ],
)
def test_attributes_are_compared_by_their_contents(make):
    attributes = [make(1), make(1), make(2)]
    first, same, other = map(attribute_key, attributes)
    assert first == same != other


def test_a_large_weight_is_not_loaded():
    def load():
        raise AssertionError("the weight was loaded")

    weights = [ir.LazyTensor(load, ir.DataType.FLOAT, ir.Shape([1000])) for _ in range(2)]
    first, second = (attribute_key(ir.AttrTensor("value", weight)) for weight in weights)
    assert first != second


def test_aliases_tell_whether_loops_do_the_same_to_different_operands():
    def scan(result, operand, captured, step):
        return f"""{result} = Scan ({operand}) <num_scan_inputs = 1,
            body = g (float {result}x) => (float {result}o)
            {{ {result}o = {step.format(f"{result}x", captured)} }}>"""

    step = "Sub ({}, {})"
    loops = graph(
        scan("t", "a", "b", step)
        + scan("u", "b", "a", step)
        + scan("y", "a", "b", "Sub ({1}, {0})")
    )
    assert len({node_key(loop) for loop in loops}) == 3
    keys = [node_key(loop, {v: k for k, v in enumerate(reads(loop))}) for loop in loops]
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize(
    ("counters", "rows", "trips"), [(("", "[1]"), ("[]", "[]"), 2), (("", ""), ("[2]", "[N]"), 0)]
)
def test_loops_that_differ_in_what_they_declare_are_not_merged(counters, rows, trips):
    step = "Identity ({}i)" if trips else "Expand ({}i, s)"
    loops = (
        f"""{y} = Loop (n, "") <body = g (int64{counter} {y}i, bool {y}c)
            => (bool {y}d, int64{row} {y}o) {{ {y}d = Identity ({y}c) {y}o = {step.format(y)} }}>"""
        for y, counter, row in zip("yz", counters, rows, strict=True)
    )
    model = parse(
        f"""(int64 n, int64[1] s) => (int64[?] p, int64[?] q)
            {{ {" ".join(loops)} p = Shape (y) q = Shape (z) }}"""
    )
    feeds = {"n": trips, "s": [2]}
    expected = [shape.tolist() for shape in run(model, feeds)]
    assert expected[0] != expected[1]
    assert [shape.tolist() for shape in run(ox.simplify(model), feeds)] == expected
