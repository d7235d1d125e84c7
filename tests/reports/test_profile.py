"""Counts, against formulas derived from each model's equations."""

import csv
import io
import json
from collections import Counter

import numpy as np
import onnx_ir as ir
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnxscript_ext import Error, ShapeError, profile
from onnxscript_ext.dims.algebra import substitute, symbol
from onnxscript_ext.reports.profiling.sums import Repeat, add_all, over_trips
from onnxscript_ext.runtime.sessions import Session, TooSlow
from tests.reports.support import HOSTILE, hostile_model
from tests.support.arrays import ones
from tests.support.loop_models import MODELS, NATIVE_TWINS, STATE_SIZE
from tests.support.models import parse

T, B, P, D, N, M = map(symbol, "TBPDNM")
IN, H, S = 5, 7, STATE_SIZE
GATE = IN * H + H * H

# Multiply-accumulates for one step of one sample, and parameters.
TEXTBOOK = {
    "elman": (GATE, GATE + H),
    "elman_transposed": (GATE, GATE + H),
    "elman_readout": (GATE + H * H, GATE + H + H * H + H),
    "gru": (3 * GATE, 3 * (GATE + H)),
    "gru_reset_after": (3 * GATE, 3 * (GATE + H) + H),
    "gru_loop": (3 * GATE, 3 * (GATE + H)),
    "lstm": (4 * GATE, 4 * (GATE + H)),
    "layer_norm_lstm": (4 * GATE, 4 * (GATE + H) + 5 * 2 * H),
    "min_gru": (2 * IN * H, 2 * (IN * H + H)),
    "selective_scan": (2 * IN * H + 2 * IN * S + H * S, H * S + 2 * IN * H + 2 * IN * S + 2 * H),
    "cumulative_sum": (0, 0),
    "linear_recurrence": (0, H),
    "stateless_map": (IN * H, IN * H + H),
}


@pytest.mark.parametrize("name", MODELS)
def test_textbook_models(name):
    macs, parameters = TEXTBOOK[name]
    model = MODELS[name](IN, H)
    found = profile(model)
    assert (found.macs, found.parameters, found.not_counted) == (macs * T * B, parameters, {})
    assert profile(model, sizes={"T": 100, "B": 3}).macs == macs * 300
    assert add_all(cost.macs for cost in found.operators.values()) == found.macs


@pytest.mark.parametrize("name", NATIVE_TWINS)
def test_a_native_operator_costs_what_its_loop_does(name):
    assert profile(NATIVE_TWINS[name](IN, H)).macs == TEXTBOOK[name][0] * T * B


def test_activation_bytes_count_each_result_once_a_trip():
    found = profile(MODELS["elman"](IN, H))
    # Two products, two sums, the Tanh, its copy, and the stacked output.
    assert found.activation_bytes == 7 * 4 * H * T * B
    assert {node.runs for node in found.nodes if node.path} == {T}


@pytest.mark.parametrize(
    ("inputs", "node", "macs"),
    [
        ("float[B,3,4] a, float[4,5] b", "MatMul (a, b)", B * 60),
        ("float[4] a, float[B,4,5] b", "MatMul (a, b)", B * 20),
        ("float[2,1,3,4] a, float[6,4,5] b", "MatMul (a, b)", 2 * 6 * 60),
        ("float[4,B] a, float[5,4] b", "Gemm <transA=1, transB=1> (a, b)", B * 20),
        ("uint8[B,4] a, uint8[4,5] b", "MatMulInteger (a, b)", B * 20),
        ("float[B,6,9,9] a, float[4,3,3,3] b", "Conv <group=2, strides=[2,2]> (a, b)", B * 64 * 27),
        ("float[B,6,5] a, float[6,4,2] b", "ConvTranspose <strides=[2]> (a, b)", B * 30 * 8),
        ("float[B,3,4] a, float[B,4,5] b", 'Einsum <equation="bij, bjk->bik"> (a, b)', B * 60),
        ("float[2,B,3,4] a, float[1,4,5] b", 'Einsum <equation="...ij,...jk"> (a, b)', B * 120),
        ("float[3,4] a, float[4,5] b, float[5,6] c", 'Einsum <equation="ij,jk,kl"> (a,b,c)', 150),
        ("float[N,3] a, float[5,3] b", 'Einsum <equation="...j,...j"> (a, b)', 15),
        ("float[3,4] a", 'Einsum <equation="ij->ji"> (a)', 0),
        (
            "float[T,B,4] x, float[2,12,4] w, float[2,12,3] r",
            'LSTM <direction="bidirectional", hidden_size=3> (x, w, r)',
            T * B * 2 * 12 * 7,
        ),
        (
            "float[B,4,T,8] q, float[B,2,N,8] k, float[B,2,N,6] v",
            "Attention (q, k, v)",
            B * 4 * T * N * (8 + 6),
        ),
        (
            "float[B,T,8] x, float[8,24] w, float[24] b",
            "com.microsoft.Attention <num_heads=2> (x, w, b)",
            B * T * 8 * 24 + 2 * B * T * T * 8,
        ),
        (
            "float[B,T,8] q, float[B,N,8] k, float[B,N,6] v",
            "com.microsoft.MultiHeadAttention <num_heads=2> (q, k, v)",
            B * T * N * (8 + 6),
        ),
    ],
)
def test_operators(inputs, node, macs):
    found = profile(parse(f"m ({inputs}) => (y) {{ y = {node} }}", opset=23))
    assert (found.macs, found.not_counted) == (macs, {})


DECODER = """
m (float[T,B,1,D] x, float[B,P,D] past, int64 stop) => (present) {{
    length = Shape <end = 1> (x)
    trips = Squeeze (length)
    go = Constant <value = bool {{1}}> ()
    present = Loop <body = step (int64 i, bool c, cache) => (c_next, grown) {{
        c_next = {condition}
        query = Gather (x, i)
        grown = Concat <axis = 1> (cache, {row})
        keys = Transpose <perm = [0, 2, 1]> (grown)
        scores = MatMul (query, keys)
    }}> (trips, go, past)
}}"""


def test_a_growing_state_is_summed_over_its_trips():
    found = profile(parse(DECODER.format(condition="Identity (c)", row="query")))
    for steps in (0, 1, 2, 9):
        sizes = {"T": steps, "B": 3, "P": 5, "D": 7}
        assert substitute(found.macs, sizes) == sum(3 * 7 * (5 + i + 1) for i in range(steps))


def test_activation_bytes_are_those_that_onnxruntime_writes(tmp_path):
    model = parse(DECODER.format(condition="Identity (c)", row="query"))
    for node in model.graph.node[-1].attribute[0].g.node:
        node.name = node.output[0]
    session = Session(model, optimize=False, profile_prefix=str(tmp_path / "profile"))
    session.run({"x": ones(6, 2, 1, 3), "past": ones(2, 4, 3), "stop": np.array(0)})
    written = Counter()
    for event in session.end_profile():
        size = int(event.get("args", {}).get("output_size", 0))
        written[event["name"].removesuffix("_kernel_time")] += size
    body = [n for n in profile(model, sizes={"T": 6, "B": 2, "P": 4, "D": 3}).nodes if n.path]
    assert [node.activation_bytes for node in body] == [written[node.name] for node in body] != []


def test_an_unknown_trip_count_is_a_symbol_that_can_be_set():
    model = parse(DECODER.format(condition="Less (i, stop)", row="query"))
    found = profile(model, assume=["T >= 1"])
    assert found.symbols == {"trips": "the number of trips of Loop present"}
    sizes = {"T": 50, "B": 1, "P": 0, "D": 2, "trips": 4}
    assert substitute(found.macs, sizes) == 2 * (1 + 2 + 3 + 4)
    found = profile(model, sizes=sizes)
    assert (found.macs, found.symbols) == (20, {})
    assert next(n for n in found.nodes if n.operator == "Loop").outputs == ("FLOAT[1,4,2]",)


def test_a_state_with_no_closed_form_is_counted_once_the_trips_are_given():
    model = parse(DECODER.format(condition="Identity (c)", row="cache"))
    found = profile(model)
    assert found.operators["MatMul"].macs is None
    assert "from trip to trip" in found.not_counted["MatMul"]
    assert profile(model, sizes={"T": 4}).macs == (2 + 4 + 8 + 16) * B * P * D
    assert "MatMul" in profile(model, sizes={"T": 10**9}).not_counted


@settings(max_examples=60)
@given(st.lists(st.integers(-3, 3), min_size=5, max_size=5), st.integers(0, 6))
def test_sums_over_nested_loops_agree_with_adding_up(c, steps):
    def cost(i, j):
        return c[0] + c[1] * i + c[2] * i * j + c[3] * j * j + c[4] * i * i * i

    i, j = symbol("i"), symbol("j")
    total = over_trips(cost(i, j), (Repeat(T, "i"), Repeat(i + 1, "j")))
    expected = sum(cost(a, b) for a in range(steps) for b in range(a + 1))
    assert substitute(total, {"T": steps}) == expected
    assert substitute(add_all([total] * 6), {"T": steps}) == 6 * expected


def test_exact_halves_add_up_and_rounded_ones_do_not():
    assert add_all([(T * T + T) // 2] * 2) == T * T + T
    assert add_all([(T + 1) // 2] * 2) == 2 * ((T + 1) // 2)


BRANCHES = """
m (bool flag, float[N,4] a, float[M,4] b) => (y) {{
    never = Constant <value = bool {{0}}> ()
    y = If <then_branch = yes () => (t) {{ once = MatMul (a, W) t = MatMul (once, W) }},
            else_branch = no () => (e) {{ e = MatMul ({other}, V) }}> ({condition})
}}"""


@pytest.mark.parametrize(
    ("condition", "other", "total", "arms"),
    [
        ("flag", "a", "32*N", [32 * N, 16 * N]),
        ("flag", "b", "Max(16*M, 32*N)", [32 * N, 16 * M]),
        ("never", "a", "16*N", [0, 16 * N]),
    ],
)
def test_an_if_shows_both_arms_and_totals_the_dearer(condition, other, total, arms):
    model = parse(BRANCHES.format(condition=condition, other=other), W=ones(4, 4), V=ones(4, 4))
    found = profile(model)
    assert str(found.macs) == total
    assert [node.macs for node in found.nodes if not node.operator] == arms
    assert found.parameters == 32  # W is used twice, and the model holds both arms' weights.


def test_the_scan_of_opset_8_runs_for_each_sample():
    text = """m (float[B,T,4] x) => (y) {
        y = Scan <num_scan_inputs = 1, body = b (row) => (o) { o = MatMul (row, W) }> ("", x) }"""
    assert profile(parse(text, opset=8, W=ones(4, 4))).macs == 16 * B * T


def test_a_list_of_numbers_counts_once():
    model = parse(
        """m (float[3] x) => (y) { a = local.Scale (x) y = local.Scale (a) }
        <domain: "local", opset_import: ["" : 21]>
        Scale (u) => (v) {
            c = Constant <value_floats = [1.0, 2.0, 3.0]> () t = Add (u, c) v = Mul (t, c)
        }"""
    )
    assert profile(model).parameters == 3


def test_a_weight_that_a_body_only_returns_is_counted():
    model = parse("""m (bool flag) => (y) { y = If (flag) <
        then_branch = a () => (float[2] w) <float[2] w = {1, 2}> {},
        else_branch = b () => (float[2] c) { c = Constant <value = float[2] {3, 4}> () }> }""")
    assert profile(model).parameters == 4


def test_each_call_is_counted_with_its_own_shapes_and_graphs():
    model = parse(
        """m (float[T,4] a, float[N,3,4] b) => (y, z) {
            y = local.Map <f = one (u) => (v) { v = MatMul (u, W) }> (a)
            z = local.Map <f = two (p) => (q) { q = MatMul (p, W) }> (b)
        }
        <domain: "local", opset_import: ["" : 21]>
        Map <f> (rows) => (out) { out = Scan <num_scan_inputs = 1, body: graph = @f> (rows) }""",
        W=ones(4, 2),
    )
    found = profile(model)
    assert (found.macs, found.parameters) == (8 * T + 24 * N, 8)


def test_functions_that_multiply_are_refused(monkeypatch):
    monkeypatch.setattr("onnxscript_ext.graphs.inlining.MAX_EXPANDED_NODES", 1000)
    head = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'
    twice = "{} F{} (a) => (c) {{ b = local.F{} (a) c = local.F{} (b) }}"
    functions = [twice.format(head, k, k + 1, k + 1) for k in range(40)]
    text = "m (float[N] x) => (y) { y = local.F0 (x) }" + "\n".join(functions)
    with pytest.raises(Error, match="expand to over 1,000 nodes"):
        profile(parse(f"{text} {head} F40 (a) => (b) {{ b = Relu (a) }}"))


def test_shape_tensors_are_marked_and_free():
    model = parse(
        """m (float[B,2,3] x) => (y) {
            batch = Shape <end = 1> (x)
            target = Concat <axis = 0> (batch, rest)
            y = Reshape (x, target)
        }""",
        rest=np.array([-1]),
    )
    found = profile(model)
    assert [(n.is_shape, n.activation_bytes) for n in found.nodes] == [(1, 0), (1, 0), (0, 24 * B)]
    assert found.parameters == 0


def test_a_network_that_predicts_a_size_is_not_free():
    model = parse(
        """m (float[1,8] x, float[T] samples) => (y) {
            scores = MatMul (x, W)
            shifted = Add (scores, bias)
            length = ArgMax <axis = 1, keepdims = 0> (shifted)
            y = Tile (samples, length)
        }""",
        W=ones(8, 4),
        bias=ones(4),
    )
    found = profile(model)
    assert (found.macs, found.parameters) == (32, 36)


def test_an_operator_with_no_rule_is_not_counted_as_zero():
    text = "m (float[B,4,4] x) => (y, z) { y = Det (x) w = custom.Thing (x) z = MatMul (w, x) }"
    found = profile(parse(text))
    assert [node.macs for node in found.nodes] == [None] * 3
    assert "no rule" in found.not_counted["Det"]
    assert "no rule" in found.not_counted["custom.Thing"]
    assert found.not_counted["MatMul"] == "a size is not known"
    assert "Not counted: Det: there is no rule" in str(found)
    assert json.loads(found.to_json())["operators"]["Det"]["macs"] is None
    assert next(csv.DictReader(io.StringIO(found.to_csv())))["macs"] == "not counted"


def test_a_size_that_depends_on_data_is_explained_and_can_be_set():
    model = parse("m (float[N] x) => (y) { y = NonZero (x) }")
    ((name, meaning),) = profile(model).symbols.items()
    assert meaning == "a size on axis 1 of NonZero y"
    assert profile(model, sizes={name: 3}).activation_bytes == 24


def test_elements_smaller_than_a_byte():
    model = parse("m (float[5] x) => (y) { y = Cast <to = 22> (x) }")
    assert profile(model).activation_bytes == 3


def test_a_table_shortens_long_symbols():
    text = "m (float[batch_size,B,4] x) => (y) { y = MatMul (x, w) }"
    found = profile(parse(text, w=ones(4, 2)))
    assert found.macs == 8 * B * symbol("batch_size")
    assert "8*B*B_1" in str(found)
    assert str(found).endswith("B_1 is batch_size")


def test_the_forms_agree():
    found = profile(MODELS["gru_loop"](IN, H), {"X": [10, 2, IN], "h_first": [2, H]})
    rows = list(csv.DictReader(io.StringIO(found.to_csv())))
    total = json.loads(found.to_json())["total"]
    for column in ("macs", "parameters", "activation_bytes"):
        assert sum(int(row[column]) for row in rows if row["depth"] == "0") == total[column] > 0
    assert f"{20 * 3 * GATE:,}" in str(found).splitlines()[-1]


@pytest.mark.parametrize("text", HOSTILE)
def test_names_stay_text(text):
    found = profile(hostile_model(text))
    assert json.loads(found.to_json())["nodes"][0]["name"] == text
    rows = list(csv.reader(io.StringIO(found.to_csv())))
    assert len(rows) == 3
    assert not any(cell.startswith(("=", "+", "-", "@")) for row in rows for cell in row)
    assert all(line.isprintable() for line in [*str(found).split("\n"), *rows[1]])
    assert text in str(found) or not text.isprintable()


def test_measured_time():
    model = MODELS["elman"](IN, H)
    found = profile(model, sizes={"T": 20, "B": 2}, measure=True)
    scan, *body = found.nodes
    assert found.seconds == scan.seconds >= sum(node.seconds for node in body) > 0
    assert "Time (ms)" in str(found)
    feeds = {"X": ones(3, 2, IN), "h_first": ones(2, H)}
    assert profile(model, measure=feeds).macs == 6 * GATE
    with pytest.raises(Error, match="give a size to B"):
        profile(model, sizes={"T": 20}, measure=True)


def test_a_size_may_repeat_what_an_input_shows():
    model = parse("m (float[N,4] x) => (y) { y = MatMul (x, W) }", W=ones(4, 4))
    assert profile(model, {"x": [2, 4]}, sizes={"N": 2}).macs == 32
    with pytest.raises(Error, match="'N == 7' cannot hold"):
        profile(model, {"x": [2, 4]}, sizes={"N": 7})


def test_measuring_stops_a_loop_that_never_ends(monkeypatch):
    monkeypatch.setattr("onnxscript_ext.reports.profiling.timing.MAX_RUN_SECONDS", 0.05)
    model = parse("""m (float[2] x) => (float[2] y) {
        go = Constant <value = bool {1}> ()
        y = Loop <body = b (int64 i, bool c, float[2] s) => (bool d, float[2] t) {
            d = Identity (c) t = Neg (s) }> ("", go, x) }""")
    with pytest.raises(TooSlow):
        profile(model, measure=True)


def test_the_argument_is_left_alone():
    model = ir.from_proto(MODELS["gru"](IN, H))
    before = ir.to_proto(model)
    profile(model, {"X": [2, 1, IN]}, sizes={"B": 1}, measure=True)
    assert ir.to_proto(model) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sizes": {"t": 1}}, "no symbol 't'; did you mean 'T'"),
        ({"sizes": {"T": -1}}, "whole number"),
        ({"sizes": {"T": 1.5}}, "whole number"),
        ({"sizes": [1]}, "must map"),
        ({"inputs": {"x": [1, 1, IN]}}, "did you mean 'X'"),
        ({"measure": "yes"}, "measure must be"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(Error, match=message):
        profile(MODELS["gru"](IN, H), **arguments)


def test_what_is_no_model_or_cannot_run():
    with pytest.raises(Error, match="`load` reads"):
        profile("model.onnx")
    with pytest.raises(ShapeError):
        profile(MODELS["gru"](IN, H), {"X": [1, 1, IN + 1]})
