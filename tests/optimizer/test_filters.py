"""Linear recurrences run in blocks, and are as near to float64 as their loops."""

import numpy as np
import onnx_ir as ir
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import numpy_helper

from onnxscript_ext import optimize
from onnxscript_ext.graphs.precision import widen
from onnxscript_ext.optimizer import context
from onnxscript_ext.runtime.sessions import Session
from tests.optimizer.support import applied, reason
from tests.support.arrays import feeds
from tests.support.models import parse

RNG = np.random.default_rng(0)


def scan(body, state="B,4", x="B,2", y="B,4", options="", **weights):
    """A Scan whose body makes `n` and `y` of `s` and `x`."""
    stack = lambda dims: f"T,{dims}".strip(",")  # noqa: E731
    model = parse(
        f"""(float[{state}] S, float[{stack(x)}] X) => (float[{state}] N, float[{stack(y)}] Y) {{
        N, Y = Scan (S, X) <num_scan_inputs = 1, {options} body = step (float[{state}] s,
            float[{x}] x) => (float[{state}] n, float[{y}] y) {{ {body} }}> }}""".replace("[]", "")
    )
    return with_weights(model, weights)


def with_weights(model, weights):
    for name, weight in weights.items():
        array = np.asarray(weight)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def accurate(model, lengths=(1, 13, 64, 1100), **options):
    """The report, after comparing the optimised model with float64."""
    report, wide = [], ir.from_proto(model)
    fast = optimize(model, report=report, typical={"T": 1000}, **options)
    widen(wide, ir.DataType.FLOAT, ir.DataType.DOUBLE)
    exact, loop, blocks = (Session(m, threads=1) for m in (ir.to_proto(wide), model, fast))
    for length in lengths:
        inputs = feeds(model, {"T": length, "B": 1 + length % 3, "C": 2})
        truth = exact.run({name: value.astype(float) for name, value in inputs.items()})
        for want, before, after in zip(truth, loop.run(inputs), blocks.run(inputs), strict=True):
            assert after.shape == want.shape
            if np.isfinite(before).all():
                allowed = max(4 * np.abs(before - want).max(), 2e-5 * np.abs(want).max())
                assert np.abs(after - want).max() <= allowed
    return report


def transition(random, size, radius):
    matrix = random.normal(size=(size, size))
    return matrix * radius / np.abs(np.linalg.eigvals(matrix)).max()


A, W = transition(RNG, 4, 0.95), RNG.normal(size=(2, 4))
DENSE = "a = MatMul (s, A) b = MatMul (x, W) n = Add (a, b)"
PLAIN = DENSE + " y = Identity (n)"
ANGLES = RNG.uniform(0, 3, (3, 1, 8))
SPELLINGS = {
    "backwards": scan(
        PLAIN, options="scan_input_directions = [1], scan_output_directions = [1],", A=A, W=W
    ),
    "columns": scan(
        "a = MatMul (A, s) n = Gemm <transA = 1, alpha = 0.5> (W, x, a) y = Neg (s)",
        *("4,B", "2,B", "4,B"), A=A, W=W,
    ),
    "no batch": scan(PLAIN, "4", "2", "4", A=A, W=W),
    "fixed batch": scan(PLAIN, "5,4", "5,2", "5,4", A=A, W=W),
    "two batches": scan(PLAIN, "B,C,4", "B,C,2", "B,C,4", A=A, W=W),
    "shared input": scan(PLAIN, x="2", A=A, W=W),
    "bias and activations": scan(
        'u = Tanh (x) a = Einsum <equation = "bi,ji->bj"> (s, A) b = Gemm (u, W, c) n = Sub (a, b)'
        " y = Relu (n)", A=A, W=W, c=W[0],
    ),
    "delay line": scan(
        "k = Slice (s, zero, three, one) n = Concat <axis = 1> (x, k) y = MatMul (n, w)",
        x="B,1", y="B", zero=[0], three=[3], one=[1], w=W[0],
    ),
    "modes": scan(
        "f = Gather <axis = 2> (s, swap) a = Mul (s, cos) b = Mul (f, sin) c = Add (a, b)"
        " n = Add (c, x) y = ReduceMean <keepdims = 0> (n, axes)",
        *("B,3,2,8", "B,3,1,1", "B,3"), swap=[1, 0], axes=[2, 3],
        cos=0.99 * np.cos(ANGLES), sin=np.sin(ANGLES) * [[0.99], [-0.99]],
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_linear_system_is_found_in_any_spelling(name):
    report = accurate(SPELLINGS[name])
    assert "filter" in applied(report), reason(report, "filter")


@settings(max_examples=10, derandomize=True, deadline=None)
@given(
    st.integers(0, 2**16),
    st.integers(2, 9),
    st.sampled_from([0.0, 0.5, 0.99, 0.9999, 1.0, 1.00005, 1.01, 1.5]),
)
def test_random_systems_lose_no_accuracy(seed, size, radius):
    random, state = np.random.default_rng(seed), f"B,{size}"
    weights = {"A": transition(random, size, radius), "W": random.normal(size=(2, size))}
    model = scan(DENSE + " y = MatMul (n, c)", state, y="B", c=weights["W"][0], **weights)
    rules = applied(accurate(model))
    assert radius < 1.001 or "filter" not in rules
    assert not 0 < radius < 0.995 or "filter" in rules


@pytest.mark.parametrize(
    "kept",
    ["k = Abs (s)", "k = Slice (s, last, end, zero, last)", "t = Tanh (s) k = Mul (s, t)"],
)
def test_near_misses_keep_their_loop(kept):
    body = f"{kept} {PLAIN.replace('(s,', '(k,')}"
    model = scan(body, A=A / 4, W=W, last=[-1], end=[-(2**63)], zero=[0])
    assert "filter" not in applied(accurate(model))


def test_a_cascade_with_a_vector_for_each_delay():
    names = [f"s{k}" for k in range(4)]
    typed = lambda suffix: ", ".join(f"float[B] {name}{suffix}" for name in names)  # noqa: E731
    steps = " ".join(
        f"{s}k = Mul ({s}, a{s}) {s}n = Add ({s}k, {source})"
        for s, source in zip(names, ["x", *names], strict=False)
    )
    model = parse(
        f"""({typed("first")}, float[T,B] X) => ({typed("last")}, float[T,B] Y) {{
        {"last, ".join(names)}last, Y = Scan ({"first, ".join(names)}first, X) <num_scan_inputs = 1,
            body = step ({typed("")}, float[B] x) => ({typed("n")}, float[B] y) {{
            {steps} y = Neg (s3n) }}> }}"""
    )
    poles = {"as0": 0.9, "as1": -0.5, "as2": 0.3, "as3": -0.8}
    assert "filter" in applied(accurate(with_weights(model, poles), lengths=(13, 64, 1100)))


def test_a_nan_does_not_reach_earlier_steps_and_an_empty_batch_runs():
    model = scan(PLAIN, A=A, W=W)
    session, inputs = Session(optimize(model)), feeds(model, {"T": 200, "B": 1})
    inputs["X"][150] = np.nan
    assert np.isnan(session.run(inputs)[1]).any((1, 2)).tolist() == [False] * 150 + [True] * 50
    assert session.run(feeds(model, {"T": 200, "B": 0}))[1].shape == (200, 0, 4)


def test_a_nan_in_the_first_state_leaves_a_delay_line():
    body = "old = Slice (s, one, four, one)  n = Concat <axis = 1> (old, x)  y = MatMul (n, W)"
    model, report = scan(body, x="B,1", y="B,1", one=[1], four=[4], W=np.ones((4, 1))), []
    session = Session(optimize(model, report=report, typical={"T": 1000}))
    assert "filter" in applied(report)
    inputs = feeds(model, {"T": 200, "B": 1})
    inputs["S"][:] = np.nan
    assert np.isnan(session.run(inputs)[1]).ravel().tolist() == [True] * 3 + [False] * 197


def test_an_element_that_decays_beside_a_steady_one_keeps_its_digits():
    model = parse(
        """(float[T,2] X) => (float[2] N, float[T,2] Y) {
        N, Y = Scan (S, X) <num_scan_inputs = 1, body = step (float[2] s, float[2] x)
            => (float[2] n, float[2] y) { n = Mul (s, rates)  y = Div (x, n) }> }"""
    )
    model, report = with_weights(model, {"S": [1.0, 1.0], "rates": [1, 0.9]}), []
    session = Session(optimize(model, report=report, typical={"T": 1000}))
    assert "ahead" in applied(report)
    _, Y = session.run({"X": np.ones((500, 2), np.float32)})
    np.testing.assert_allclose(Y[:, 1], 0.9 ** -np.arange(1, 501), rtol=1e-4)


def test_other_runtimes_get_no_tables():
    assert "filter" not in applied(accurate(scan(PLAIN, A=A, W=W), runtime="portable"))


@pytest.mark.parametrize(("noise", "settles"), [(0.01, True), (0.0, False)])
def test_a_kalman_gain_is_computed_ahead_if_it_settles(noise, settles):
    model = parse(
        """(float[B] M, float[T,B] X) => (float[B] N, float Q, float[T,B] Y) {
        N, Q, Y = Scan (M, P, X) <num_scan_inputs = 1, body = step (float[B] m, float p, float[B] x)
            => (float[B] n, float q, float[B] y) {
            s = Add (p, noise) v = Add (s, P) k = Div (s, v) l = Mul (k, s) q = Sub (s, l)
            e = Sub (x, m) c = Mul (k, e) n = Add (m, c) y = Identity (n) }> }"""
    )
    report = accurate(with_weights(model, {"P": 1.0, "noise": noise}))
    assert ({"ahead", "filter"} <= applied(report)) == settles
    assert settles or "does not settle" in reason(report, "ahead")


def kalman(seed):
    """Eight states and one reading: the covariance jitters in its last bits, and never repeats."""
    random = np.random.default_rng(seed)
    model = parse(
        """(float[B,8] M, float[T,B,1] X) => (float[B,8] N, float[T,B,8] Y) {
        N, last, Y = Scan (M, P, X) <num_scan_inputs = 1, body = step (float[B,8] m, float[8,8] p,
            float[B,1] x) => (float[B,8] n, float[8,8] q, float[B,8] y) {
            f = MatMul (F, p) s = Gemm <transB = 1> (f, F, P) h = MatMul (H, s)
            v = Gemm <transB = 1> (h, H, R) k = Div (h, v) l = Gemm <transA = 1> (h, k)
            q = Sub (s, l) g = Gemm <transB = 1> (m, F) o = Gemm <transB = 1> (g, H)
            e = Sub (x, o) c = Mul (e, k) n = Add (g, c) y = Identity (n) }> }"""
    )
    weights = {"F": transition(random, 8, 0.97), "H": random.normal(size=(1, 8))}
    return with_weights(model, weights | {"P": 0.1 * np.eye(8), "R": [[1.0]]})


@pytest.mark.parametrize("seed", range(3))
def test_a_kalman_gain_may_settle_without_repeating(seed):
    report = accurate(kalman(seed), lengths=(1, 13, 5000, *range(20, 200, 1 + 10 * seed)))
    assert {"ahead", "filter"} <= applied(report), reason(report, "ahead")


@pytest.mark.parametrize(
    ("step", "first"),
    [
        ("q = Mul (p, growth)", [1, 1e-30]),
        ("q = Add (p, drift)", [1, 0]),
        ("low = Less (p, half) q = Where (low, high, base)", [2e6, 0]),
    ],
    ids=["grows", "drifts", "oscillates"],
)
def test_a_small_element_that_still_moves_is_not_taken_for_rounding(step, first):
    model = parse(
        f"""(float[T,2] X) => (float[T,2] Y) {{
        last, Y = Scan (P, X) <num_scan_inputs = 1, body = step (float[2] p, float[2] x)
            => (float[2] q, float[2] y) {{ {step} y = Mul (q, x) }}> }}"""
    )
    weights = {"growth": [1, 1.001], "drift": [0, 1e-12], "half": 0.5}
    weights |= {"high": [2e6, 1], "base": [2e6, 0], "P": np.float32(first)}
    assert "does not settle" in reason(accurate(with_weights(model, weights)), "ahead")


@pytest.mark.parametrize(
    ("steps", "backwards", "lengths"), [("T", 0, (1, 2048, 2049)), ("T", 1, (9,)), (30, 0, (30,))]
)
def test_a_costly_state_that_does_not_settle_is_read_from_a_table(steps, backwards, lengths):
    chain = " ".join(f"c{k + 1} = {'Cos' if k % 2 else 'Sin'} (c{k})" for k in range(16))
    model = parse(
        f"""(float[2] H, float[{steps},2] X) => (float[2] L, float[2] Q, float[{steps},2] Y) {{
        L, Q, Y = Scan (H, P, X) <num_scan_inputs = 1, scan_input_directions = [{backwards}],
            body = step (float[2] h, float[2] p, float[2] x) => (n, q, y) {{
            q = Add (p, P) c0 = Neg (q) {chain} g = Mul (c16, h) n = Add (g, x) y = Mul (n, q) }}>
        }}"""
    )
    report = []
    fast = optimize(with_weights(model, {"P": [1.0, 0.5]}), report=report)
    assert "ahead" in applied(report)
    for length in lengths:
        inputs = feeds(model, {"T": length})
        for got, want in zip(Session(fast).run(inputs), Session(model).run(inputs), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-5 * np.abs(want).max())


def test_the_tables_of_a_whole_model_are_capped(monkeypatch):
    body = f"""<num_scan_inputs = 1, body = step (float[B,4] s, float[B,4] x)
        => (float[B,4] n, float[B,4] y) {{ {PLAIN} }}>"""
    model = parse(
        f"""(float[B,4] S, float[T,B,4] X) => (float[T,B,4] Z) {{
        M, Y = Scan (S, X) {body} N, Z = Scan (S, Y) {body} }}"""
    )
    monkeypatch.setattr(context, "MAX_TABLES", 50_000)
    report = accurate(with_weights(model, {"A": A, "W": A.T}))
    assert [note.applied for note in report if note.rule == "filter"] == [True, False]
    assert "the model's tables" in reason(report, "filter")


def test_tables_that_are_not_used_leave_their_room_to_others(monkeypatch):
    body = f"""<num_scan_inputs = 1, body = step (float[B,4] s, float[B,4] x)
        => (float[B,4] n, float[B,4] y) {{ {PLAIN} }}>"""
    model = parse(
        f"""(float[B,4] S, float[2,B,4] F, float[T,B,4] X) => (float[T,B,4] Z) {{
        M, Y = Scan (S, F) {body} N, Z = Scan (M, X) {body} }}"""
    )
    monkeypatch.setattr(context, "MAX_TABLES", 50_000)
    assert "filter" in applied(accurate(with_weights(model, {"A": A, "W": A.T}), lengths=(64,)))


def test_the_report_tells_a_fallback_from_the_fastest_way():
    notes = [note for note in accurate(kalman(0), lengths=()) if note.rule == "ahead"]
    assert ["only where the way above" in note.reason for note in notes] == [False, True]
