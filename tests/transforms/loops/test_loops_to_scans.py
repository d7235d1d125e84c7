"""Loop-to-Scan on a typed graph, without the simplifier or the optimiser."""

import numpy as np
import onnx_ir as ir
import pytest

from onnxscript_ext import inline
from onnxscript_ext.control.interpreting.tracing import trace
from onnxscript_ext.graphs.walk import all_nodes
from onnxscript_ext.shapes.inferencer import infer_model
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.transforms.loops.driver import loops_to_scans
from tests.optimizer.support import assert_same_at_sizes
from tests.support.drafts import Draft, recurrence
from tests.support.models import operators


def converted(model, **options):
    loaded = ir.from_proto(model)
    notes = loops_to_scans(Proofs(infer_model(loaded, strict=True, **options)), loaded.graph)
    return ir.to_proto(loaded), notes


def cell(d, h, x):
    return [d.Tanh(d.Add(h, d.MatMul(x, d.weight(3, 4))))] * 2


@pytest.mark.parametrize("form", ["typed loop", "typed reverse loop", "typed batch_first loop"])
def test_a_counted_loop_becomes_a_scan_that_is_guarded_against_no_steps(form):
    model = recurrence(cell, form=form)
    result, notes = converted(model)
    assert not notes
    assert {"If", "Scan"} <= set(operators(result))
    assert "Loop" not in operators(result)
    assert_same_at_sizes(model, result)


def test_a_loop_that_is_proved_to_run_needs_no_guard():
    result, _ = converted(recurrence(cell, form="typed loop"), assume=["T >= 1"])
    assert "Scan" in operators(result)
    assert "If" not in operators(result)


def test_a_loop_that_stops_by_its_data_stays_with_a_note():
    d = Draft()

    def halve(i, go, h):
        return d.Greater(d.ReduceMax(h, keepdims=0), 0.1), d.Mul(h, 0.5)

    result, (note,) = converted(d.model(d.loop(halve, 50, [d.input("h", [4])], True)))
    assert "Loop" in operators(result)
    assert "number of steps is not known" in note.reason


def test_a_traced_function_is_converted_and_can_still_be_interpreted():
    @inline
    def decay(h, X):
        for t in range(X.shape[0]):
            h = 0.5 * h + X[t]
        return h

    h, X = np.ones(2, np.float32), np.arange(200, dtype=np.float32).reshape(100, 2)
    traced = trace(decay, h, X)
    assert not loops_to_scans(traced.proofs, traced.graph)
    assert "Scan" in [node.op_type for node in all_nodes(traced.graph)]
    (result,) = traced.interpreter.run(traced.graph, traced.inputs, traced.captures)
    np.testing.assert_allclose(result.value, 0.5 ** np.arange(100)[::-1] @ X, 1e-5)
