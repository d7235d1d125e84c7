"""Weights that are rebound, or changed during an export, after one or between two."""

import linecache
import tracemalloc

import numpy as np
import onnx
import onnxscript
import pytest
from onnxscript import BOOL, FLOAT
from onnxscript import opset21 as op

from onnxscript_ext import ConversionError, Error, ModelWarning, inline, save, scan, script
from onnxscript_ext.builder import large_arrays, weights
from tests.support.arrays import f32
from tests.support.comparing import assert_same
from tests.support.scripts import check, check_as_python, refused
from tests.support.sessions import runner

ONES = f32([1, 1])
GAIN = 2.0


def warned_lines(caught):
    return [linecache.getline(w.filename, w.lineno).strip() for w in caught]


def test_a_rebound_weight_keeps_its_value_and_warns():
    weight = np.eye(2)

    @script
    def fn(X: FLOAT[2]):
        for _ in range(3):
            X = X @ weight
        return X

    weight = 2 * weight
    for compute in (fn, lambda x: fn.compile()(x)):
        with pytest.warns(ModelWarning, match="`weight` was rebound") as caught:
            assert_same(compute(ONES), ONES)
        assert warned_lines(caught) == ["X = X @ weight"]


def test_a_rebound_global_warns_in_an_inline_function(monkeypatch):
    @inline
    def scaled(x):
        return x * GAIN

    monkeypatch.setitem(globals(), "GAIN", 3.0)
    with pytest.warns(ModelWarning, match="`GAIN` was rebound") as caught:
        assert_same(script(lambda X: scaled(X)).compile(X=FLOAT[2])(ONES), 2 * ONES)
    assert warned_lines(caught) == ["return x * GAIN"]


def test_a_global_that_was_bound_late_warns_when_it_is_rebound(monkeypatch):
    @script
    def fn(X: FLOAT[2]):
        return X * LATE

    monkeypatch.setitem(globals(), "LATE", 2.0)
    check(fn, [((ONES,), 2 * ONES)])
    monkeypatch.setitem(globals(), "LATE", 3.0)
    for compute in (fn, lambda x: fn.compile()(x)):
        with pytest.warns(ModelWarning, match="`LATE` was rebound"):
            assert_same(compute(ONES), 2 * ONES)


def test_a_default_an_equal_value_and_an_attribute_do_not_warn(monkeypatch):
    class Options:
        GAIN = 1.0

    weight, bias = np.eye(2), np.ones(2)

    @script
    def fn(X: FLOAT[2], weight=weight):
        return X @ weight * Options.GAIN + bias

    weight, bias = 2 * weight, np.ones(2)
    monkeypatch.setitem(globals(), "GAIN", 3.0)
    check(fn, [((ONES,), 2 * ONES)])


@pytest.mark.parametrize("size", [2, 100, 5000])
@pytest.mark.parametrize("optimize", [False, True])
def test_a_model_keeps_the_weights_of_its_export(size, optimize, tmp_path):
    weight = np.ones(size, np.float32)

    @script
    def fn(X: FLOAT):
        return X * weight + op.Constant(value=weight) + op.Neg(weight[::-1])

    model, compiled = fn.to_ir(optimize=optimize), fn.compile()
    weight *= 2
    weight[0] = 7
    save(model, tmp_path / "best.onnx")
    assert_same(runner(onnx.load(tmp_path / "best.onnx"))(f32(1)), np.ones(size, np.float32))
    assert_same(compiled(1.0), np.ones(size, np.float32))


@pytest.mark.parametrize("external_data", [False, True])
def test_a_weight_too_large_to_copy_is_checked_when_saved(external_data, tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "MAX_BYTES_COPIED", 1000)
    weight, file = np.ones(5000, np.float32), tmp_path / "best.onnx"
    model = script(lambda X: X * weight).to_ir(X=FLOAT)
    save(model, file, external_data=external_data)
    weight[1234] = 2
    with pytest.raises(Error, match="`weight` was changed in place after the export"):
        save(model, file, external_data=external_data)
    assert_same(runner(onnx.load(file))(f32(1)), np.ones(5000, np.float32))


def test_a_large_weight_is_neither_copied_nor_hashed_for_each_loop(monkeypatch):
    table, hashed = np.zeros(2**24 + 1, np.float32), []
    checksum = large_arrays.checksum
    monkeypatch.setattr(large_arrays, "checksum", lambda a: hashed.append(a) or checksum(a))

    @script
    def fn(X: FLOAT["T"], h: FLOAT):
        for _ in (1, 2, 3, 4):
            for x in X:
                h = op.ReduceSum(h * table + x, keepdims=0)
        return h

    tracemalloc.start()
    fn.to_ir()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < table.nbytes / 4
    assert len(hashed) == 2


def through_onnxscript(first, second):
    @onnxscript.script()
    def theirs(X: FLOAT[2]) -> FLOAT[2]:
        return second(first(X))

    return theirs


def scaler(weight):
    return script(lambda X: op.Mul(X, op.ReduceMax(weight, keepdims=0)))


@pytest.mark.parametrize("size", [2, 5000])
def test_onnxscript_exports_each_function_with_its_present_weights(size):
    a, b = np.ones(size, np.float32), np.ones(size, np.float32)
    first, second = scaler(a), scaler(b)
    theirs = through_onnxscript(first, second)
    assert_same(runner(theirs.to_model_proto())(ONES), ONES)
    a[1], b[1] = 2, 3
    for function in (theirs, through_onnxscript(first, second)):
        assert_same(runner(function.to_model_proto())(ONES), 6 * ONES)


def test_each_call_and_export_sees_a_replaced_attribute():
    class Net:
        def __init__(self):
            self.weight = ONES

        @script
        def forward(self, X: FLOAT[2]):
            return X * self.weight

    net = Net()
    forward = net.forward
    check(forward, [((ONES,), ONES)])
    net.weight = 3 * ONES
    check(forward, [((ONES,), 3 * ONES)])
    assert_same(forward.compile()(ONES), 3 * ONES)


def by_item(array):
    array[1] += 1


def by_numpy(array):
    np.add.at(array, 1, 1)


def by_view(array):
    np.add(array[1:2], 1, out=array[1:2])


changes = pytest.mark.parametrize("bump", [by_item, by_numpy, by_view])
sizes = pytest.mark.parametrize("size", [3, 5000])


@changes
@sizes
def test_an_array_that_a_range_changes(bump, size):
    @script
    def fn(X: FLOAT[2]):
        counts, total = np.zeros(size, np.float32), 0
        for _ in range(3):
            bump(counts)
            X = X * 2
            total = total + 1
        return X + float(counts[1]) * total

    check_as_python(fn, (ONES,))


@changes
@sizes
def test_an_array_that_is_changed_under_a_tensor_condition(bump, size):
    counts = np.zeros(size, np.float32)

    @script
    def fn(X: FLOAT[2], flag: BOOL):
        if flag:
            bump(counts)
        return X + float(counts[1])

    with pytest.raises(ConversionError, match="changed under tensor control flow"):
        fn.to_model_proto()
    assert not counts.any()


@changes
@sizes
def test_an_export_puts_an_array_back(bump, size):
    counts = np.zeros(size, np.float32)

    @script
    def fn(X: FLOAT[2]):
        bump(counts)
        return X + counts[:2] + op.ReduceSum(counts, keepdims=0)

    with pytest.warns(ModelWarning, match="`counts` is changed by the script"):
        model = fn.to_ir()
    assert not counts.any()
    assert_same(runner(onnx.ModelProto.FromString(serialized(model)))(ONES), f32([2, 3]))
    with pytest.warns(ModelWarning, match="`counts` is changed by the script"):
        assert_same(fn.compile()(ONES), f32([2, 3]))


def serialized(model):
    return onnxscript.ir.to_proto(model).SerializeToString()


@changes
@sizes
def test_an_eager_scan_changes_an_array_once_for_each_step(bump, size):
    counts = np.zeros(size, np.float32)

    def step(total, x):
        bump(counts)
        return total + x, None

    scan(step, 0.0, ONES)
    assert counts[1] == 2


def test_an_array_too_large_to_copy_is_changed():
    counts = np.zeros(2**24 + 1, np.float32)

    @script
    def assigns(X: FLOAT["T"]):
        for _ in X:
            counts[1] += 1  # <- here
        return X

    with refused("changed under tensor control flow"):
        assigns.to_model_proto()
    assert counts[1] == 0
    with pytest.raises(ConversionError, match=r"`counts` was changed .* too large to be put back"):
        script(lambda X: (by_view(counts), X)[1]).to_model_proto(X=FLOAT)
