"""Matrix states in chunks, judged against NumPy in float64."""

import functools

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnxscript import FLOAT

from onnxscript_ext import optimize, script
from tests.optimizer.support import applied, checked, reason
from tests.support import matrix_cells as cells
from tests.support.matrix_cells import outer, times
from tests.support.sessions import most_products, runner

CELLS = [cells.mamba2, cells.gated_attention, cells.delta_rule, cells.mlstm]
SHAPE = (2, 3), 8, 12


def no_decay(xp, S, q, k, v):
    S = S + xp.einsum("...k,...v->...kv", k, v)
    return S, xp.einsum("...kv,...k->...v", S, q) / 4


def retnet(xp, S, q, k, v):
    S = np.float32([0.5, 0.9, 0.99])[:, None, None] * S + k[..., None] @ v[..., None, :]
    return S, (S * q[..., None]).sum(-2)


def rwkv6(xp, S, q, k, v, r):
    written = outer(k, v)
    y = times(q, S + np.linspace(0, 1, 8, dtype=np.float32)[:, None] * written)
    return written + S * xp.exp(r)[..., None], y


def rwkv7(xp, S, q, k, v, r, w, b):
    S = xp.exp(r)[..., None] * S - outer(w * b[..., None], times(w, S)) + outer(k, v)
    return S, times(q, S)


def householder(xp, S, q, k, v, b):
    rate = b[..., None, None]
    S = (np.eye(8, dtype=np.float32) - rate * outer(k, k)) @ S + rate * outer(k, v)
    return S, times(q, S)


def reset(xp, S, q, k, v, b):
    S = xp.where((b < 0.2)[..., None, None], 0, S) + outer(k, v)
    return S, xp.tanh(times(q, S)) + v


def masked_delta(xp, S, q, k, v, g, b):
    new, y = cells.delta_rule(xp, S, q, k, v, g, b)
    return xp.where((b > 0.3)[..., None, None], new, S), y


def two_reads(xp, S, q, k, v, b):
    new = (S - outer(k, v)) / (1 + b[..., None, None])
    return new, times(q, new) * times(k, S)


def last_state_only(xp, S, k, v, b):
    return (S + outer(k, v)) * b[..., None, None], v


def transposed(xp, S, q, k, v, g):
    S = S * xp.exp(g)[..., None, None] + outer(v, k)
    return S, (S @ q[..., None])[..., 0]


SPELLINGS = [
    no_decay,
    retnet,
    rwkv6,
    rwkv7,
    householder,
    reset,
    masked_delta,
    two_reads,
    last_state_only,
]


def squashed(xp, S, q, k, v):
    S = xp.tanh(S) + outer(k, v)
    return S, times(q, S)


def decay_of_each_element(xp, S, q, k, v):
    S = xp.exp(-outer(k * k, v * v)) * S + outer(k, v)
    return S, times(q, S)


def slow_average(xp, S, q, k, v):
    S = S + 1e-4 * (outer(k, v) - S)
    return S, times(q, S)


def key_from_state(xp, S, q, k, v):
    S = 0.5 * S + outer(k, xp.tanh(times(q, S)) + v)
    return S, times(q, S)


def squared_read(xp, S, q, k, v):
    S = 0.5 * S + outer(k, v)
    return S, times(q, S * S)


def read_both_ways(xp, S, q, k, v):
    S = 0.5 * S + outer(k, v)
    return S, times(q, S) * (S @ v[..., None]).sum(-2)


def whole_state(xp, S, k, v):
    S = 0.5 * S + outer(k, v)
    return S, S


def mixed_heads(xp, S, q, k, v):
    S = 0.5 * S[:, ::-1] + outer(k, v)
    return S, times(q, S)


def rate_of_each_column(xp, S, q, k, v):
    S = S + outer(k, (v - times(k, S)) / (1 + v * v))
    return S, times(q, S)


def unweighted_read(xp, S, k, v):
    S = 0.5 * S + outer(k, v)
    return S, S.sum(-2)


NEAR_MISSES = [
    squashed, decay_of_each_element, slow_average, key_from_state, squared_read, read_both_ways,
    whole_state, mixed_heads, rate_of_each_column, unweighted_read,
]  # fmt: skip


class Case:
    def __init__(self, step, shapes=None, **options):
        self.step, self.reverse = step, options.get("reverse", False)
        self.shapes = shapes or cells.shapes(step, *SHAPE)
        self.model, self.report = cells.model_of(step, *self.shapes, **options), []
        self.optimized = optimize(self.model, report=self.report)
        onnx.checker.check_model(self.optimized, full_check=True)
        self.loop, self.fast = runner(self.model), runner(self.optimized)

    def inputs(self, steps, seed=0):
        return cells.inputs_of(self.step, *self.shapes, steps, seed)

    def check(self, inputs, floor=3e-6):
        """Each result is about as near to float64 as the loop's, and is finite where that is."""
        exact = cells.in_float64(self.step, inputs, self.reverse)
        # An ill-conditioned loop may be near by luck, which rounding its inputs shows.
        rng = np.random.default_rng(0)
        nudged = [x * (1 + np.finfo(x.dtype).eps * rng.uniform(-1, 1, x.shape)) for x in inputs]
        others = cells.in_float64(self.step, nudged, self.reverse), self.loop(*inputs)
        for want, other, before, after in zip(exact, *others, self.fast(*inputs), strict=True):
            finite = np.isfinite(before)
            np.testing.assert_array_equal(np.isfinite(after), finite, strict=True)
            *usual, error = (
                np.abs(x[finite] - want[finite]).max(initial=0) for x in (other, before, after)
            )
            assert error <= max(4 * max(usual), floor * np.abs(want[finite]).max(initial=1e-9))

    def check_in_chunks(self, inputs):
        self.check(inputs)
        assert 0 < most_products(self.optimized, *inputs) < len(inputs[-1]) / 4


case_of = functools.cache(Case)


@pytest.mark.parametrize("step", CELLS + SPELLINGS)
def test_a_matrix_state_runs_in_chunks(step):
    case = case_of(step)
    case.check_in_chunks(case.inputs(67))
    for steps in (1, 15, 16, 32):
        case.check(case.inputs(steps))


@pytest.mark.parametrize("step", NEAR_MISSES)
def test_a_near_miss_keeps_its_loop(step):
    case = Case(step)
    assert "chunks" not in applied(case.report)
    case.check(case.inputs(40))


@pytest.mark.parametrize(
    ("step", "states", "rows"),
    [
        (transposed, [(3, 12, 8)], [(3, 8), (3, 8), (3, 12), (3,)]),
        (cells.delta_rule, [(8, 8)], [(8,), (8,), (8,), (), ()]),
        (cells.mamba2, [(2, 3, 40, 32)], [(2, 1, 40), (2, 1, 40), (2, 3, 32), (3,)]),
        (cells.gated_attention, [(1, 3, 8, 8)], [(3, 8), (1, 1, 8), (1, 3, 8), (8,)]),
    ],
    ids=["values first", "no batch", "heads share keys", "ranks differ"],
)
def test_any_layout(step, states, rows):
    case = Case(step, (states, rows))
    case.check_in_chunks(case.inputs(50))


@pytest.mark.parametrize("step", [cells.mlstm, rwkv7])
def test_backwards(step):
    case = Case(step, reverse=True)
    case.check_in_chunks(case.inputs(50))


@pytest.mark.parametrize("step", [cells.delta_rule, cells.gated_attention])
def test_float64_keeps_its_digits(step):
    case = Case(step, double=True)
    case.check([x.astype(float) for x in case.inputs(50)], floor=1e-14)
    assert "chunks" in applied(case.report)


def test_open_sizes_and_an_empty_batch():
    model = cells.model_of(cells.mamba2, *cells.shapes(cells.mamba2, ("B",), "K", "V"))
    sizes = [{"T": T, "B": B, "K": 5, "V": V} for T, B, V in ((40, 2, 3), (40, 1, 1), (40, 0, 3))]
    assert "chunks" in applied(checked(model, sizes)[1])


LOG_DECAYS = st.sampled_from([-np.inf, -1e30, -200, -39, -8, -1, -1e-6, 0, 1e-7, 0.01, 3, np.nan])


@settings(max_examples=120)
@given(
    step=st.sampled_from([*CELLS, rwkv6, rwkv7]),
    steps=st.integers(14, 100),
    decays=st.lists(st.tuples(LOG_DECAYS, st.sampled_from([0.02, 0.3, 1])), max_size=2),
    distinct_keys=st.sampled_from([1, 2, 100]),
    key_size=st.sampled_from([1, 1, 1e-3, 1.3, 2, 30]),
    rate=st.sampled_from([None, 0, 1, 2]),
    seed=st.integers(0, 99),
)
def test_no_input_loses_accuracy(step, steps, decays, distinct_keys, key_size, rate, seed):
    case, rng = case_of(step), np.random.default_rng(seed)
    inputs = case.inputs(steps, seed)
    for letter, x in zip(cells.letters(step)[::-1], inputs[::-1], strict=False):
        if letter in "gr":
            for log_decay, share in decays:
                x[rng.random(x.shape) < share] = log_decay
        elif letter in "kw":
            x[:] = key_size * x[np.arange(steps) % distinct_keys]
        elif letter == "b" and rate is not None:
            x[:] = rate
    case.check(inputs, floor=1e-5)


def test_a_reset_forgets_everything_without_leaving_the_chunks():
    case = case_of(cells.mamba2)
    S, q, k, v, g = case.inputs(70)
    g[21] = -np.inf
    case.check_in_chunks([S, q, k, v, g])
    loud = v.copy()
    loud[:21] *= 1e25
    after = [case.fast(S, q, k, values, g)[1][21:] for values in (v, loud)]
    np.testing.assert_array_equal(*after)


def test_repeated_keys_stay_in_chunks():
    case = case_of(cells.delta_rule)
    S, q, k, v, g, b = case.inputs(70)
    case.check_in_chunks([S, q, k[[0] * 70], v, 0 * g, np.ones_like(b)])


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("step", [cells.mamba2, reset])
def test_a_bad_number_does_not_reach_earlier_steps(step, bad):
    case = case_of(step)
    inputs = case.inputs(40)
    inputs[3][25, 0, 0, 0] = bad
    case.check(inputs)


def test_a_negative_decay_takes_the_loop():
    case = case_of(last_state_only)
    inputs = case.inputs(40)
    inputs[-1][30, 1, 1] = -0.5
    case.check(inputs)


def test_a_loop_over_indices_with_a_state_that_reads_the_matrix():
    def program(q: FLOAT["T", 4, 16], k: FLOAT["T", 4, 16], g: FLOAT["T", 4]):
        S, h, out = (
            np.zeros((4, 16, 16), np.float32),
            np.zeros((4, 16), np.float32),
            np.zeros_like(q),
        )
        for t in range(q.shape[0]):
            key = k[t] / np.linalg.norm(k[t], axis=-1, keepdims=True)
            S = S / (1 + np.exp(-g[t]))[:, None, None]
            error = 0.5 * (q[t] - np.einsum("hk,hkv->hv", key, S))
            S = S + key[:, :, None] * error[:, None]
            h = np.tanh(0.5 * h + (S * q[t, ..., None]).sum(-2))
            out[t] = h + error
        return out

    sizes = [{"T": steps} for steps in (0, 3, 45)]
    assert "chunks" in applied(checked(script(program).to_model_proto(), sizes)[1])


def test_layers_in_one_body_run_in_chunks_in_turn():
    def layers(X: FLOAT["T", 2, 8]):
        first = second = np.zeros((2, 8, 8), np.float32)
        ys = []
        for x in X:
            first = 0.9 * first + outer(x, np.cos(x))
            x = np.tanh(0.1 * times(x, first))
            second = 0.8 * second + outer(x, x)
            ys.append(times(x, second))
        return np.stack(ys)

    report = checked(script(layers).to_model_proto(), [{"T": 45}, {"T": 2}])[1]
    assert [note.applied for note in report if note.rule == "chunks"] == [True, True]


def test_the_report_says_what_is_guarded_and_why_not():
    model = case_of(cells.delta_rule).model

    def note(**options):
        report = []
        optimize(model, report=report, **options)
        return next(note.reason for note in report if note.rule == "chunks")

    assert note().endswith("the delta rule does not diverge, T >= 16")
    assert note(assume=["T >= 64"]).endswith("proved from the sizes and `assume`: T >= 16")
    assert "too few steps" in note(typical={"T": 4})
    assert "not portable" in note(runtime="portable")
    assert "drift" in reason(Case(slow_average).report, "chunks")


@pytest.mark.parametrize("options", [{}, {"assume": ["T >= 16"]}])
def test_optimising_again_changes_no_loop(options):
    case = case_of(cells.mlstm)
    once, report = optimize(case.model, **options), []
    twice = optimize(once, report=report, **options)
    assert not applied(report) & {"chunks", "hoist", "sink"}
    inputs = case.inputs(40)
    np.testing.assert_allclose(runner(twice)(*inputs)[-1], case.loop(*inputs)[-1], atol=1e-5)
