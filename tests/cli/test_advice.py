"""What `simplify` and `optimize` say beside their table, and the options that they point to."""

import re

import numpy as np
import onnx
import pytest

from tests.support.arrays import floats
from tests.support.models import operators, parse

WHILE = """(float x) => (float y) <bool yes = {1}, float most = {9}, float one = {1}> {
    y = Loop("", yes, x) <body = b (int64 i, bool c, float s) => (bool go, float t) {
        t = Add(s, one)  go = Less(t, most) }> }"""
SHARED = """(float[B,2] x, float[B,2] z) => (float[B,2] y) {
    s = Shape(z)  e = Expand(x, s)  y = Add(e, z) }"""


def test_check_times_both_models_at_the_typical_size(run):
    result = run("optimize", "in.onnx", "--check", "--typical", "T=7")
    for row in "Run", "Load":
        assert re.search(rf"^{row} +[\d.,]+ ms +[\d.,]+ ms +[\d.]+x", result.out, re.MULTILINE)
    assert re.search(r"session on .*\[7, 1, 8\]", result.out)
    assert "Left alone" not in result.out


def test_a_loop_that_is_left_alone_is_the_headline(run):
    onnx.save(parse(WHILE), "while.onnx")
    reason = "its number of steps is not known before it runs"
    assert run("optimize", "while.onnx").out.startswith(f"Left alone: Loop y, because {reason}\n")


def test_weights_that_are_inputs_can_be_frozen(run):
    text = "(float[N,2] x, float[2,2] w) => (float[N,2] y) { n = Neg(w)  y = MatMul(x, n) }"
    onnx.save(parse(text, 8, 3, w=floats(2, 2)), "old.onnx")
    assert "--freeze-weights" in run("simplify", "old.onnx").out
    result = run("simplify", "old.onnx", "--freeze-weights", "--check", "-o", "new.onnx")
    assert "Checked" in result.out and "x[1, 2]" in result.out and "Hint" not in result.out
    model = onnx.load("new.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert [value.name for value in model.graph.input] == ["x"] and operators(model) == ["MatMul"]

    np.savez("feeds.npz", x=floats(1, 2), w=floats(2, 2))
    result = run("simplify", "old.onnx", "--freeze-weights", "--feeds", "feeds.npz")
    assert result.status == 1 and "no input 'w'" in result.err


def test_an_exporters_notes_can_be_stripped(run):
    model, trace = parse(WHILE), 'File "/home/ada/net.py"\n' * 200
    model.metadata_props.add(key="sample_rate", value="16000")
    body = model.graph.node[0].attribute[0].g
    body.node[0].doc_string = trace
    for part in model.graph, model.graph.input[0], body.node[1]:
        part.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)
    onnx.save(model, "noted.onnx")
    assert "--strip-metadata removes 19," in run("simplify", "noted.onnx", "-o", "kept.onnx").out
    assert b"/home/ada" in onnx.load("kept.onnx").SerializeToString()
    assert "Hint" not in run("simplify", "noted.onnx", "--strip-metadata", "-o", "bare.onnx").out
    bare = onnx.load("bare.onnx")
    assert b"/home/ada" not in bare.SerializeToString()
    assert bare.metadata_props == model.metadata_props


@pytest.mark.parametrize("option", [("--assume", "B == B"), ("--set", "B=3")])
def test_the_hint_on_shared_symbols_is_true(run, option):
    onnx.save(parse(SHARED), "shared.onnx")
    assert '2 more nodes can go with --assume "B == B"' in run("simplify", "shared.onnx").out
    assert "Hint" not in run("simplify", "shared.onnx", *option, "-o", "tied.onnx").out
    assert operators(onnx.load("tied.onnx")) == ["Add"]


@pytest.mark.parametrize("command", [[], ["optimize"], ["profile"]])
def test_a_flag_shows_no_type(run, command):
    text = run(*command, "--help").out
    assert "--help" in text and "bool" not in text.lower()
