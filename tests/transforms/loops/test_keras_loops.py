"""Loops as tf2onnx writes Keras's recurrent layers, with counters that are compared as floats."""

import numpy as np
import pytest

from onnxscript_ext import analyze_shapes, optimize, simplify
from tests.support.arrays import floats
from tests.support.comparing import assert_same_results
from tests.support.models import operators, parse
from tests.support.sessions import operators_run

CELLS = {
    "RNN": (1, "a = Add(xw, hu)  hn = Tanh(a)  cn = Identity(c)"),
    "GRU": (
        3,
        """xz, xr, xh = Split <axis = -1> (xw)  hz, hr, hh = Split <axis = -1> (hu)
        az = Add(xz, hz)  z = Sigmoid(az)  ar = Add(xr, hr)  r = Sigmoid(ar)
        rh = Mul(r, hh)  an = Add(xh, rh)  n = Tanh(an)  rest = Sub(unit, z)
        old = Mul(z, h)  new = Mul(rest, n)  hn = Add(old, new)  cn = Identity(c)""",
    ),
    "LSTM": (
        4,
        """a = Add(xw, hu)  ai, af, ag, ao = Split <axis = 1> (a)
        gi = Sigmoid(ai)  gf = Sigmoid(af)  gg = Tanh(ag)  go = Sigmoid(ao)
        old = Mul(gf, c)  new = Mul(gi, gg)  cn = Add(old, new)  tc = Tanh(cn)  hn = Mul(go, tc)""",
    ),
}
PLAIN = "h2 = Identity(hn)  c2 = Identity(cn)  last2 = Identity(hn)"
MASKED = """m = Gather(mask, t)  skip = Not(m)  on = Cast <to = 1> (m)  off = Cast <to = 1> (skip)
    h_on = Mul(on, hn)  h_off = Mul(h, off)  h2 = Add(h_off, h_on)
    c_on = Mul(on, cn)  c_off = Mul(c, off)  c2 = Add(c_on, c_off)
    o_on = Mul(on, hn)  o_off = Mul(last, off)  last2 = Add(o_on, o_off)"""


def layer(name, source, cell, masked=False, first_output=0.0):
    """The text of one layer, which reads ``source`` with time first, and makes ``name``."""
    return f"""
        {name}_shape = Shape({source})  {name}_sizes = Cast <to = 6> ({name}_shape)
        {name}_T = Gather({name}_sizes, start)  {name}_Tf = Cast <to = 1> ({name}_T)
        {name}_any = Less(zero, {name}_Tf)  {name}_go = And({name}_any, {name}_any)
        {name}_trips = Cast <to = 7> ({name}_T)  {name}_B = Slice({name}_shape, second, third)
        {name}_BH = Concat <axis = 0> ({name}_B, width)  {name}_h = Expand(zero, {name}_BH)
        {name}_o = ConstantOfShape <value = float[1] {{{first_output}}}> ({name}_BH)
        {name}_1, {name}_2, {name}_3, {name}_4, {name}_5, {name}_6, {name} = Loop(
            {name}_trips, {name}_go, start, {name}_o, {name}_h, {name}_h, {name}_T, W) <body = b (
            int64 i, bool going, int32 t, float[?,4] last, float[?,4] h, float[?,4] c, int32 limit,
            float[4,?] w) => (bool on2, int32 t2, float[?,4] last2, float[?,4] h2, float[?,4] c2,
            int32 limit, float[4,?] w, float[?,4] row) {{
            t2 = Add(t, one)  xt = Gather({source}, t)  xw = MatMul(xt, w)  hu = MatMul(h, U)
            {CELLS[cell][1]}  {MASKED if masked else PLAIN}  row = Identity(last2)
            i_f = Cast <to = 1> (i)  most = Cast <to = 1> ({name}_T)  within = Less(i_f, most)
            t_f = Cast <to = 1> (t2)  end = Cast <to = 1> (limit)  more = Less(t_f, end)
            on2 = And(within, more) }}>"""


def keras(cell, layers, steps="T"):
    width = 4 * CELLS[cell][0]
    text = f"""g (float[B,{steps},4] x) => (float[?,?,4] y) <float zero = {{0}}, float unit = {{1}},
        int32 start = {{0}}, int32 one = {{1}}, int64[1] second = {{1}}, int64[1] third = {{2}},
        int64[1] width = {{4}}> {{
        X = Transpose <perm = [1, 0, 2]> (x)
        top = ReduceMax <axes = [2]> (X)  mask = Greater(top, zero)
        {layers}  y = Transpose <perm = [1, 0, 2]> (Y) }}"""
    return parse(text, 15, W=floats(4, width) / 2, U=floats(4, width)[::-1] / 3)


def padded_feeds():
    """Whole rows; rows padded at the end, at the start and inside; no steps; and no batch."""
    whole = np.abs(floats(3, 5, 4)) + 0.1
    kept = ([1, 1, 1, 0, 0], [0, 0, 1, 1, 1], [1, 0, 1, 0, 1])
    padded = [whole * np.array([row, [1] * 5, [0] * 5], np.float32)[..., None] for row in kept]
    return [{"x": x} for x in (whole, *padded, whole[:, :0], whole[:1, :1])]


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("cell", CELLS)
def test_a_layer_gets_its_time_axis_and_its_operator(cell, masked):
    model = keras(cell, layer("Y", "X", cell, masked))
    assert analyze_shapes(model).types["y"] == "FLOAT[B,T,4]"
    result = optimize(model)
    assert cell in operators(result) and "Loop" not in operators(result)
    assert_same_results(model, result, *padded_feeds(), tolerance=1e-5)


@pytest.mark.parametrize("steps", ["T", 5])
def test_stacked_layers(steps):
    model = keras("GRU", layer("H", "X", "GRU") + layer("Y", "H", "GRU"), steps)
    result = optimize(model)
    assert operators(result).count("GRU") == 2
    assert_same_results(model, result, *padded_feeds()[:2], tolerance=1e-5)


def test_a_bidirectional_layer():
    turn = """n = Shape <end = 1> (X)  b = Shape <start = 1, end = 2> (X)  lengths = Expand(n, b)
        R = ReverseSequence(X, lengths)"""
    join = "K = ReverseSequence(Z, lengths)  Y = Add(F, K)"
    model = keras("LSTM", turn + layer("F", "X", "LSTM") + layer("Z", "R", "LSTM") + join)
    result = optimize(model)
    assert operators(result).count("LSTM") == 2
    assert_same_results(model, result, *padded_feeds()[:2], tolerance=1e-5)


def test_a_backward_layer_runs_natively_on_rows_that_are_padded_at_the_end():
    turn = """n = Shape <end = 1> (X)  b = Shape <start = 1, end = 2> (X)  lengths = Expand(n, b)
        R = ReverseSequence(X, lengths)  turned = ReverseSequence(mask, lengths)"""
    model = keras("LSTM", turn + layer("Y", "R", "LSTM", masked=True).replace("mask", "turned"))
    result = optimize(model)
    assert_same_results(model, result, *padded_feeds(), tolerance=1e-5)
    assert "LSTM" in operators_run(result, {"B": 3, "T": 5, **padded_feeds()[1]})


def test_rows_that_are_reversed_in_part_are_read_as_they_are():
    turn = """b = Shape <start = 1, end = 2> (X)  lengths = Expand(third, b)
        R = ReverseSequence(X, lengths)"""
    model = keras("RNN", turn + layer("Y", "R", "RNN"))
    assert_same_results(model, optimize(model), padded_feeds()[0], tolerance=1e-5)


def test_states_that_start_apart_stay_apart():
    model = keras("LSTM", layer("Y", "X", "LSTM", masked=True, first_output=0.5))
    notes = []
    assert_same_results(model, simplify(model, report=notes), *padded_feeds(), tolerance=1e-5)
    assert "repeated-state" not in {note.rule for note in notes}


@pytest.mark.parametrize(
    ("start", "dtype", "known"), [(0, 1, True), (0, 11, True), (0, 10, False), (2**30, 1, False)]
)
def test_a_count_is_read_through_floats_only_where_they_are_exact(start, dtype, known):
    model = parse(f"""g (float[T] x) => (float[?] ys) <int64 start = {{{start}}}, int64 one = {{1}},
        bool yes = {{1}}> {{
        n = Size(x)  end = Add(n, start)
        last, ys = Loop("", yes, start) <body = b (int64 i, bool c, int64 t)
            => (bool go, int64 t2, float y) {{ t2 = Add(t, one)  y = Cast <to = 1> (t)
            a = Cast <to = {dtype}> (t2)  b = Cast <to = {dtype}> (end)  go = Less(a, b) }}> }}""")
    assert (analyze_shapes(model).types["ys"] == "FLOAT[Max(T, 1)]") == known
