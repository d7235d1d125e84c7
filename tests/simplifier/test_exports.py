"""Exporters' idioms: what can go, and what onnxruntime needs in order to fuse."""

import numpy as np
import onnx
import onnxruntime
import pytest

from onnxscript_ext import simplify
from tests.simplifier.random_models import check_seed
from tests.simplifier.support import simplified
from tests.support.arrays import floats, ints
from tests.support.models import operators, parse, shapes_of
from tests.support.sessions import run

GELUS = {
    "Gelu": "d = Div(x, root)  e = Erf(d)",
    "FastGelu": "c = Pow(x, three)  k = Mul(c, small)  s = Add(x, k)  d = Mul(s, a)  e = Tanh(d)",
}


def after_fusions(model, folder):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "fused.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return operators(onnx.load(options.optimized_model_filepath))


@pytest.mark.parametrize("curve", GELUS)
def test_a_gelu_before_a_convolution_is_still_fused(curve, tmp_path):
    text = f"""(float[N,2,H,W] x) => (float[N,2,H,W] y) <float root = {{1.4142135}},
        float one = {{1}}, float half = {{0.5}}, float three = {{3}}, float small = {{0.044715}},
        float a = {{0.7978845834732056}}> {{
        {GELUS[curve]}  p = Add(e, one)  q = Mul(x, p)  g = Mul(q, half)  y = Conv(g, w) }}"""
    model = parse(text, 17, w=floats(2, 2, 1, 1))
    assert after_fusions(simplify(model), tmp_path) == after_fusions(model, tmp_path)


def test_a_symbol_of_the_exporters_stays_on_the_sizes_that_are_equal():
    text = """(float[N] x) => (float[?] y) <float[S] a, float[S] b, float[S] c, float[S] d,
        float[S] e> { a = Slice(x, zero, end, zero, two)  b = Neg(a)
        c = Concat <axis = 0> (x, b)  d = Neg(c)  e = Tile(d, two)  y = Neg(e) }"""
    model = parse(text, zero=ints(0), end=ints(2**63 - 1), two=ints(2))
    result = simplified(model)
    assert run(result, {"x": floats(5)})[0].shape == (16,)
    found = shapes_of(result.graph.value_info)
    assert found == {"a": "S", "b": "S", "c": "S_1", "d": "S_1", "e": "0"}  # 0 is a blank.


@pytest.mark.parametrize(("h", "left"), [(0, "LSTM"), (1, "Shape Concat Expand LSTM")])
def test_a_first_state_of_zeros_is_left_out(h, left):
    text = f"""(float[T,B,1] x) => (float[T,1,B,1] y) <float h0 = {{{h}}}, float c0 = {{0}},
        int64[1] one = {{1}}> {{ b = Shape <start = 1, end = 2> (x)
        s = Concat <axis = 0> (one, b, one)  h = Expand(h0, s)  c = Expand(c0, s)
        y = LSTM <hidden_size = 1> (x, w, w, "", "", h, c) }}"""
    simplified(parse(text, w=floats(1, 4, 1)), {"x": floats(3, 2, 1)}, left=left)


SQUEEZE = """(float[B,2,L] x) => (float[?,?,?,?] y) <int64[1] last = {{-1}}, int64[1] one = {{1}},
    int64[1] first = {{0}}> {{
    size = Shape <start = -1> (x)  single = Equal(size, one)
    s = If(single) <then_branch = t () => (a) {{ a = Squeeze(x, last) }},
                    else_branch = e () => (b) {{ b = Identity(x) }}>
    steps = Unsqueeze(s, first)  {} }}"""


def test_a_squeeze_is_decided_by_the_layer_that_needs_it():
    model = parse(SQUEEZE.format("y = RNN <hidden_size = 2> (steps, w, w)"), w=floats(1, 2, 2))
    assert "If" not in operators(simplified(model, {"x": floats(3, 2, 1)}))


def test_a_squeeze_stays_if_either_rank_would_do():
    text = SQUEEZE.format("flat = Reshape(steps, target)  y = RNN <hidden_size = 2> (flat, w, w)")
    model = parse(text, w=floats(1, 2, 2), target=np.array([-1, 1, 2]))
    assert "If" in operators(simplified(model, {"x": floats(3, 2, 1)}, {"x": floats(3, 2, 4)}))


def test_a_branch_keeps_the_weights_that_only_it_reads():
    model = parse(
        """(float[400] x, bool p) => (float[400] y) { y = If(p) <
        then_branch = t () => (float[400] a) { s = Add(x, own)  a = Mul(s, both) },
        else_branch = e () => (float[400] b) { b = Sub(x, both) }> }""",
        both=floats(400),
    )
    own = onnx.numpy_helper.from_array(floats(400, seed=1), "own")
    model.graph.node[0].attribute[0].g.initializer.append(own)
    graph = simplified(model, {"x": floats(400), "p": True}).graph
    assert [weight.name for weight in graph.initializer] == ["both"]
    assert list(graph.node[0].attribute[0].g.initializer) == [own]


@pytest.mark.parametrize("seed", [80035, 80081, 80885])
def test_a_symbol_is_not_written_once_the_node_that_tied_it_is_gone(seed):
    assert check_seed(seed)
