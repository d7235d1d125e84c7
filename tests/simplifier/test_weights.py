"""No fold makes a model larger, and weights on disk stay there."""

import gc
import tracemalloc

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from onnxscript_ext import load, save, simplify, verify
from onnxscript_ext.graphs import tensors
from tests.simplifier.support import simplified
from tests.support.arrays import floats, ints
from tests.support.models import operator_counts, parse
from tests.support.sessions import run

HEAD = "(float[B,32] x, int64 n, bool p) => (float[B,32] y)"
FEEDS = [{"x": floats(2, 32), "n": 2, "p": p} for p in (True, False)]
W = floats(32, 32) / 4


def loop(body, start="x"):
    return f"""y = Loop (n, "", {start}) <body = step (int64 t, bool c, float[B,32] h)
        => (bool c2, float[B,32] h2) {{ c2 = Identity (c) {body} }}>"""


def branches(then, otherwise, result="y"):
    return f"""{result} = If (p) <then_branch = a () => (float[B,32] u) {{ {then} }},
        else_branch = b () => (float[B,32] v) {{ {otherwise} }}>"""


def weight_count(model):
    return sum(tensor.ByteSize() > 1024 for tensor in model.graph.initializer)


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("t = Transpose (W) y = MatMul (x, t)", "MatMul"),
        ("a = MatMul (x, W) t = Transpose (W) y = MatMul (a, t)", "MatMul Gemm"),
        (loop("t2 = Transpose (W) h2 = MatMul (h, t2)"), "Loop Identity MatMul"),
        (
            "a = MatMul (x, W)" + loop("t2 = Transpose (W) h2 = MatMul (h, t2)", "a"),
            "MatMul Loop Identity Gemm",
        ),
        (
            branches(
                "s = Transpose (W) u = MatMul (x, s)",
                "t = Transpose (W) k = Tanh (x) v = MatMul (k, t)",
            ),
            "If MatMul Tanh MatMul",
        ),
        (loop(branches("u = MatMul (h, W)", "v = Neg (h)", "h2")), "Loop Identity If MatMul Neg"),
        ("a = MatMul (x, W) y = MatMul (a, V)", "MatMul MatMul"),
        (
            "t = Transpose (V) a = MatMul (x, t) u = Transpose (W) y = MatMul (a, u)",
            "MatMul MatMul",
        ),
        ("dead = MatMul (x, W) t = Transpose (W) y = MatMul (x, t)", "MatMul"),
    ],
    ids=range(9),
)
def test_one_copy_of_a_weight_is_left(text, left):
    model = parse(f"{HEAD} {{ {text} }}", W=W, V=W.copy(), unused=W + 1)
    assert weight_count(simplified(model, *FEEDS, left=left)) == 1


def test_weights_that_differ_in_one_element_stay_apart():
    other = W.copy()
    other[0, 1] += 1
    model = parse(HEAD + "{ a = MatMul (x, W) y = MatMul (a, V) }", W=W, V=other)
    assert weight_count(simplified(model, *FEEDS)) == 2


def test_zero_and_minus_zero_stay_apart():
    text = "(float[1] x) => (float[1] y, float[1] z) { y = Div (x, a) z = Div (x, b) }"
    zero = np.zeros(1, np.float32)
    simplified(parse(text, a=zero, b=-zero), {"x": zero + 1})


def test_slices_that_use_up_a_weight_fold_together():
    text = """{ a = Slice (W, zero, half) b = Slice (W, half, end) c = Concat <axis = 0> (b, a)
        y = MatMul (x, c) }"""
    model = parse(HEAD + text, W=W, zero=ints(0), half=ints(16), end=ints(32))
    simplified(model, *FEEDS, left="MatMul")


@pytest.mark.parametrize(("op", "sizes"), [("Expand", ints(32, 32)), ("Tile", ints(32, 1))])
def test_small_constants_are_not_expanded(op, sizes):
    model = parse(f"{HEAD} {{ k = {op} (row, sizes) y = MatMul (x, k) }}", row=W[:1], sizes=sizes)
    report = []
    simplified(model, *FEEDS, left=f"{op} MatMul", report=report)
    assert "4096 bytes would make the model larger" in str(report[0])
    assert not report[0].applied


def test_an_expansion_that_ends_small_is_folded():
    text = "{ k = Expand (row, sizes) s = ReduceSum (k, axes) y = Add (x, s) }"
    simplified(parse(HEAD + text, row=W[:1], sizes=ints(32, 32), axes=ints(0)), *FEEDS, left="Add")


def test_a_huge_constant_is_never_made():
    text = "() => (float y) { k = ConstantOfShape (sizes) y = ReduceSum <keepdims = 0> (k) }"
    simplified(parse(text, sizes=ints(2**20, 2**20)), left="ConstantOfShape ReduceSum")


@pytest.mark.parametrize("size", [2, 32])
@pytest.mark.parametrize(
    "text", ["w = DequantizeLinear (Q, s)", "f = Cast <to = 1> (Q) w = Mul (f, s)"]
)
def test_quantised_weights_stay_quantised(text, size):
    head = f"(float[B,{size}] x) => (float[B,{size}] y)"
    quantised = (W[:size, :size] * 50).astype(np.int8)
    model = parse(f"{head} {{ {text} y = MatMul (x, w) }}", Q=quantised, s=np.float32(0.1))
    assert operator_counts(simplified(model, {"x": floats(2, size)})) == operator_counts(model)


@pytest.mark.parametrize("ir_version", [3, 10])
def test_an_initializer_that_is_an_input_stays_overridable(ir_version):
    text = """(float[6] x, int64[2] s, float k, float[2] unused) => (float[?,?] y) {
        two = Constant <value_float = 2.0> () twice = Mul (k, two) r = Reshape (x, s)
        q = Shape (r) c = ConstantOfShape <value = float[1] {3}> (q) t = Mul (r, k)
        y = Sum (t, twice, c) }"""
    model = parse(text, ir_version=ir_version, s=ints(2, 3), k=np.float32(1), unused=floats(2))
    result = simplified(model, {"x": floats(6)})
    assert operator_counts(result) == operator_counts(model)
    if ir_version > 3:
        simplified(model, {"x": floats(6), "s": ints(3, 2), "k": np.float32(5)})


@pytest.fixture
def on_disk(tmp_path):
    text = """{ t = Transpose (W) a = MatMul (x, t) b = MatMul (a, V) h = Cast <to = 1> (D)
        c = MatMul (b, h) y = Reshape (c, s) }"""
    weights = {
        "W": W,
        "V": floats(32, 32, seed=1),
        "D": W.astype(np.float64) / 3,
        "s": ints(-1, 32),
    }
    path = tmp_path / "m.onnx"
    onnx.save(parse(HEAD + text, **weights), path, save_as_external_data=True, size_threshold=0)
    return path


def test_external_weights_are_folded_as_they_are_saved(on_disk, monkeypatch):
    monkeypatch.setattr(tensors, "_BLOCK_BYTES", 100)
    original, result = onnx.load(on_disk), simplify(load(on_disk))
    assert [node.op_type for node in result.graph] == ["MatMul"] * 3
    kinds = {type(value.const_value) for value in result.graph.initializers.values()}
    assert kinds == {tensors.StoredTensor, tensors.DerivedTensor}
    save(result, on_disk)
    assert verify(original, on_disk) == verify(original, result) == 0


def test_a_weight_that_no_fold_needs_is_not_read():
    def fail():
        raise AssertionError("read")

    model = ir.from_proto(parse(HEAD + "{ a = MatMul (x, W) y = Identity (a) }", W=W))
    lazy = ir.LazyTensor(fail, ir.DataType.FLOAT, ir.Shape([32, 32]), name="W")
    model.graph.initializers["W"].const_value = lazy
    assert len(simplify(model).graph) == 1
    assert len(model.graph) == 2


def test_a_proto_keeps_references_that_it_cannot_follow(on_disk):
    result = simplify(onnx.load(on_disk, load_external_data=False))
    assert operator_counts(result)["Transpose"] == 0  # Gemm took it in.
    save(result, other := on_disk.with_name("other.onnx"))
    np.testing.assert_allclose(
        run(onnx.load(other), FEEDS[0]), run(onnx.load(on_disk), FEEDS[0]), atol=1e-4
    )


def test_the_steps_of_a_fold_are_freed_without_the_collector():
    steps = " ".join(f"w{k + 1} = Transpose <perm = [1, 2, 0]> (w{k})" for k in range(2))
    steps += " ".join(f" w{k + 1} = Sin (w{k})" for k in range(2, 12))
    weight = floats(64, 64, 64)
    model = parse(f"(float x) => (float[64,64,64] y) {{ {steps} y = Mul (x, w12) }}", w0=weight)
    simplify(model)  # Imports all that it needs.
    tracemalloc.start()
    try:
        result = simplify(model)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert operator_counts(result) == {"Mul": 1}
    assert peak < 6 * weight.nbytes
    assert gc.isenabled()
