"""A damaged model gets an answer or our own error: never a raw exception, a hang or a crash."""

import contextlib
import functools

import numpy as np
import onnx
import pytest

import onnxscript_ext
from tests.damaged import trials
from tests.support import workers
from tests.support.models import parse

BRANCH = """
m (bool c, float[2] x) => (float[2] y) {
    y = If (c) <then_branch = a () => (float[2] p) { p = Neg (x) },
                else_branch = b () => (float[2] q) { q = Constant <value = float[2] {1, 2}> () }>
}"""


def test_mutated_models():
    """In another process, which may crash. Odd seeds would first build all of ONNX's tests."""
    uses = [use for use in trials.USES if use not in ("verify", "measure")]  # These may wait long.
    outcomes = workers.results(functools.partial(trials.faults, uses=uses), range(0, 160, 2))
    assert {seed: found for seed, found in outcomes if found} == {}


def test_many_mutations_get_past_the_check_of_structure():
    accepted = 0
    for seed in range(0, 200, 2):
        with contextlib.suppress(onnxscript_ext.Error):
            onnxscript_ext.analyze_shapes(trials.damaged_model(seed)[0])
            accepted += 1
    assert 25 < accepted < 75


def test_a_planted_raw_exception_is_found(monkeypatch):
    monkeypatch.setattr(onnxscript_ext, "simplify", lambda model, report: model.graph.node[99])
    assert "IndexError" in trials.faults(0, ["simplify"])[0]


SPLIT = """
m (float[6] x) => (float[2] a, float[2] b, float[2] c) { a, b, c = Split <num_outputs = 2> (x) }
"""
SCAN = """
m (float[B,T] x) => (float[B,T] y) {
    y = Scan (x) <num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [1],
                  body = step (float[B] row) => (float[B] out) { out = Neg (row) }>
}"""


def test_a_model_that_crashes_onnxruntime_is_an_error(tmp_path):
    """One is damaged and crashes it on loading, and one is sound and crashes it at size 0."""
    assert trials.raw_exceptions(parse(SPLIT), tmp_path) == []
    model, empty = parse(SCAN), {"x": np.zeros((0, 2), np.float32)}
    with pytest.raises(onnxscript_ext.Error, match="onnxruntime crashed"):
        onnxscript_ext.verify(model, model, empty)
    with pytest.raises(onnxscript_ext.Error, match="onnxruntime crashed"):
        onnxscript_ext.profile(model, measure=empty)
    assert onnxscript_ext.verify(model, model) == 0


def attribute(graph, name):
    return next(a for node in graph.node for a in node.attribute if a.name == name)


def body_by_reference(model):
    attribute(model.graph, "then_branch").ref_attr_name = "undeclared"


def tensor_by_reference(model):
    attribute(attribute(model.graph, "else_branch").g, "value").ref_attr_name = "undeclared"


def body_without_outputs(model):
    attribute(model.graph, "then_branch").g.CopyFrom(onnx.GraphProto(name="empty"))


def name_that_is_not_text(model):
    model.graph.name = "####"
    model.ParseFromString(model.SerializeToString().replace(b"####", b"\xff" * 4))


@pytest.mark.parametrize(
    "damage", [body_by_reference, tensor_by_reference, body_without_outputs, name_that_is_not_text]
)
def test_damage_that_once_gave_a_raw_exception(damage, tmp_path):
    damage(model := parse(BRANCH))
    assert trials.raw_exceptions(model, tmp_path) == []
    with pytest.raises(onnxscript_ext.Error, match="damaged"):
        onnxscript_ext.to_source(model)


def test_a_function_out_of_order_whose_body_is_a_reference(tmp_path):
    model = parse("""
    m (float[3] x) => (float[3] y) {
        y = local.each <step = negate (float row) => (float out) { out = Neg (row) }> (x)
    }
    <domain: "local", opset_import: ["" : 21]>
    each <step> (x) => (y) {
        y = Scan <num_scan_inputs = 1, body: graph = @step> (doubled)
        doubled = Add (x, x)
    }""")
    model.opset_import.add(domain="local", version=1)
    assert trials.raw_exceptions(model, tmp_path) == []
    (function,) = onnxscript_ext.infer_shapes(model).functions
    assert [node.op_type for node in function.node] == ["Add", "Scan"]
