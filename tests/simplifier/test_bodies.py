"""If, Loop, Scan and local functions, and the rules that onnxruntime has for them."""

import numpy as np
import onnx
import pytest

from onnxscript_ext import simplify
from onnxscript_ext.graphs.models import proto_graphs
from tests.simplifier.support import FUNCTION, simplified
from tests.support.arrays import floats, ints
from tests.support.models import operator_counts, parse
from tests.support.sessions import run

ROWS = [{"z": floats(2), "x": floats(t, 2)} for t in (4, 1)]
SCAN = """(float[2] z, float[T,2] x) => (float[2] s, float[T,2] y) {{ {}
    s, y = Scan (z, x) <num_scan_inputs = 1,
        body = step (float[2] a, float[2] e) => (float[2] o, float[2] r) {{ {} }}> {} }}"""


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("o = Add (a, e) r = Identity (o)", "Add Identity"),
        ("o = Add (a, e) r = Identity (a)", "Add Identity"),
        ("o = Add (a, e) r = Add (a, e)", "Add Identity"),
        ("o = Add (a, e) r = Identity (z)", "Add Identity"),
        ("o = Neg (a) r = Cast <to = 1> (e)", "Neg Identity"),
        ("o = Neg (a) r = Constant <value_floats = [1.0, 2.0]> ()", "Neg Identity"),
        ("u = Exp (e) v = Exp (e) dead = Sub (u, v) o = Add (a, u) r = Mul (a, v)", "Exp Add Mul"),
        ("o = Identity (a) r = Mul (a, e)", "Identity Mul"),
    ],
)
def test_every_output_keeps_a_node_of_its_own(body, left):
    simplified(parse(SCAN.format("", body, "")), *ROWS, left="Scan " + left)


def test_an_output_without_a_node_gets_one():
    text = SCAN.format("", "o = Add (a, e)", "").replace("float[2] r", "float[2] o")
    _, rows = run(simplify(parse(text)), ROWS[0])
    np.testing.assert_allclose(rows, ROWS[0]["z"] + ROWS[0]["x"].cumsum(0), rtol=1e-5)


@pytest.mark.parametrize("outer_first", [True, False])
def test_a_body_does_not_repeat_the_work_of_its_graph(outer_first):
    outer = "p = Exp (z) q = Sin (p)"
    body = "u = Exp (z) v = Sin (u) o = Add (a, v) r = Mul (a, e)"
    text = SCAN.format(outer * outer_first, body, outer * (not outer_first))
    model = parse(text.replace("=> (float[2] s,", "=> (float[2] q, float[2] s,"))
    simplified(model, *ROWS, left="Exp Sin Scan Add Mul")


def test_unused_parts_of_a_scan_go_with_their_axes():
    text = """(float[2] z, float[T,2] x) => (float[2,T] y) { w = Transpose (x) c = Cos (x)
        unused, s, rows, y = Scan (z, z, c, w) <num_scan_inputs = 2, scan_input_axes = [0, 1],
            scan_input_directions = [0, 1], scan_output_axes = [0, 1],
            scan_output_directions = [1, 0], body = step (b, a, d, e) => (p, o, q, r)
            { o = Add (a, e) p = Sin (b) q = Add (d, b) r = Neg (a) }> }"""
    simplified(parse(text), *ROWS, left="Transpose Scan Add Neg")


def test_a_scan_keeps_one_input_for_its_length():
    text = """(float[2] z, float[T,2] x) => (float[2] s) { s = Scan (z, x, x)
        <num_scan_inputs = 2, body = step (a, d, e) => (o) { o = Sin (a) }> }"""
    assert simplified(parse(text), *ROWS).graph.node[0].input == ["z", "x"]


def loop(inputs, outputs, body, control='n, ""'):
    """``inputs`` maps the body's state to its initial values."""
    return f"""Loop ({", ".join([control, *inputs.values()])}) <body = step
        ({", ".join(["int64 t, bool c", *inputs])}) => (bool c2, {outputs}) {{ {body} }}>"""


TRIPS = [{"x": floats(2), "n": n} for n in (0, 1, 3)]
LOOP_HEAD = "(float[2] x, int64 n) => (float[2] y)"


def test_state_that_never_changes_becomes_a_capture():
    body = "c2 = Identity (c) k2 = Identity (k) j2 = Identity (x) m = Mul (k, j) h2 = Add (h, m)"
    text = "f, g, e = " + loop({"h": "x", "k": "x", "j": "x"}, "h2, k2, j2", body)
    result = simplified(parse(f"{LOOP_HEAD} {{ {text} y = Sum (f, g, e) }}"), *TRIPS)
    assert result.graph.node[0].input == ["n", "", "x"]


def test_state_that_is_swapped_or_overwritten_does_change():
    body = "c2 = Identity (c) h2 = Identity (k) k2 = Identity (h) j2 = Identity (w)"
    text = "f, g, e = " + loop({"h": "x", "k": "w", "j": "x"}, "h2, k2, j2", body)
    model = parse(f"{LOOP_HEAD} {{ {text} d = Sub (f, g) y = Add (d, e) }}", w=floats(2, seed=1))
    assert len(simplified(model, *TRIPS).graph.node[0].output) == 3


def test_state_that_only_the_condition_reads_stays():
    body = "k2 = Add (k, one) c2 = Less (k2, two) h2 = Sin (h)"
    text = "y, g = " + loop({"h": "x", "k": "zero"}, "h2, k2", body, "n, yes")
    constants = {"zero": 0, "one": 1, "two": 2, "yes": True}
    simplified(parse(f"{LOOP_HEAD} {{ {text} }}", **constants), *TRIPS, left="Loop Add Less Sin")


def test_state_that_feeds_only_itself_through_an_inner_loop_is_dead():
    inner = """h2, k2 = Loop (n, "", h, k) <body = inner (int64 u, bool d, a, b) => (d2, a2, b2)
        { d2 = Identity (d) a2 = Sin (a) b2 = Cos (b) }>"""
    text = "y, g = " + loop({"h": "x", "k": "x"}, "h2, k2", "c2 = Identity (c) " + inner)
    simplified(parse(f"{LOOP_HEAD} {{ {text} }}"), *TRIPS, left="Loop Loop Identity Identity Sin")


@pytest.mark.parametrize("control", ['zero, ""', "n, no", '"", no'])
@pytest.mark.parametrize("row", ["2", "K"])
def test_a_loop_that_never_runs(control, row):
    body = "c2 = Identity (c) h2 = Sin (h) r = Cos (h)"
    text = "y, rows = " + loop({f"float[{row}] h": "x"}, f"h2, float[{row}] r", body, control)
    head = f"(float[{row}] x, int64 n) => (float[{row}] y, float[?,?] rows)"
    model = parse(f"{head} {{ {text} }}", zero=0, no=False)
    simplified(model, *TRIPS, left="Identity Identity")


def test_a_loop_that_may_not_run_keeps_the_shape_that_it_declares():
    body = "c2 = Identity (c) r = Identity (x)"
    text = "rows = " + loop({}, "float[2] r", body)
    simplified(parse(f"(float[K] x, int64 n) => (float[?,?] rows) {{ {text} }}"), *TRIPS)


BRANCHES = """(float[B,4] x, bool p) => (float[B,4] y) {{ {}
    y = If (q) <then_branch = a () => (float[B,4] u) {{ k = Relu (x) u = Neg (k) }},
                else_branch = b () => (float[B,4] v) {{ k = Mul (x, w) v = Neg (k) }}> }}"""


@pytest.mark.parametrize(
    ("condition", "assume", "left"),
    [
        ("s = Shape (x) d = Gather (s, one) q = Equal (d, four)", [], "Relu Neg"),
        ("s = Shape (x) d = Gather (s, one) q = Less (d, four)", [], "Mul Neg"),
        ("d = Size (x) q = Greater (d, one)", ["B >= 1"], "Relu Neg"),
        ("d = Size (x) q = Greater (d, one)", [], "Size Greater If Relu Neg Mul Neg"),
        ("q = Not (p)", [], "If Relu Neg Mul Neg"),
    ],
)
def test_conditions(condition, assume, left):
    model = parse(BRANCHES.format(condition), one=1, four=4, w=floats(4))
    feeds = [{"x": floats(b, 4), "p": b > 1} for b in (0, 1, 2)[len(assume) :]]
    simplified(model, *feeds, assume=assume, left=left)


def test_outputs_of_an_if_that_are_unused_or_the_same_on_both_sides():
    text = """(float[2] x, bool p) => (float[2] y) { same, unused, f = If (p) <
        then_branch = a () => (u, v, w) { u = Identity (x) v = Sin (x) w = Neg (x) },
        else_branch = b () => (u, v, w) { u = Identity (x) v = Cos (x) w = Abs (x) }>
        y = Add (same, f) }"""
    feeds = [{"x": floats(2), "p": p} for p in (True, False)]
    simplified(parse(text), *feeds, left="If Neg Abs Add")


def test_a_shape_known_in_one_branch_stays_in_it():
    text = """(float[N] x, bool p) => (float[M] y) { a = Relu (x) y = If (p) <
        then_branch = t () => (float[2] u) <float[2] two> { two = Identity (a) u = Neg (two) },
        else_branch = e () => (float[K] v) { v = Concat <axis = 0> (a, a) }> }"""
    simplified(parse(text), {"x": floats(2), "p": True}, {"x": floats(5), "p": False})


def test_stale_annotations_are_neither_believed_nor_kept():
    text = """(float[N] x) => (int64[1] y, float[N] z) <float[2] a> {
        a = Relu (x) y = Shape (a) z = Neg (a) }"""
    result = simplify(parse(text))
    assert run(result, {"x": floats(5)})[0].tolist() == [5]
    assert result.graph.value_info[0].type.tensor_type.shape.dim[0].dim_param == "N"


def test_the_shape_of_growing_state_is_not_folded():
    body = "c2 = Identity (c) h2 = Concat <axis = 0> (h, x) r = Shape (h)"
    text = "y, rows = " + loop({"h": "x"}, "h2, int64[1] r", body)
    simplified(
        parse(f"(float[2] x, int64 n) => (float[?] y, int64[?,1] rows) {{ {text} }}"), *TRIPS
    )


@pytest.mark.parametrize("opset", [13, 16])
def test_sequences_get_no_identity_before_it_takes_them(opset):
    text = """(float[2] x) => (seq(float[2]) y, seq(float[2]) z) {
        y = SequenceConstruct (x) z = SequenceConstruct (x) }"""
    result = simplified(parse(text, opset), {"x": floats(2)})
    assert operator_counts(result)["Identity"] == (opset > 13)


@pytest.mark.parametrize(
    "draw",
    [
        "RandomUniform <shape = [64]> ()",
        "RandomNormalLike (k)",
        "Bernoulli (half)",
        "Dropout (k, ratio, yes)",
        "local.Draw (k)",
        """If (yes) <then_branch = a () => (r) { r = RandomUniformLike (k) },
                     else_branch = b () => (r) { r = Neg (k) }>""",
    ],
)
def test_draws_are_not_frozen_or_merged(draw):
    body = f"c2 = Identity (c) u = {draw} v = {draw} row = Sub (u, v)"
    text = "(int64 n) => (float[N,64] y) { y = " + loop({}, "float[64] row", body) + "}"
    text += FUNCTION + "Draw (a) => (b) { b = RandomUniformLike (a) }"
    half = np.full(64, 0.5, np.float32)
    model = parse(text, k=floats(64), half=half, ratio=half[0], yes=True)
    (rows,) = run(simplify(model), {"n": 3})
    assert len(np.unique([*rows, np.zeros(64)], axis=0)) == 4


def test_unknown_operators_and_their_bodies_are_left_alone():
    call = "local.Mystery <body = b () => (r) { q = Constant <value_int = 1> () r = Neg (q) }> (k)"
    model = parse(f"() => (float[2] y) {{ u = {call} v = {call} y = Sub (u, v) }}", k=floats(2))
    assert operator_counts(simplify(model)) == operator_counts(model)


def test_functions_are_simplified_for_all_their_calls():
    text = """(float[B,4] x, double[3] d) => (float[B,4] y, float[3] z) {
        y = local.Outer <alpha = 0.5> (x) z = local.Outer <alpha = 2.0> (d) }"""
    text += (
        FUNCTION
        + """Outer <alpha> (a) => (b) { f = Cast <to = 1> (a) dead = local.Unused (f)
        g = local.Inner (f) h = LeakyRelu <alpha: float = @alpha> (g)
        k = Constant <value_float: float = @alpha> () b = Mul (h, k) }"""
    )
    text += (
        FUNCTION
        + """Inner (a) => (b) { f = Cast <to = 1> (a)
        one = Constant <value_float = 1.0> () two = Add (one, one) b = Mul (f, two) }"""
    )
    text += FUNCTION + "Unused (a) => (b) { b = Sin (a) }"
    feeds = {"x": floats(2, 4), "d": floats(3).astype(np.float64)}
    result = simplified(parse(text), feeds, left="Outer Outer Cast Inner LeakyRelu Mul Mul")
    assert [function.name for function in result.functions] == ["Outer", "Inner"]


def test_names_are_unique_afterwards():
    result = simplify(parse(BRANCHES.format("q = Not (p)"), w=floats(4)))
    names = [name for graph in proto_graphs(result) for node in graph.node for name in node.output]
    assert len(set(names)) == len(names)


def test_initializers_of_sibling_bodies_are_stored_once():
    model = parse(BRANCHES.format("q = Identity (p)").replace("Relu (x)", "Add (x, w)"))
    for attribute in model.graph.node[1].attribute:
        attribute.g.initializer.append(onnx.numpy_helper.from_array(floats(4), "w"))
    result = simplified(model, {"x": floats(1, 4), "p": True}, {"x": floats(1, 4), "p": False})
    assert sum(len(graph.initializer) for graph in proto_graphs(result)) == 1


def test_outputs_keep_their_names_when_they_turn_out_equal():
    text = """(float[2] x) => (float[2] a, float[2] b, float[2] x, int64[1] s, int64[1] w) {
        a = Neg (x) b = Neg (x) s = Shape (x) }"""
    simplified(parse(text, w=ints(2)), {"x": floats(2)}, left="Neg Identity Identity")


def test_a_scan_declares_the_ranks_that_onnxruntime_can_no_longer_infer():
    # onnxruntime knows no shape of a Loop's state, but it can count the parts of a Concat.
    state = loop({"h": "x"}, "h2", "c2 = Identity (c) h2 = Sin (h)")
    text = f"""(float[A,B] x, int64 n) => (float[A,B] y) {{ f = {state} s = Shape (f)
        a = Gather (s, zero) b = Gather (s, one) u = Unsqueeze (a, axes) v = Unsqueeze (b, axes)
        t = Concat <axis = 0> (u, v) k = ConstantOfShape (t)
        y = Scan (k) <num_scan_inputs = 1, body = g (e) => (r) {{ r = Cos (e) }}> }}"""
    simplified(parse(text, zero=0, one=1, axes=ints(0)), {"x": floats(2, 3), "n": 1})


def test_a_scan_keeps_the_ranks_that_only_it_declares():
    model = parse(SCAN.format("", "o = local.Mystery (a) r = local.Mystery (e)", ""))
    (body,) = (a.g for a in simplify(model).graph.node[0].attribute if a.name == "body")
    assert [len(output.type.tensor_type.shape.dim) for output in body.output] == [1, 1]


@pytest.mark.parametrize("control", ['zero, ""', 'n, ""'])
@pytest.mark.parametrize("state", ["h", "float[K] h", "float[2] h"])
@pytest.mark.parametrize("row", ["r", "float[K] r", "float[2] r"])
def test_an_empty_stack_keeps_its_shape_however_little_is_declared(control, state, row):
    body = "c2 = Identity (c) h2 = Sin (h) r = Cos (h)"
    text = "y, rows = " + loop({state: "x"}, f"h2, {row}", body, control)
    model = parse(f"(float[2] x, int64 n) => (y, rows) {{ {text} }}", zero=0)
    assert run(simplify(model), TRIPS[0])[1].shape == run(model, TRIPS[0])[1].shape


def branching(then, otherwise):
    return f"""(float[N] x, bool p) => (float[?] y) {{ y = If (p) <
        then_branch = a () => (float[?] u) {{ {then} }},
        else_branch = b () => (float[?] v) {{ {otherwise} }}> }}"""


CHOICES = [{"x": floats(n), "p": p} for n in (0, 1, 4) for p in (True, False)]


def test_branches_that_do_the_same_need_no_if():
    simplified(parse(branching("u = Sin (x)", "v = Sin (x)")), *CHOICES, left="Sin")


def test_equal_branches_are_inlined_without_what_their_condition_says():
    text = """(float[N] x, bool p) => (float[?] y) { n = Shape (x) c = Greater (n, one)
        y = If (p) <else_branch = e () => (float[?] z) { z = Neg (x) },
            then_branch = t () => (float[?] w) { w = If (c) <
                then_branch = a () => (float[?] u) { u = Slice (x, zero, one) },
                else_branch = b () => (float[?] v) { v = Slice (x, zero, one) }> }> }"""
    simplified(parse(text, zero=ints(0), one=ints(1)), *CHOICES, left="If Neg Slice")


def test_an_inner_if_on_the_same_condition_is_decided():
    inner = """v = If (p) <then_branch = c () => (float[?] s) { s = Exp (x) },
        else_branch = d () => (float[?] t) { t = Cos (x) }>"""
    simplified(parse(branching("u = Sin (x)", inner)), *CHOICES, left="If Sin Cos")


@pytest.mark.parametrize(
    ("starts", "update", "left"),
    [
        ("z, z", "Identity", ""),
        ("z, x", "Identity", "Identity " * 2),
        ("z, z", "Neg", "Identity Neg"),
    ],
)
def test_swapped_states_are_fixed_if_they_stay_equal(starts, update, left):
    text = f"""(float[2] x, float[2] z, int64 n) => (float[2] y) {{
        y, f, g = Loop (n, "", x, {starts}) <body = step (int64 t, bool c, h, a, b)
            => (c2, h2, a2, b2) {{
            c2 = Identity (c) h2 = Add (h, a) a2 = Identity (b) b2 = {update} (a) }}> }}"""
    feeds = [{"x": floats(2), "z": floats(2, seed=1), "n": n} for n in (0, 1, 4)]
    simplified(parse(text), *feeds, left="Loop Identity Add " + left)


def test_a_scan_that_reads_no_input_keeps_one_that_costs_nothing():
    text = """(float[2] z, float[T,2] x) => (float[T,2] y) { e = Exp (x)
        y = Scan (e, x) <num_scan_inputs = 2,
            body = step (float[2] a, float[2] b) => (float[2] r) { r = Sin (z) }> }"""
    simplified(parse(text), *ROWS, left="Scan Sin")
