"""What a model looks like, and the ways to get one."""

import collections
import contextlib
import gc
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnx_ir
import pytest
from onnxscript import BOOL, DOUBLE, FLOAT, INT64
from onnxscript import opset21 as op

from onnxscript_ext import ConversionError, Error, ModelWarning, graph, inline, scan, script
from onnxscript_ext.runtime import kernels
from tests.support.arrays import YES, f32, i64, rand
from tests.support.comparing import assert_same
from tests.support.models import operators, shape
from tests.support.recurrences import rnn_states
from tests.support.scripts import check, examples, refused
from tests.support.sessions import runner

W, U = rand(3, 3, seed=1).astype(np.float64), rand(3, 3, seed=2)
State = collections.namedtuple("State", "h c")


@inline
def cell(h, x):
    h = op.Tanh(x @ W + h @ U)
    return h, h


@script
def rnn(X: FLOAT["T", 3]):
    return scan(cell, np.zeros(3), X)[1]


def weights(model):
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def test_a_weight_is_stored_once_by_name_in_the_dtype_it_meets():
    @script
    def project(x):
        return x @ W.T

    @script
    def fn(X: FLOAT["T", 3], c: BOOL):
        Y = rnn(rnn(X))
        return project(Y) if c else Y @ W

    def reference(x, c):
        return rnn_states(rnn_states(x, f32(W), U), f32(W), U) @ f32(W).T

    stored = weights(check(fn, examples(reference, (rand(4, 3), YES))))
    assert sorted(name for name, array in stored.items() if array.ndim == 2) == ["U", "W"]
    assert_same(stored["W"], f32(W))


def test_specialize_takes_arrays_values_and_nested_types():
    @script
    def fn(state, layers, gain, *extra, mode="add"):
        h = state["pair"].h + state["pair"].c + sum(extra)
        for weight, bias in layers:
            h = h @ weight + (0 if bias is None else bias)
        return {"y": h * gain if mode == "mul" else h, "rest": (None, state["n"])}

    types = {"pair": State(FLOAT["B", 3], FLOAT["B", 3]), "n": INT64}
    bound = fn.specialize(types, [(U, None)], f32([1, 2, 3]), FLOAT[3]).specialize(mode="mul")
    state = {"pair": State(rand(2, 3), rand(2, 3, seed=1)), "n": i64(4)}
    expected = {"y": (sum(state["pair"]) + 1) @ U * f32([1, 2, 3]), "rest": (None, i64(4))}
    model = check(bound, [((state, f32([1, 1, 1])), expected)])
    assert [value.name for value in model.graph.input] == [
        "state_pair_h",
        "state_pair_c",
        "state_n",
        "extra_0",
    ]
    assert [value.name for value in model.graph.output] == ["y", "rest_1"]
    assert sorted(weights(model)) == ["gain", "layers_0_0"]
    result = bound.compile()(state, f32([1, 1, 1]))
    assert result["rest"][0] is None
    assert_same(result, expected)


def test_outputs_are_named_after_the_returned_variables():
    @script
    def fn(h: FLOAT[None]):
        y = h + 1
        z = y
        return h * 2, z, h - 1, h

    model = fn.to_model_proto()
    assert [value.name for value in model.graph.output] == [
        "return_val",
        "z",
        "return_val2",
        "h_out",
    ]
    assert shape(model.graph.output[0]) == shape(model.graph.input[0])


def test_a_script_with_tensor_arguments_stays_one_function():
    @script
    def leaky(X, alpha: float = 0.5, gain: int = 1):
        return op.LeakyRelu(X, alpha=alpha) * gain

    @script
    def fn(X: FLOAT["N"], Y: FLOAT[2, 1]):
        return leaky(X, gain=3) + leaky(Y, alpha=0.25)

    def reference(x, y):
        return np.maximum(x, x / 2) * 3 + np.maximum(y, y / 4)

    pairs = examples(reference, (rand(3), -abs(rand(2, 1))))
    model = check(fn, pairs)
    assert [function.name for function in model.functions] == ["leaky"]
    assert operators(model.graph) == ["leaky", "leaky", "Add"]
    assert not check(fn, pairs, inline=True).functions


def test_an_attribute_that_python_computes_with_makes_a_variant():
    @script
    def repeated(X, times: int, scale: float):
        return op.Concat(*[X] * times, axis=0) * scale

    @script
    def fn(X: DOUBLE[1]):
        return repeated(X, 2, 0.1), repeated(X, 3, 0.1)

    check(fn, examples(lambda x: (np.tile(x, 2) * 0.1, np.tile(x, 3) * 0.1), (np.ones(1),)))


def test_a_number_passed_to_a_script_is_a_known_tensor():
    @script
    def power(x, n):
        return x if n == 1 else x * power(x, n / 2)

    @script
    def fn(X: DOUBLE[2]):
        return power(X, 7), power(0.1, 1) * X

    with pytest.warns(ModelWarning, match="as in onnxscript"):
        model = check(fn, examples(lambda x: (x**3, x * 0.1), (np.array([2.0, 3.0]),)))
    assert "If" not in operators(model)


def test_a_function_sees_the_values_from_when_it_was_decorated():
    made = []
    for factor in (2, 3):

        @script
        def fn(X: FLOAT[1]):
            return later(X * factor)  # noqa: B023

        made.append(fn)

    def later(x):
        return x + 1

    with pytest.warns(ModelWarning, match="`factor` was rebound"):
        check(made[0], [((f32([1]),), f32([3]))])
    check(made[1], [((f32([1]),), f32([4]))])


def test_a_sequence_input():
    @script
    def fn(items: Sequence[FLOAT[2]]):
        total = items[0] * len(items)
        for item in items:
            total = total + item
        return total

    items = [f32([1, 2]), f32([3, 4])]
    assert_same(fn.compile()(items), f32([6, 10]))
    assert_same(fn(items), f32([6, 10]))


def test_to_ir_save_and_optimize(tmp_path):
    x = rand(4, 3)
    expected = rnn_states(x, f32(W), U)
    model = rnn.to_ir()
    assert all(
        use.node.graph is not None for w in model.graph.initializers.values() for use in w.uses()
    )
    rnn.save(tmp_path / "rnn.onnx")
    assert onnx.load(tmp_path / "rnn.onnx") == rnn.to_model_proto()
    assert_same(runner(rnn.to_model_proto(optimize=True))(x), expected)


def test_compile_is_cached_and_checks_its_arguments():
    run = rnn.compile()
    assert run is rnn.compile()
    assert_same(run(X=[[1, 2, 3]]), rnn_states(f32([[1, 2, 3]]), f32(W), U))
    with pytest.raises(Error, match=r"`X` must be FLOAT\[T,3\], but is DOUBLE"):
        run(np.ones((1, 3)))


def test_eager_mode_runs_the_body_once_a_step(capsys):
    @graph
    def Sum(total, x):
        print(f"{float(total):.0f}", x)
        return total + x, total

    @script
    def fn(X: INT64["N"]):
        return op.Scan(0, X, body=Sum, num_scan_inputs=1)

    fn.to_model_proto()
    assert_same(fn(i64([1, 2, 3])), (i64(6), i64([0, 1, 3])))
    assert capsys.readouterr().out == "0 1\n1 2\n3 3\n"


def test_eager_errors_name_the_line():
    @script
    def fn(X, Y):
        return X + Y  # <- here

    with refused(r"FLOAT\[2\], FLOAT\[3\]"):
        fn(rand(2), rand(3))


def test_eight_threads_get_what_they_get_alone():
    def helper(x, k):
        return op.Add(op.Relu(x), k)

    def work(k):
        @script
        def fn(X: FLOAT["N"], total: FLOAT):
            for x in X:
                total = helper(total + x, k)
            return total

        return [(fn.to_model_proto().SerializeToString(), fn(rand(20), f32(0))) for _ in range(5)]

    alone = [work(k) for k in range(8)]
    barrier, interval = threading.Barrier(8), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8, initializer=barrier.wait) as pool:
            assert list(pool.map(work, range(8))) == alone
    finally:
        sys.setswitchinterval(interval)
    assert gc.isenabled()


def test_conversions_leave_nothing_behind():
    def convert(k):
        @script
        def fn(X: FLOAT["N", k + 1], h: FLOAT[k + 1 + k % 2]):
            for x in X:
                h = h + x * k
            return h

        with pytest.raises(ConversionError) if k % 2 else contextlib.nullcontext():
            fn.to_model_proto()

    def live():
        gc.collect()
        return sum(type(item) in (onnx_ir.Node, onnx_ir.Value) for item in gc.get_objects())

    before = live()
    for k in range(1, 40):
        convert(k)
    assert live() == before


def test_the_session_cache_is_bounded():
    fn = script(lambda x, alpha: op.LeakyRelu(x, alpha=alpha))
    for k in range(kernels.MAX_KERNELS + 5):
        assert fn(f32(-1), k) == -k
    assert kernels._loaded.cache_info().currsize == kernels.MAX_KERNELS


def test_a_script_that_is_called_again_sees_what_has_changed():
    settings = {}

    @script
    def scaled(x):
        return x * settings["gain"]

    @script
    def fn(X: FLOAT):
        for settings["gain"] in (2, 3):
            X = scaled(X)
        return X

    check(fn, [((f32(1),), f32(6))])


def test_a_long_chain_of_scripts_that_call_the_last_one_twice():
    def twice(f):
        return script(lambda x: f(f(x)))

    last = script(lambda x: x + 1)
    for _ in range(40):
        last = twice(last)
    assert len(last.specialize(FLOAT).to_model_proto().functions) == 40


def test_compile_follows_the_weights_and_checks_shared_sizes():
    weight = np.ones(2000, np.float32)

    @script
    def fn(X: FLOAT["N"], Y: FLOAT["N"]):
        return op.ReduceSum(X + Y, keepdims=0) + op.ReduceSum(weight, keepdims=0)

    assert fn.compile()([1], [1]) == 2002
    weight *= 2
    assert fn.compile()([1], [1]) == 4002
    with pytest.raises(Error, match="`N` is 2 in `Y`, but was 1"):
        fn.compile()([1], [1, 2])


@pytest.mark.parametrize("method", ["to_model_proto", "compile"])
def test_an_unused_value_info_warns_at_the_line_of_the_export(method):
    @script()
    def negated(x: FLOAT[2]):
        return -x

    with pytest.warns(ModelWarning, match="names `z`") as caught:
        getattr(negated, method)(value_infos={"z": FLOAT[2]})
    assert [warning.filename for warning in caught] == [__file__]
