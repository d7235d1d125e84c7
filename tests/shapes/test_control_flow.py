"""Scan, Loop, If and sequences: the formulas found, and their truth inside the bodies."""

import itertools
import os

import onnx
import onnx_ir as ir
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnxscript_ext.errors import ModelWarning, ShapeError
from onnxscript_ext.runtime.sessions import Session
from onnxscript_ext.shapes import analyze_shapes, infer_shapes
from onnxscript_ext.shapes.inferencer import Inferencer, infer_model
from tests.shapes.oracle import check, make_feeds, shapes
from tests.shapes.support import branch, loop, model_of
from tests.support.comparing import assert_same
from tests.support.models import parse

GRID = [{"T": t, "P": p} for t, p in itertools.product([0, 1, 2, 5], [0, 1, 4])]


GROW = "s2 = Concat <axis = 0> (s, row)"
PREFIX = "end = Add (i, one) part = Slice (x, zero, end)"
SCAN = "Scan <num_scan_inputs = 1, body = f (r) => (r2) { r2 = Relu (r) }> (x)"

CASES = {
    "a cache grows": (loop(GROW), {"y": ["P + T", 2], "s": ["P + step_0", 2]}),
    "by a symbol": (loop("s2 = Concat <axis = 0> (s, p)"), {"y": ["P*T + P", 2]}),
    "by more each step": (
        loop(f"{PREFIX} s2 = Concat <axis = 0> (s, part)"),
        {"y": ["(T*T + T)//2 + P", 2], "part": ["step_0 + 1", 2]},
    ),
    "a queue drains": (loop("s2 = Slice (s, two, far)"), {"y": ["Max(P - 2*T, 0)", 2]}),
    "a window slides": (
        "e = Slice (p, zero, zero)"
        + loop("w = Concat <axis = 0> (s, row) s2 = Slice (w, back, far)", start="e"),
        {"y": ["Min(T, 6)", 2]},
    ),
    "the count may be negative": (
        "n = Sub (t, three)" + loop(GROW, "n"),
        {"y": ["Max(T - 3, 0) + P", 2]},
    ),
    "doubling is stepped through": (
        loop("s2 = Concat <axis = 0> (s, s)", "three"),
        {"y": ["8*P", 2]},
    ),
    "the last step decides": (
        "n = Add (t, unit)" + loop("s2 = Identity (x)", "n"),
        {"y": ["T", 2]},
    ),
    "no step": (loop("s2 = Unsqueeze (s, zero)", "nought"), {"y": ["P", 2]}),
    "the rank changes": (loop("s2 = Unsqueeze (s, zero)"), {"s": None, "s2": None}),
    "a scalar broadcasts in the first step": (
        "n = Add (t, unit) z = Constant <value_float = 0.0> ()" + loop("s2 = Add (s, p)", "n", "z"),
        {"y": ["P", 2], "s": None},
    ),
    "three new axes": (loop("s2 = Unsqueeze (s, zero)", "three"), {"y": [1, 1, 1, "P", 2]}),
    "swapped three times": (
        """y, z = Loop <body = b (int64 i, bool c, u, v) => (c2, u2, v2) {
            c2 = Identity (c) u2 = Identity (v) v2 = Identity (u) }> (three, yes, x, p)""",
        {"y": ["P", 2], "z": ["T", 2]},
    ),
    "a while loop counts": (
        """go = Less (nought, t)
        n, y = Loop <body = b (int64 i, bool c, k, s) => (c2, k2, s2) {
            k2 = Add (k, three) c2 = Less (k2, t) s2 = Concat <axis = 0> (s, row)
        }> ("", go, nought, p)""",
        {"y": ["(T + 2)//3 + P", 2]},
    ),
    "an exit after four steps": (
        """y = Loop <body = b (int64 i, bool c, s) => (c2, s2) {
            c2 = Less (i, three) s2 = Concat <axis = 0> (s, row) }> (t, yes, p)""",
        {"y": ["Min(T, 4) + P", 2]},
    ),
    "a counter goes below zero": (
        """n, y = Loop <body = b (int64 i, bool c, k, s) => (c2, k2, s2) {
            c2 = Identity (c) k2 = Sub (k, one) sign = Less (k2, zero) s2 = Slice (x, k2, far)
        }> (t, yes, two, p)""",
        {},
    ),
    "nested": (
        loop(
            """s2 = Loop <body = d (int64 j, bool e, r) => (e2, r2) {
                e2 = Identity (e) r2 = Concat <axis = 0> (r, row) }> (i, yes, s)"""
        ),
        {"y": ["(T*T - T)//2 + P", 2]},
    ),
    "ragged items": (
        f"""none = SequenceEmpty ()
        items = Loop <body = b (int64 i, bool c, s) => (c2, s2) {{
            c2 = Identity (c) {PREFIX} s2 = SequenceInsert (s, part) }}> (t, yes, none)
        item = SequenceAt (items, nought) y = ConcatFromSequence <axis = 0> (items)""",
        {"y": ["(T*T + T)//2", 2], "items": [None, 2]},
    ),
    "a guard against an empty axis": (
        branch("k = Greater (t, nought)", f"u = {SCAN}", "v = Slice (p, zero, zero)"),
        {"y": ["T", 2]},
    ),
    "the guard reversed": (
        branch("j = Cast <to = 9> (t) k = Not (j)", "u = Slice (p, zero, zero)", f"v = {SCAN}"),
        {"y": ["T", 2]},
    ),
    "the shorter one": (
        branch("k = Less (ts, ps)", "u = Identity (x)", "v = Identity (p)"),
        {"y": ["Min(P, T)", 2]},
    ),
    "the least size is the greatest": (
        "both = Concat <axis = 0> (ts, ps) least = ReduceMin (both) most = ReduceMax (both)"
        + branch("k = Equal (least, most)", "u = Identity (x)", "v = Identity (p)"),
        {"y": ["P", 2]},
    ),
    "decided": (
        branch("k = Less (t, nought)", "u = Unsqueeze (x, zero)", "v = Identity (p)"),
        {"y": ["P", 2]},
    ),
    "a symbol may be zero": (
        branch("k = Greater (t, nought)", "u = Identity (x)", "v = Identity (p)"),
        {"y": ["unk_0", 2]},
    ),
    "scan with a counter": (
        """n, y = Scan <num_scan_inputs = 1, scan_output_axes = [-1], body = b (k, r) => (k2, r2) {
            k2 = Add (k, two) r2 = Relu (r) }> (ps, x)
        z = ConstantOfShape (n)""",
        {"y": [2, "T"], "z": ["P + 2*T"]},
    ),
}


def assert_annotating_changes_nothing(model, annotated, sizes):
    feeds = make_feeds(model, sizes)
    try:
        expected = Session(model, threads=1).run(feeds)
    except RunError:
        return
    assert_same(Session(annotated, threads=1).run(feeds), expected, tolerance=0)


@pytest.mark.parametrize("name", CASES)
def test_formula_and_truth(name):
    nodes, expected = CASES[name]
    model = model_of(nodes)
    annotated = infer_shapes(model)
    found = shapes(annotated)
    assert {name: found[name] for name in expected} == expected
    assert check(model, GRID) >= 6
    assert_annotating_changes_nothing(model, annotated, {"T": 5, "P": 4})


@st.composite
def updates(draw, old, new, step, depth):
    """Nodes that make one matrix of two columns from another."""
    kinds = ["grow", "drop", "head", "double", "prefix", "replace", "keep", "sparse", "chain"]
    kind = draw(st.sampled_from(kinds + ["loop", "if", "chain"] * 2 * (depth > 0)))
    if kind == "chain" and depth > 0:
        first = draw(updates(old, f"{new}m", step, depth - 1))
        return (
            first
            + draw(updates(f"{new}m", f"{new}n", step, depth - 1))
            + f"{new} = Relu ({new}n)\n"
        )
    if kind == "loop":
        body = draw(updates(f"{new}s", f"{new}o", f"{new}i", depth - 1))
        going = draw(st.sampled_from([f"Identity ({new}c)", f"Less ({new}i, {step})"]))
        trips = draw(st.sampled_from(["t", "three", step]))
        signature = f"(int64 {new}i, bool {new}c, {new}s) => ({new}d, {new}o)"
        return f"""{new} = Loop <body = b {signature} {{ {new}d = {going} {body} }}>
            ({trips}, yes, {old})\n"""
    if kind == "if":
        test = draw(st.sampled_from(["Less", "Equal", "Greater"]))
        operands = draw(st.sampled_from([f"{new}l, two", f"{new}l, ts", f"{step}, nought"]))
        a, b = (draw(updates(old, new + arm, step, depth - 1)) for arm in "ab")
        arms = f"then_branch = a () => ({new}a) {{ {a} }}, else_branch = b () => ({new}b) {{ {b} }}"
        return f"""{new}l = Shape <end = 1> ({old}) {new}k = {test} ({operands})
            {new} = If <{arms}> ({new}k)\n"""
    return {
        "grow": f"{new} = Concat <axis = 0> ({old}, row)\n",
        "drop": f"{new} = Slice ({old}, one, far)\n",
        "head": f"{new} = Slice ({old}, zero, ts)\n",
        "double": f"{new}h = Slice ({old}, back, far) {new} = Concat <axis = 0> ({new}h, {new}h)\n",
        "prefix": f"{new}e = Add ({step}, one) {new} = Slice (x, zero, {new}e)\n",
        "replace": f"{new} = Identity (p)\n",
        "sparse": f"{new}z = NonZero ({old}) {new}y = Transpose ({new}z)"
        f" {new}x = Slice ({new}y, back, far) {new} = Cast <to = 1> ({new}x)\n",
    }.get(kind, f"{new} = Neg ({old})\n")


@settings(max_examples=int(os.environ.get("SHAPE_EXAMPLES", "25")))
@given(updates("s", "s2", "i", depth=2), st.sampled_from(["t", "three"]))
def test_random_loops(nodes, trips):
    model = model_of(loop(nodes, trips))
    grid = [{"T": 0, "P": 1}, {"T": 1, "P": 0}, {"T": 2, "P": 2}, {"T": 4, "P": 3}]
    assert check(model, grid) == len(grid)
    assert_annotating_changes_nothing(model, infer_shapes(model), grid[-1])


def test_a_stack_of_no_steps_loses_its_symbols_only_when_strict():
    model = model_of(
        """y = Loop <body = b (int64 i, bool c) => (c2, r) {
            c2 = Identity (c) r = Relu (p) }> (t, yes)"""
    )
    assert shapes(infer_shapes(model))["y"] == ["T", "P", 2]
    assert shapes(infer_shapes(model, strict=True, assume=["T > 0"]))["y"] == ["T", "P", 2]
    strict = infer_shapes(model, strict=True)
    assert shapes(strict)["y"] == ["T", "unk_0", 2]
    assert Session(strict).run(make_feeds(model, {"T": 0, "P": 3}))[0].shape == (0, 0, 2)


def test_scan_of_opset_8():
    model = parse(
        """g (float[B,2] h, float[B,T,2] x) => (float[] last, float[] y) {
            last, y = Scan <num_scan_inputs = 1, body = b (float[2] s, float[2] r) => (s2, o) {
                s2 = Add (s, r) o = Concat <axis = 0> (s, r) }> ("", h, x) }""",
        opset=8,
    )
    annotated = infer_shapes(model)
    assert [shapes(annotated)[name] for name in ("last", "y")] == [["B", 2], ["B", "T", 4]]
    assert Session(annotated).run(make_feeds(model, {"B": 3, "T": 5}))[1].shape == (3, 5, 4)


def test_sequence_map_and_optional():
    model = model_of(
        """items = SequenceConstruct (x, p)
        sums = SequenceMap <body = b (float[] item) => (float[] out) {
            out = ReduceSum (item, zero) }> (items)
        maybe = Optional (sums) got = OptionalGetElement (maybe)
        y = ConcatFromSequence <axis = 0, new_axis = 1> (got)"""
    )
    annotated = infer_shapes(model)
    assert shapes(annotated)["y"] == [2, 1, 2]
    assert Session(annotated).run(make_feeds(model, {"T": 3, "P": 4}))[0].shape == (2, 1, 2)


def test_a_mismatch_names_the_path_and_both_shapes():
    inner = "Scan <num_scan_inputs = 1, body = f (r) => (bad) { bad = MatMul (r, row) }> (s)"
    with pytest.raises(ShapeError) as caught:
        infer_shapes(model_of(loop(f"s2 = {inner}")))
    assert str(caught.value).splitlines() == [
        "MatMul(FLOAT[2], FLOAT[1,2]): the inner sizes 2 and 1 differ",
        "  at MatMul node giving 'bad'",
        "  in body of Scan node giving 's2'",
        "  in body of Loop node giving 'y'",
    ]
    assert caught.value.reason == str(caught.value).splitlines()[0]


def test_a_scan_state_cannot_change_shape():
    nodes = f"y = Scan <num_scan_inputs = 1, body = b (s, r) => (s2) {{ {GROW} }}> (p, x)"
    with pytest.raises(ShapeError, match=r"enters as FLOAT\[P,2\] but leaves as FLOAT\[P \+ 1,2\]"):
        infer_shapes(model_of(nodes))


def test_a_mismatch_in_a_branch_is_fatal_only_if_it_is_taken():
    model = model_of(branch("k = Less (t, three)", "u = MatMul (x, row)", "v = Relu (p)"))
    with pytest.warns(ModelWarning, match="then_branch"):
        assert shapes(infer_shapes(model))["y"] == ["P", 2]
    assert [m.node for m in analyze_shapes(model).mismatches] == ["MatMul node giving 'u'"]
    assert not analyze_shapes(model, assume=["T >= 3"]).mismatches
    with pytest.raises(ShapeError, match="then_branch"):
        infer_shapes(model, assume=["T == 2"])


def test_strict_mode_lets_a_broken_loop_pass_if_it_may_not_run():
    model = model_of(loop("s2 = MatMul (s, row)"))
    assert len(analyze_shapes(model, strict=True).mismatches) == 1
    with pytest.raises(ShapeError):
        analyze_shapes(model, strict=True, assume=["T >= 1"])


def test_squeeze_if_one_is_settled_by_what_follows():
    nodes = branch("k = Equal (ts, one)", "u = Squeeze (x, zero)", "v = Identity (x)")
    model = model_of(f"{nodes} z = Transpose <perm = [0]> (y)", "float[] z")
    analysis = analyze_shapes(model)
    assert analysis.types["z"] == "FLOAT[2]"
    assert [constraint.condition for constraint in analysis.constraints] == ["T == 1"]
    assert analyze_shapes(model_of(nodes)).types["y"] == "FLOAT[...]"


def count_visits(monkeypatch, model):
    visits = []
    infer_graph = Inferencer.infer_graph
    monkeypatch.setattr(Inferencer, "infer_graph", lambda *a: visits.append(1) or infer_graph(*a))
    inferencer = infer_model(ir.from_proto(model))
    return len(visits), inferencer


@pytest.mark.parametrize("start", ["", "empty"])
def test_nested_loops_take_polynomial_time(monkeypatch, start):
    nodes = "s12 = Concat <axis = 0> (r12, row)"
    for k in reversed(range(12)):
        empty = f"e{k} = SequenceEmpty ()"
        nodes = f"""{empty} s{k}, l{k} = Loop <body = b (int64 i{k}, bool c{k}, r{k + 1}, q{k})
            => (d{k}, s{k + 1}, w{k}) {{ d{k} = Identity (c{k}) {nodes}
            w{k} = {f"SequenceInsert (q{k}, row)" if start else f"Identity (q{k})"} }}>
            (t, yes, r{k}, e{k})"""
    visits, _ = count_visits(monkeypatch, model_of(f"r0 = Relu (p) {nodes} y = Relu (s0)"))
    assert visits < 2500


def test_a_long_chain_of_states_takes_few_rounds(monkeypatch):
    count = range(100)
    state, updated = (", ".join(f"{name}{k}" for k in count) for name in "su")
    shifts = " ".join(f"u{k + 1} = Identity (s{k})" for k in count[:-1])
    model = model_of(
        f"""{", ".join(f"o{k}" for k in count)} = Loop <body = b (int64 i, bool c, {state})
            => (c2, {updated}) {{ c2 = Identity (c) u0 = Concat <axis = 0> (s0, row) {shifts} }}>
            (t, yes, {", ".join("p" for _ in count)}) y = Relu (o0)"""
    )
    assert count_visits(monkeypatch, model)[0] < 15
    annotated = infer_shapes(model)
    assert shapes(annotated)["y"] == ["P + T", 2]
    onnx.checker.check_model(annotated, full_check=True)


@pytest.mark.parametrize("serial", range(3))
def test_what_was_proved_of_a_size_says_nothing_of_an_integer_in_another_model(serial):
    sizes, integers = Inferencer({}), Inferencer({})
    for _ in range(serial + 1):
        size, integer = sizes.fresh(), integers.fresh(signed=True)
    assert sizes.less_equal(0, size) is True
    assert integers.less_equal(0, integer) is None
