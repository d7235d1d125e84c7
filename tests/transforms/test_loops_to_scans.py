"""Loop-to-Scan on a typed graph, without the simplifier or the optimiser."""

import onnx_ir as ir
import pytest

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
