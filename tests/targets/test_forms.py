"""What each form promises, what it refuses, and the options that choose one."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnxscript import FLOAT, INT64
from onnxscript import opset21 as op

from onnxscript_ext import ConversionError, Error, optimize, rnn, script, verify
from onnxscript_ext.operators.schemas import NEWEST_OPSET
from onnxscript_ext.runtime.sessions import max_opset
from tests.support.arrays import floats
from tests.support.comparing import assert_close, assert_same_results, leaves
from tests.support.models import operators, parse
from tests.support.recurrences import weights_for
from tests.support.sessions import default_session, runner
from tests.targets import programs
from tests.targets.support import RUNNERS

LSTM = rnn.RNN(rnn.LSTMCell(*weights_for(4, 32, 32)))


@script()
def lstm(X: FLOAT["T", "B", 32]):
    return LSTM(X)


@script()
def powers(x: FLOAT[2], n: INT64):
    for _ in range(n):
        x = x * 2
    return x


@pytest.mark.parametrize("optimized", [False, True])
def test_onnxruntime_is_the_default(optimized):
    model = lstm.to_model_proto(optimize=optimized)
    assert model == lstm.to_model_proto(optimize=optimized, runtime="onnxruntime")


def test_an_unknown_runtime_is_refused_with_the_nearest():
    with pytest.raises(Error, match=r"no runtime 'OpenVino'.*openvino"):
        lstm.to_model_proto(runtime="OpenVino")


def test_a_parameter_named_runtime_is_still_bound():
    @script()
    def scaled(x: FLOAT[2], runtime):
        return x * runtime

    assert runner(scaled.to_model_proto(runtime=3.0))(np.float32([1, 2]))[0].tolist() == [3, 6]


def test_a_portable_lstm_is_one_operator_with_its_weights_stored_once():
    plain, model = lstm.to_model_proto(), lstm.to_model_proto(runtime="portable", optimize=True)
    (node,) = (node for node in model.graph.node if node.op_type == "LSTM")
    assert {"If", "Scan"}.isdisjoint(operators(model))
    assert set(node.input[1:4]) <= {weight.name for weight in model.graph.initializer}
    assert model.ByteSize() < 1.05 * plain.ByteSize()


def test_a_portable_lstm_can_be_quantised(tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    lstm.save(tmp_path / "lstm.onnx", runtime="portable", optimize=True)
    quantize_dynamic(tmp_path / "lstm.onnx", tmp_path / "small.onnx")
    small, X = onnx.load(tmp_path / "small.onnx"), floats(3, 1, 32) / 4
    assert "DynamicQuantizeLSTM" in operators(small)
    assert_close(runner(small)(X), leaves(lstm(X)), 0.1)


def test_sizes_without_names_are_positive_too():
    model = lstm.to_model_proto()
    for dim in model.graph.input[0].type.tensor_type.shape.dim[:2]:
        dim.Clear()
    assert "LSTM" in operators(optimize(model, runtime="portable"), nested=False)


def test_a_count_that_is_no_size_may_still_be_zero():
    run = runner(powers.to_model_proto(runtime="portable", optimize=True))
    assert [run(np.float32([1, 2]), np.array(n))[0][0] for n in (-1, 0, 3)] == [1, 1, 8]


def test_verify_keeps_to_the_sizes_that_the_form_assumes():
    summing = programs.keeps_the_last_row
    assert verify(summing, runtime="portable") < 1e-5
    plain = summing.to_model_proto()
    assert verify(plain, optimize(plain, runtime="portable")) < 1e-5


def test_a_counted_loop_has_its_condition():
    feeds = {"x": np.float32([1, 2]), "n": np.array(3)}
    assert ReferenceEvaluator(powers.to_model_proto()).run(None, feeds)[0].tolist() == [8, 16]


def test_a_loop_of_a_file_gets_its_condition():
    model = parse("""(float[2] x, int64 n) => (float[2] y) {
        y = Loop (n, "", x) <body = b (int64 i, bool c, float[2] s) => (bool d, float[2] t) {
            d = Identity (c)  t = Add (s, s) }> }""")
    result, feeds = optimize(model, runtime="portable"), {"x": np.float32([1, 2]), "n": np.array(3)}
    assert ReferenceEvaluator(result).run(None, feeds)[0].tolist() == [8, 16]


@pytest.mark.parametrize("optimized", [False, True])
def test_a_refusal_shows_the_line(optimized):
    with pytest.raises(ConversionError, match=r'"tract".*\n.*programs.py.*\n +for x in X:'):
        programs.ends_early.to_model_proto(runtime="tract", optimize=optimized)


def gru_file(direction, lengths='""'):
    count = 1 + (direction == "bidirectional")
    return parse(
        f"""(float[T,B,3] X, int32[B] n) => (float[T,{count},B,2] Y, float[{count},B,2] h) {{
        [mine] Y, h = GRU <hidden_size = 2, direction = "{direction}"> (X, W, R, "", {lengths})
        }}""",
        W=floats(count, 6, 3),
        R=floats(count, 6, 2),
    )


@pytest.mark.parametrize("runtime", ["openvino", "tract"])
def test_lengths_are_refused_with_the_node(runtime):
    with pytest.raises(ConversionError, match=r"the GRU `mine`.*sequence_lens"):
        optimize(gru_file("forward", "n"), runtime=runtime)


def test_an_activation_that_tract_would_ignore_is_refused():
    model = gru_file("forward")
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("activations", ["Relu"] * 2))
    with pytest.raises(ConversionError, match="does not follow its `activations`"):
        optimize(model, runtime="tract")


@pytest.mark.parametrize("direction", ["reverse", "bidirectional"])
@pytest.mark.parametrize("runtime", ["openvino", "tract"])
def test_a_native_operator_that_runs_backwards(runtime, direction):
    model, X = gru_file(direction), floats(4, 2, 3)
    del model.graph.input[1]
    assert_close(RUNNERS[runtime](optimize(model, runtime=runtime))(X), runner(model)(X))


def test_an_addend_that_gemm_ignores_stays_ignored():
    model = parse(
        "(double[2,3] a, double[3,4] b, double[4] c) => (double[2,4] y) "
        "{ y = Gemm <beta = 0.0> (a, b, c) }"
    )
    a, b = np.ones((2, 3)), np.ones((3, 4))
    assert_close(runner(optimize(model, runtime="tract"))(a, b, np.full(4, np.nan)), [a @ b])


def test_static_makes_a_native_operator_at_any_batch_and_without_being_asked():
    elman = rnn.RNN(rnn.RNNCell(*weights_for(1, 64, 64)))

    @script()
    def model(X: FLOAT[5000, 64, 64]):
        return elman(X)

    assert "RNN" in operators(model.to_model_proto(runtime="static"))


def test_static_needs_fixed_shapes_and_has_a_limit():
    with pytest.raises(ConversionError, match=r"the input `X` is FLOAT\[T,B,32\]"):
        lstm.to_model_proto(runtime="static")
    with pytest.raises(ConversionError, match=r"10,000 steps .* the limit is 20,000"):
        programs.captures_an_input.to_model_proto(runtime="static", X=FLOAT[10_000, 3])


def test_static_runs_no_arm_that_might_fail():
    @script()
    def guarded(table: FLOAT[4], index: INT64):
        return table[index] if index < 4 else table[0]

    with pytest.raises(ConversionError, match="its Gather might fail"):
        guarded.to_model_proto(runtime="static")


SPELLINGS = {
    "axes": lambda x: op.ReduceMax(x, [1]) + op.ReduceMean(x),
    "split": lambda x: op.Split(x, axis=1, num_outputs=4)[3],
    "shape": lambda x: op.Shape(x, start=1),
    "allowzero": lambda x: op.Reshape(x, op.Concat(op.Shape(x)[:1], [7, 1], axis=0), allowzero=1),
    "mode": lambda x: op.Pad(x, [0, 1, 0, 1], mode="reflect"),
    "gelu": lambda x: op.Gelu(x, approximate="tanh") + op.HardSwish(x) + op.Mish(x),
    "norm": lambda x: op.LayerNormalization(x, floats(7), floats(7, seed=1)),
    "cast": lambda x: op.CastLike(op.Shape(x), x),
}


@script(default_opset=op)
def applied(function, x: FLOAT["N", 7]):
    return function(x)


@pytest.mark.parametrize("name", SPELLINGS)
def test_an_opset_is_converted_down_and_up_again(name):
    one, feeds = applied.specialize(SPELLINGS[name]), {"x": floats(3, 7)}
    old = one.to_model_proto(runtime="portable", opset_version=13)
    new = optimize(old, opset_version=21)
    for model, version in ((old, 13), (new, 21)):
        onnx.checker.check_model(model, full_check=True)
        assert model.opset_import[0].version == version
        assert_same_results(one.to_model_proto(), model, feeds, tolerance=1e-5)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: op.Pad(x, [0, 1, 0, 1], mode="wrap"), "Pad .* cannot say the same"),
        (lambda x: op.Trilu(x), "Trilu .* has no such operator"),
        (lambda x: op.ReduceMax(x > 0), "ReduceMax .* does not take BOOL"),
    ],
)
def test_what_an_older_opset_lacks_is_refused(function, reason):
    with pytest.raises(ConversionError, match=f"{reason}.*\n.*test_forms.py"):
        applied.to_model_proto(function=function, runtime="onnxruntime", opset_version=13)


@pytest.mark.parametrize("name", ["Hardmax", "LogSoftmax", "Softmax"])
def test_an_old_softmax_is_converted_only_if_it_is_along_the_last_axis(name):
    def old(shape):
        return parse(f"(float[{shape}] x) => (float[{shape}] y) {{ y = {name} (x) }}", 11)

    assert_same_results(old("N,5"), optimize(old("N,5"), opset_version=17), {"x": floats(3, 5)})
    with pytest.raises(ConversionError, match="cannot say the same"):
        optimize(old("N,4,5"), opset_version=17)


def test_without_a_runtime_the_opset_is_only_a_default():
    model = applied.to_model_proto(function=op.Relu, opset_version=13)
    assert model.opset_import[0].version == 21
    with pytest.raises(Error, match="the opset must be from 13"):
        lstm.to_model_proto(runtime="portable", opset_version=12)


def test_the_highest_opset_is_that_of_the_installed_runtime():
    text = "(float x) => (float y) { y = Neg (x) }"
    assert runner(parse(text, max_opset()))(np.array(1, np.float32)) == [-1]
    if max_opset() < onnx.defs.onnx_opset_version():
        with pytest.raises(Exception, match=r"[Oo]pset"):
            default_session(parse(text, max_opset() + 1))


@pytest.mark.skipif(NEWEST_OPSET < 29, reason="the installed onnx has no opset 29")
def test_a_hamming_window_is_not_converted_to_other_coefficients():
    model = parse("(int64 n) => (float[N] y) { y = HammingWindow (n) }", 29)
    with pytest.raises(ConversionError, match="cannot say the same"):
        optimize(model, opset_version=21)


@pytest.mark.parametrize("bounds", ["min = 0.5", "min = 0.0, max = 1.5"])
def test_the_bounds_of_an_old_clip_become_inputs(bounds):
    model = parse(f"(float[N] x) => (float[N] y) {{ y = Clip <{bounds}> (x) }}", 9)
    assert_same_results(model, optimize(model, opset_version=21), {"x": 2 * floats(9)})


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (9, "y = Upsample (x, s)"),
        (9, "y, a, b, c, d = BatchNormalization (x, s, s, s, s)"),
        (28, "y = Mod (x, s)"),
        (29, "y = Gemm (x, w)"),
    ],
)
def test_what_only_the_text_of_a_schema_forbids_is_refused(opset, node):
    if opset > NEWEST_OPSET:
        pytest.skip(f"the installed onnx has no opset {opset}")
    inputs = "float[2,3,3] x, float[3] s, float[3,3] w"
    with pytest.raises(ConversionError, match="cannot say the same"):
        optimize(parse(f"({inputs}) => (float[?,?,?] y) {{ {node} }}", opset), opset_version=21)


@pytest.mark.skipif(NEWEST_OPSET < 29, reason="the installed onnx has no opset 29")
def test_a_recurrence_through_a_gemm_of_three_axes_stays_right():
    model = parse(
        """(float[2,4,4] s, float[T,2,1,4] K, float[4,4] w) => (float[2,4,4] f, float[T,2,1,4] y) {
        f, y = Scan <num_scan_inputs = 1, body = step (h, k) => (n, o) {
            t = Transpose <perm = [0, 2, 1]> (k)  u = Mul (t, k)
            n = Gemm (h, w, u)  o = MatMul (k, n) }> (s, K) }""",
        29,
    )
    feeds = {"s": floats(2, 4, 4), "K": floats(3, 2, 1, 4), "w": floats(4, 4)}
    want, got = (ReferenceEvaluator(m).run(None, feeds) for m in (model, optimize(model)))
    for actual, expected in zip(got, want, strict=True):
        np.testing.assert_allclose(actual, expected, 1e-4, 1e-4)
