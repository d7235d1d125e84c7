"""Each batching rule, on a Scan without state that it must remove."""

import numpy as np
import pytest
from onnx import TensorProto

from onnxscript_ext.transforms.vmap.rules import RULES
from tests.optimizer.support import applied, check_every_way, checked, reason
from tests.support.drafts import Draft, recurrence
from tests.support.models import operators

INT64 = TensorProto.INT64


def image(d, x):
    return d.Reshape(x, [0, 4, 2, 2])


def indices(d, x):
    return d.ArgMax(x, axis=-1, keepdims=0)


# x is [B, 4, 4], and v is [4].
CASES = {
    "broadcast to a higher rank": lambda d, x, v: d.Add(v, d.weight(2, 3, 4)),
    "broadcast of two ranks": lambda d, x, v: d.Mul(v, x),
    "where": lambda d, x, v: d.Where(d.Less(v, 0.0), x, d.ReduceSum(v, keepdims=0)),
    "max of three": lambda d, x, v: d.Max(x, v, 0.25),
    "clip": lambda d, x, v: d.Clip(x, "", 0.5),
    "prelu": lambda d, x, v: d.PRelu(x, d.weight(4, 1)),
    "cast like": lambda d, x, v: d.CastLike(indices(d, x), v),
    "softmax": lambda d, x, v: d.Softmax(x, axis=1),
    "softmax over the batch": lambda d, x, v: d.Softmax(x, axis=0),
    "layer norm": lambda d, x, v: d.LayerNormalization(x, d.weight(4, 4), d.weight(4), axis=1),
    "argmax": lambda d, x, v: d.ArgMax(v, keepdims=0),
    "top k": lambda d, x, v: d.TopK(x, [2], axis=1, outputs=2)[1],
    "split": lambda d, x, v: d.Split(v, [1, 3], outputs=2)[1],
    "concat": lambda d, x, v: d.Concat(v, d.weight(2), v, axis=0),
    "gather elements": lambda d, x, v: d.GatherElements(x, d.ArgMax(x, axis=1), axis=1),
    "cumsum": lambda d, x, v: d.CumSum(x, 1, reverse=1),
    "one hot": lambda d, x, v: d.OneHot(indices(d, x), 4, [0.0, 1.0], axis=1),
    "unsqueeze": lambda d, x, v: d.Unsqueeze(x, [0, -1]),
    "squeeze all": lambda d, x, v: d.Squeeze(d.Tanh(d.Unsqueeze(v, [0, 2]))),
    "reduce all": lambda d, x, v: d.ReduceSum(x),
    "reduce the batch": lambda d, x, v: d.ReduceSumSquare(x, [0], keepdims=0),
    "reduce the last": lambda d, x, v: d.ReduceMax(x, [-1]),
    "transpose": lambda d, x, v: d.Transpose(x),
    "transpose by perm": lambda d, x, v: d.Transpose(x, perm=[0, 2, 1]),
    "slice": lambda d, x, v: d.Slice(x, [0, 1], [99, 3]),
    "slice by int32": lambda d, x, v: d.Slice(x, *(np.int32([n]) for n in (3, 0, -1, -2))),
    "pad": lambda d, x, v: d.Pad(v, [1, 2], mode="edge"),
    "pad some axes": lambda d, x, v: d.Pad(x, [1, 0], 0.5, [1]),
    "reshape": lambda d, x, v: d.Reshape(x, [0, 2, 8]),
    "reshape the batch away": lambda d, x, v: d.Reshape(x, [-1]),
    "reshape with zeros": lambda d, x, v: d.Reshape(v, [2, 2], allowzero=1),
    "flatten": lambda d, x, v: d.Flatten(x),
    "expand": lambda d, x, v: d.Expand(v, [2, 1]),
    "tile": lambda d, x, v: d.Tile(v, [2]),
    "gather from a step": lambda d, x, v: d.Gather(x, [[3], [0]], axis=-1),
    "gather from a table": lambda d, x, v: d.Gather(d.weight(2, 4), indices(d, x), axis=1),
    "matmul by a weight": lambda d, x, v: d.MatMul(x, d.weight(4, 2)),
    "matmul of vectors": lambda d, x, v: d.MatMul(v, v),
    "matmul weight by vector": lambda d, x, v: d.MatMul(d.weight(3, 4), v),
    "matmul weight by stack": lambda d, x, v: d.MatMul(d.weight(3, 4), x),
    "matmul vector by weights": lambda d, x, v: d.MatMul(v, d.weight(2, 4, 3)),
    "matmul stack by vector": lambda d, x, v: d.MatMul(x, v),
    "matmul vector by stack": lambda d, x, v: d.MatMul(v, x),
    "gemm": lambda d, x, v: d.Gemm(d.Flatten(x), d.weight(4, 16), v, transB=1, alpha=0.5, beta=2.0),
    "gemm over the batch": lambda d, x, v: d.Gemm(d.Flatten(x), d.Flatten(x), transA=1),
    "einsum": lambda d, x, v: d.Einsum(x, v, d.weight(4), equation="abc,c,b->ab"),
    "conv": lambda d, x, v: d.Conv(image(d, x), d.weight(3, 4, 2, 2), pads=[1, 0, 0, 1]),
    "pool": lambda d, x, v: d.MaxPool(image(d, x), kernel_shape=[2, 1]),
    "batch norm": lambda d, x, v: d.BatchNormalization(x, *[d.weight(4)] * 3, np.ones(4)),
    "det": lambda d, x, v: d.Det(x),
    "trilu": lambda d, x, v: d.Trilu(x, 1),
}


def stateless(case, **options):
    return recurrence(lambda *args: [case(*args)], [], [("B", 4, 4), (4,)], **options)


@pytest.mark.parametrize("name", CASES)
def test_rule(name):
    assert "remove-loop" in check_every_way(stateless(CASES[name]))


@pytest.mark.parametrize(
    "case",
    [
        lambda d, x, v: d.Softmax(x),
        lambda d, x, v: d.ReduceSum(x, axes=[1]),
        lambda d, x, v: d.ReduceMean(x, axes=[-1], keepdims=0),
        lambda d, x, v: d.Add(x, d.Unsqueeze(v, axes=[1])),
        lambda d, x, v: d.Split(x, axis=1, split=[1, 3], outputs=2)[0],
    ],
)
def test_operators_as_they_were_in_opset_11(case):
    assert "remove-loop" in check_every_way(stateless(case, opset=11))


def test_rules_are_for_operators_that_exist():
    from onnx.defs import has

    assert {name for name in RULES if not has(name)} <= {"Expm1", "Log1p"}  # Not in onnx 1.22.


def test_a_shape_of_the_step_is_taken_before_the_loop():
    def step(d, x, v):
        return d.Add(d.Reshape(d.Tanh(d.Flatten(x)), d.Shape(x)), d.Cast(d.Size(x), to=1))

    assert "remove-loop" in check_every_way(stateless(step))


def test_an_operator_without_a_rule_stays_and_is_named():
    def step(d, x, v):
        return d.Tanh(d.ReverseSequence(d.Exp(d.Reshape(v, [2, 2])), [1, 2]))

    optimized, report = checked(stateless(step))
    assert "Scan" in operators(optimized)
    assert "remove-loop" not in applied(report)
    assert "ReverseSequence" in reason(report, "remove-loop")


@pytest.mark.parametrize("to", [TensorProto.BFLOAT16, TensorProto.STRING])
def test_element_types_that_cannot_be_batched(to):
    def step(d, h, x):
        joined = d.Concat(d.Cast(x, to=to), d.Cast("s0", to=to), axis=0)
        return d.Cast(x, to=to), d.Cast(joined, to=1), d.Cast(h, to=1)

    d = Draft()
    first = d.Cast(d.input("s0", [4]), to=to)
    last, *stacks = d.scan(lambda h, x: step(d, h, x), [first], [d.input("x", ["T", 4])])
    check_every_way(d.model([d.Cast(last, to=1), *stacks]))
