"""Rewrites that change where a loop's values lie: turned states, wide inputs, back pointers."""

import numpy as np
import pytest
from onnxscript import FLOAT

from onnxscript_ext import optimize, scan, script, stack
from onnxscript_ext.runtime.sessions import Session
from tests.optimizer.support import applied, checked, reason
from tests.support.arrays import feeds
from tests.support.models import operators

A = -np.random.default_rng(0).uniform(0.1, 1, (128, 8)).astype(np.float32)
TRANSITIONS = np.random.default_rng(0).integers(-3, 0, (6, 6)).astype(np.float32)
SIZES = [{"T": T, "B": B} for T, B in ((1, 1), (9, 1), (70, 3), (2, 0), (0, 2))]
Wide, Narrow, State = FLOAT["T", "B", 128], FLOAT["T", "B", 8], FLOAT["B", 128, 8]

READS = {
    "MatMul": lambda h, c: (h @ c[..., None])[..., 0],
    "Einsum": lambda h, c: np.einsum("bdn,bn->bd", h, c),
    "weighted sum": lambda h, c: (c[:, None] * h).sum(-1),
    "plain sum": lambda h, c: np.tanh(h).sum(-1) + c[:, :1],
}


def selective_scan(read):
    def program(h: State, U: Wide, C: Narrow):
        def step(h, row):
            u, c = row
            h = np.exp(np.abs(u)[..., None] * A) * h + np.einsum("bd,bn->bdn", u, c)
            return h, read(h, c)

        return scan(step, h, (U, C))

    return script(program).to_model_proto()


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_a_short_last_axis_comes_first(read):
    assert "short-axis-first" in applied(checked(selective_scan(read), SIZES)[1])


def test_other_runtimes_keep_the_layout():
    report = checked(selective_scan(READS["MatMul"]), SIZES[:2], runtime="tract")[1]
    assert "short-axis-first" not in applied(report)


@pytest.mark.parametrize(
    ("read", "why"),
    [
        (lambda h, c: h, "whole state"),
        (lambda h, c: h.sum(1), "another axis"),
        (lambda h, c: h.max(-1), "ReduceMax"),
        (lambda h, c: np.cumsum(h, -1).sum(-1), "CumSum"),
    ],
)
def test_a_state_that_is_read_otherwise_stays(read, why):
    assert why in reason(checked(selective_scan(read), SIZES)[1], "short-axis-first")


def reference_mamba(h: State, U: FLOAT["B", "T", 128], C: FLOAT["B", "T", 8], keep=False):
    decay = np.exp(np.einsum("btd,dn->bdtn", np.abs(U), A))
    drive = U.transpose(0, 2, 1)[..., None] * C[:, None]
    ys = []
    for t in range(U.shape[1]):
        h = decay[:, :, t] * h + drive[:, :, t]
        ys.append(np.einsum("bdn,bn->bd", h, C[:, t]))
    return (stack(ys), decay) if keep else stack(ys)


@pytest.mark.parametrize("assume", [[], ["B == B", "T == T", "T >= 1"]])
def test_wide_inputs_are_computed_in_the_loop(assume):
    model = script(reference_mamba).to_model_proto(keep=False)
    optimized, report = checked(model, SIZES[:4], assume=assume)
    assert [note.rule for note in report if note.applied].count("move-in") == 2
    assert "short-axis-first" in applied(report)
    assert not {"Exp", "Einsum"} & {*operators(optimized, nested=False)}


def test_a_wide_input_that_is_needed_anyway_stays():
    report = checked(script(reference_mamba).to_model_proto(keep=True), SIZES[:4])[1]
    assert [note.rule for note in report if note.applied].count("move-in") == 1


def viterbi(first: FLOAT[6], X: FLOAT["T", 6], axis=0, keep=False):
    def forward(scores, x):
        paths = np.expand_dims(scores, 1 - axis) + TRANSITIONS
        return paths.max(axis) + np.round(x), paths.argmax(axis)

    last, pointers = scan(forward, np.round(first), X)
    _, path = scan(lambda at, row: (row[at], at), last.argmax(), pointers, reverse=True)
    return (path, pointers) if keep else path


@pytest.mark.parametrize(("axis", "keep"), [(0, False), (1, False), (0, True)])
def test_only_the_back_pointers_that_are_followed_are_found(axis, keep):
    model, report = script(viterbi).to_model_proto(axis=axis, keep=keep), []
    inputs = feeds(model, {"T": 50})  # The scores are whole numbers, so there are many ties.
    paths = [Session(m, threads=1).run(inputs)[0] for m in (model, optimize(model, report=report))]
    np.testing.assert_array_equal(*paths)
    assert ("defer-argmax" in applied(report)) != keep
