"""onnxscript's interface, and mixing with onnxscript and torch.onnx."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Optional

import numpy as np
import onnx
import onnxscript
import pytest
from onnxscript import FLOAT, INT64
from onnxscript import opset18 as op
from onnxscript.values import Opset

from onnxscript_ext import graph, scan, script
from tests.support.arrays import f32, i64, rand
from tests.support.comparing import assert_same
from tests.support.models import shape
from tests.support.scripts import check, examples
from tests.support.sessions import runner

microsoft = Opset("com.microsoft", 1)


@script
def running(body, X):
    _, ys = op.Scan(op.CastLike(0, X), X, body=body, num_scan_inputs=1)
    return ys


@graph
def Sum(total, x):
    return total + x, total + x


@graph
def Peak(best, x):
    return op.Max(best, x), op.Max(best, x)


sums, peaks = running.specialize(Sum), running.specialize(Peak)


def test_model_options():
    @script(Opset("mine", 2), op, producer_name="me")
    def fn(X, Y):
        """Adds."""
        return X + Y

    model = fn.to_model_proto(
        io_types=FLOAT["N"], ir_version=9, doc_string="text", opset_version=21
    )
    assert (model.producer_name, model.ir_version, model.doc_string) == ("me", 9, "text")
    assert model.opset_import[0].version == 18
    model = fn.to_model_proto(input_types=[INT64[2], INT64[2]], output_types=[INT64["M"]])
    assert shape(model.graph.output[0]) == [2]
    assert (fn.name, fn.opset.domain, fn.__doc__, fn.kwargs) == (
        "fn",
        "mine",
        "Adds.",
        {"producer_name": "me"},
    )
    assert isinstance(fn, onnxscript.OnnxFunction)
    assert fn.source.startswith("@script") and fn.function(1, 2) == 3


def test_contrib_operators_and_bare_names():
    Vector = FLOAT["N"]

    @script(default_opset=op)
    def fn(X: Vector) -> Vector:
        return microsoft.QuickGelu(Relu(X), alpha=1.0)

    check(fn, examples(lambda x: np.maximum(x, 0) / (1 + np.exp(-np.maximum(x, 0))), (rand(4),)))


def test_an_unknown_operator_has_the_type_that_the_user_gives():
    custom = Opset("custom", 3)

    @script
    def fn(X: FLOAT["N"]) -> tuple[FLOAT["N"], INT64[2]]:
        y, z = custom.Two(X, mode="fast")
        w: FLOAT["N"] = custom.One(y)
        return w * 2, z

    model = fn.to_model_proto(value_infos={"y": FLOAT["N"]})
    onnx.checker.check_model(model, full_check=True)
    assert [shape(value) for value in model.graph.output] == [["N"], [2]]
    assert {value.name: shape(value) for value in model.graph.value_info}["y"] == ["N"]


def test_a_function_proto_needs_no_types_and_keeps_its_attributes():
    @script
    def fn(
        X,
        n,
        low: Optional[FLOAT] = None,
        alpha: float = 0.5,
        flip: bool = False,
        axes: Sequence[int] = (0,),
    ):
        total = 0
        for i in range(n):
            total = total + op.LeakyRelu(X, alpha=alpha) * alpha * i
        if flip:
            total = -total
        return op.ReduceSum(op.Clip(total * 0.1, low), axes, keepdims=0)

    function = fn.to_function_proto()
    assert list(function.input) == ["X", "n", "low"]
    assert [attribute.name for attribute in function.attribute_proto] == ["alpha", "flip", "axes"]
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 18, "this" : 1]>'
        "g (double[2] x, int64 n) => (double y)"
        "{ y = this.fn <alpha = 0.25, flip = 1> (x, n) }"
    )
    model.functions.append(function)
    assert_same(runner(model)(np.array([-4.0, 3.0]), i64(3)), np.array(-2 * 0.25 * 3 * 0.1))


def test_every_function_of_torch_lib_converts_with_its_signature():
    pytest.importorskip("torch")
    from onnxscript.function_libs.torch_lib import ops

    modules = [module for _, module in inspect.getmembers(ops, inspect.ismodule)]
    functions = {
        id(f): f
        for m in modules
        for f in vars(m).values()
        if isinstance(f, onnxscript.OnnxFunction)
    }
    assert len(functions) > 20
    for theirs in functions.values():
        ours = script(theirs.opset)(theirs.function)
        got, want = ours.to_function_proto(), theirs.to_function_proto()
        context = onnx.checker.C.CheckerContext()
        context.ir_version, context.opset_imports = (
            10,
            {i.domain: i.version for i in got.opset_import},
        )
        onnx.checker.check_function(got, context)
        for field in ("name", "domain", "input", "attribute", "attribute_proto"):
            assert getattr(got, field) == getattr(want, field)
        assert len(got.output) == len(want.output)
        assert ours.op_signature == theirs.op_signature


def test_our_scripts_call_theirs_and_take_them_as_cells():
    def make(gain):
        @onnxscript.script(default_opset=op)
        def scaled(x):
            return x * gain

        @onnxscript.script(default_opset=op)
        def cell(total, x, leak: float = 1.0):
            @onnxscript.graph()
            def Keep():
                return op.Identity(total)

            @onnxscript.graph()
            def Reset():
                return total * 0

            new = op.If(x > 0, then_branch=Keep, else_branch=Reset) * leak + scaled(x)
            return new, op.Identity(new)

        return cell

    one, ten = make(1.0), make(10.0)

    @script
    def fn(X: FLOAT["N"]):
        return running(one, X), scan(ten, 0.0, X)[1], one(X[0], X[0], leak=2.0)[0]

    check(fn, [((f32([1, 2, -1]),), (f32([1, 3, -1]), f32([10, 30, -10]), f32(3)))])


def test_their_scripts_call_our_specialised_ones():
    @onnxscript.script(default_opset=op)
    def theirs(X: FLOAT["N"]) -> FLOAT["N"]:
        return sums(X) - peaks(X)

    assert sums.name != peaks.name
    check(theirs, examples(lambda x: x.cumsum() - np.maximum.accumulate(x), (f32([1, 3, 2]),)))


def test_their_scripts_keep_ours_from_one_factory_apart():
    def make(gain):
        return script(default_opset=op)(lambda x: x * gain)

    two, five = make(2.0), make(5.0)

    @onnxscript.script(default_opset=op)
    def theirs(X: FLOAT["N"]) -> FLOAT["N"]:
        return five(X) - two(X)

    check(theirs, examples(lambda x: 3 * x, (rand(2),)))


def test_a_torch_operator_exports_as_a_scan():
    torch = pytest.importorskip("torch")

    @torch.library.custom_op(
        "onnxscript_ext_tests::decay", mutates_args=(), schema="(Tensor x, float rate) -> Tensor"
    )
    def decay(x, rate):
        rows = [x[0] * 0]
        for row in x:
            rows.append(rows[-1] * rate + row)
        return torch.stack(rows[1:])

    decay.register_fake(lambda x, rate: torch.empty_like(x))

    class Model(torch.nn.Module):
        def forward(self, x):
            return decay(x, 0.5) + decay(x, 0.25)

    @script
    def translation(cell, X, rate: float):
        return scan(lambda h, x: (cell(h * rate, x),) * 2, 0.0, X)[1]

    program = torch.onnx.export(
        Model().eval(),
        (torch.ones(4, 3),),
        dynamo=True,
        dynamic_shapes=({0: "T", 1: "B"},),
        custom_translation_table={
            torch.ops.onnxscript_ext_tests.decay.default: translation.specialize(op.Add)
        },
        verbose=False,
    )
    x = rand(6, 2)
    assert_same(runner(program.model_proto)(x), Model()(torch.from_numpy(x)).numpy())
