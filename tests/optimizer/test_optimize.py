"""``optimize`` as a whole: the textbook models, the options, and what it must leave alone."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx import helper

from onnxscript_ext import Error, optimize
from onnxscript_ext.runtime.sessions import Session
from tests.optimizer.cells import cell_model
from tests.optimizer.support import (
    SIZES,
    applied,
    assert_same_at_sizes,
    check_every_way,
    checked,
    operators_if_equal,
    reason,
)
from tests.support.arrays import feeds
from tests.support.drafts import Draft, recurrence
from tests.support.loop_models import MODELS
from tests.support.models import operators
from tests.support.sessions import operators_run

LONG = {"T": 100, "B": 1}


@pytest.mark.parametrize("name", MODELS)
def test_textbook_models(name):
    model = MODELS[name](48, 64)
    before = model.SerializeToString()
    optimized, _ = checked(model, [*SIZES, LONG, {"T": 70, "B": 5}, {"T": 2, "B": 300}])
    assert model.SerializeToString() == before
    assert optimized.ByteSize() < model.ByteSize() + 8000, "the weights are stored once"
    assert list(optimized.graph.input) == list(model.graph.input)
    assert list(optimized.graph.output) == list(model.graph.output)


@pytest.mark.parametrize("name", ["gru_loop", "min_gru", "cumulative_sum"])
def test_optimizing_again_adds_nothing(name):
    once = optimize(MODELS[name](8, 8))
    assert operators(optimize(once)) == operators(once)


def test_each_batch_takes_its_own_branch():
    optimized = optimize(MODELS["elman"](128, 64))
    assert "RNN" in operators_run(optimized, {"T": 2, "B": 1})
    assert not {"RNN", "MatMul"} & operators_run(optimized, {"T": 2, "B": 256})


def test_the_weights_of_a_scan_in_a_branch_are_constants_of_that_branch():
    """onnxruntime prepacks no others."""
    optimized = optimize(MODELS["gru_loop"](64, 64), typical={"T": 50, "B": 256})
    nodes = list(ir.serde.deserialize_model(optimized).graph.all_nodes())
    (scan,) = (node for node in nodes if node.op_type == "Scan")
    assert {node.inputs[1].graph for node in nodes if node.op_type == "Gemm"} == {scan.graph}
    assert "Concat" not in operators_run(optimized, {"T": 2, "B": 2})


def test_typical_sizes_steer_the_choice_and_fix_nothing():
    optimized, report = checked(MODELS["elman"](256, 256), typical={"T": 50, "B": 64})
    assert not {"RNN", "If"} & set(operators_if_equal(optimized))
    assert reason(report, "native") == "it would not be faster"


@pytest.mark.parametrize("name", ["gru_loop", "selective_scan"])
def test_tuning(name, monkeypatch):
    monkeypatch.setattr("onnxscript_ext.optimizer.schedule.tuning._SECONDS_EACH", 0)
    _, report = checked(MODELS[name](8, 8), typical={"T": 20, "B": 2}, tune=True)
    assert "tune" in applied(report)


def test_tuning_keeps_what_the_clock_prefers(monkeypatch):
    def times(self, fragments, sizes):
        return [1.0 if len(fragment.emitter.nodes) == 1 else 2.0 for fragment in fragments]

    monkeypatch.setattr("onnxscript_ext.optimizer.schedule.tuning.Stopwatch.times", times)
    optimized, _ = checked(cell_model("lstm"), tune=True)
    assert "LSTM" not in operators_run(optimized, LONG)


def test_wide_tensors_are_held_over_time_only_while_they_are_small(monkeypatch):
    def step(d, h, x):  # One number in, and only the last state out.
        return [d.Tanh(d.Add(d.MatMul(x, d.weight(1, 32)), d.MatMul(h, d.weight(32, 32))))]

    monkeypatch.setattr("onnxscript_ext.optimizer.schedule.schedule.MAX_WIDE_ELEMENTS", 101 * 32)
    optimized = optimize(recurrence(step, [(1, 32)], [(1, 1)]))
    assert "RNN" in operators_run(optimized, {"T": 100})
    assert not {"RNN", "MatMul"} & operators_run(optimized, {"T": 101})


def test_a_decay_runs_in_blocks_only_if_it_cannot_overflow():
    def model(slope):
        return recurrence(lambda d, h, x: [d.Add(d.Mul(h, slope), x)] * 2, [(4,)], [(4,)])

    assert "blocks" in applied(checked(model(-0.9), [LONG, {"T": 333}, {"T": 2}])[1])
    quiet = {"T": 100, "s0": np.zeros(4), "x0": np.zeros((100, 4))}
    assert "blocks" not in applied(checked(model(1e30), [quiet])[1])


def test_too_few_steps_for_blocks_still_get_the_next_best():
    run = operators_run(optimize(MODELS["min_gru"](128, 128)), {"T": 20, "B": 1})
    assert "Mod" not in run
    assert "MatMul" in run, "the body's products are Gemm nodes, and the batched ones MatMul"


def test_a_state_that_only_delays_an_input():
    model = recurrence(lambda d, last, x: [x, d.Sub(x, last)], [("B", 3)])
    assert "Scan" not in operators_run(checked(model, native=False)[0], LONG)


def test_an_output_that_is_the_same_at_each_step():
    model = recurrence(lambda d, x: [d.Tanh(x), d.input("fixed", ["B"])], [])
    assert "remove-loop" in check_every_way(model)


def test_random_operators_draw_at_each_step():
    def step(d, x):
        noise = d.RandomUniform(shape=[4])
        return [d.Add(d.Mul(d.Tanh(d.Exp(x)), 0.0), noise)]

    model = recurrence(step, [], [(4,)])
    report = []
    (result,) = Session(optimize(model, report=report)).run(feeds(model, LONG))
    assert len(np.unique(result, axis=0)) == 100
    assert "random" in reason(report, "remove-loop")


def test_unknown_operators_stay_in_the_body():
    def step(d, h, x):
        gate = d.Add(d.Exp(d.MatMul(x, d.weight(3, 4))), h)
        return [d.Sin(d.QuickGelu(gate, domain="com.microsoft"))] * 2

    model = recurrence(step)
    for output in model.graph.output:
        output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    assert "hoist" in check_every_way(model)


def test_an_unknown_operator_is_not_asked_for_the_attributes_of_gemm():
    model = recurrence(lambda d, h, x: [d.Add(h, d.Gate(x, alpha=2, domain="custom"))])
    assert "Gate" in operators(optimize(model))


def test_a_branch_in_the_body():
    def step(d, h, x):
        projected = d.Tanh(d.MatMul(x, d.weight(3, 4)))
        arms = [d.body(0, lambda op=op: [op(projected, h)]) for op in (d.Add, d.Sub)]
        positive = d.Greater(d.ReduceSum(x, keepdims=0), 0.0)
        return [d.If(positive, then_branch=arms[0], else_branch=arms[1])] * 2

    assert "hoist" in check_every_way(recurrence(step))


def test_loops_and_cells_in_local_functions():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21, "local" : 1]>
        main (float[B,2] h, float[T,B,2] x) => (float[T,B,2] z)
        <float[2,2] w = {0.1, 0.2, 0.3, 0.4}> {
            y = local.layer(h, x, w)
            z = local.double(y)
        }
        <domain: "local", opset_import: ["" : 21, "local" : 1]>
        layer (h, x, w) => (y) {
            last, y = Scan(h, x) <num_scan_inputs = 1, body = step (s, row) => (new, copy) {
                new = local.cell(s, row, w)
                copy = Identity(new)
            }>
        }
        <domain: "local", opset_import: ["" : 20]>
        cell (h, x, w) => (new) { a = MatMul(h, w) b = MatMul(x, w) c = Add(a, b) new = Tanh(c) }
        <domain: "local", opset_import: ["" : 21]>
        double (x) => (y) { y = Add(x, x) }
    """)
    optimized = optimize(model)
    assert_same_at_sizes(model, optimized)
    assert "RNN" in operators(optimized)
    assert [function.name for function in optimized.functions] == ["double"]


def test_an_old_opset_is_only_simplified():
    _, report = checked(cell_model("elman", opset=10))
    assert "opset" in reason(report, "optimize-loop")


def test_inputs_of_unknown_rank():
    d = Draft()
    results = d.scan(lambda h, x: [d.Add(h, x)] * 2, [d.input("h", None)], [d.input("x", None)])
    for output in d.nodes[-1].attribute[0].g.output:
        output.CopyFrom(d.info(output.name, [None]))
    report = []
    optimized = optimize(d.model(results), report=report)
    inputs = {"h": np.ones(2, np.float32), "x": np.ones((3, 2), np.float32)}
    assert Session(optimized).run(inputs)[0].tolist() == [4, 4]
    assert "shape of `x`" in reason(report, "optimize-loop")


def test_an_ir_model_gives_an_ir_model():
    model = ir.serde.deserialize_model(cell_model("gru"))
    before = ir.serde.serialize_model(model)
    assert_same_at_sizes(before, ir.serde.serialize_model(optimize(model)))
    assert ir.serde.serialize_model(model) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"typical": {"N": 3}}, "'N', which is no symbol of the inputs; the symbols are B, T"),
        ({"typical": {"T": 0}}, "whole number"),
        ({"typical": {"T": 2.5}}, "whole number"),
        ({"typical": [200, 1]}, "must map symbols"),
        ({"threads": -1}, "threads"),
        ({"report": "yes"}, "list"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(Error, match=message):
        optimize(cell_model("elman"), **options)


def test_a_damaged_loop_is_an_error_of_ours():
    model = cell_model("elman")
    model.graph.node[-1].attribute.append(helper.make_attribute("scan_input_axes", [7]))
    with pytest.raises(Error, match="7"):
        optimize(model)
