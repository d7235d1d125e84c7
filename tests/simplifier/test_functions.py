"""A local function is fitted to its calls."""

import pytest

from tests.simplifier.support import FUNCTION, simplified
from tests.support.arrays import floats
from tests.support.models import parse

FEEDS = [{"x": floats(b, 32)} for b in (2, 0)]
CHOOSE = """F <k: int = 0> (a) => (b) { n = Constant <value_int: int = @k> () c = Cast <to = 9> (n)
    b = If (c) <then_branch = t () => (u) { u = Sin (a) },
                else_branch = e () => (v) { v = Cos (a) }> }"""
PAIR = "F (w, a) => (d, b) { d = MatMul (a, w) b = Sin (a) }"


def model_of(nodes, *functions):
    text = f"(float[B,32] x) => (float[B,32] y) {{ {nodes} }}"
    return parse(text + "".join(FUNCTION + function for function in functions), W=floats(32, 32))


@pytest.mark.parametrize(
    ("first", "second", "left"),
    [
        ("<k = 1>", "<k = 1>", "Sin"),
        ("<k = 0>", "", "Cos"),
        ("<k = 1>", "", "Cast If Sin Cos"),
    ],
)
def test_an_attribute_on_which_all_calls_agree_is_bound(first, second, left):
    model = model_of(f"h = local.F {first} (x) y = local.F {second} (h)", CHOOSE)
    simplified(model, *FEEDS, left="F F " + left)


def test_a_bound_attribute_reaches_the_functions_below():
    outer = "G <j> (a) => (b) { b = local.F <k: int = @j> (a) }"
    simplified(model_of("y = local.G <j = 1> (x)", outer, CHOOSE), *FEEDS, left="G F Sin")


def test_an_output_that_no_call_reads_takes_its_weight_along():
    model = model_of("u, h = local.F (W, x) v, y = local.F (W, h)", PAIR)
    assert not simplified(model, *FEEDS, left="F F Sin").graph.initializer


def test_an_output_that_one_call_reads_stays():
    model = model_of("h, u = local.F (W, x) v, y = local.F (W, h)", PAIR)
    simplified(model, *FEEDS, left="F F MatMul Sin")


def test_unused_parts_go_through_nested_calls():
    outer = "G (w, a) => (d, b) { d, s = local.F (w, a) b = Neg (s) }"
    result = simplified(model_of("u, y = local.G (W, x)", outer, PAIR), *FEEDS, left="G F Sin Neg")
    assert not result.graph.initializer
