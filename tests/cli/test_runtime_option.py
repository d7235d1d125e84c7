import onnx

from onnxscript_ext.targets.runtimes import TARGETS
from tests.support.models import operators


def test_optimize_writes_the_form_and_the_opset_that_are_asked_for(run):
    result = run(
        "optimize", "in.onnx", "-o", "out.onnx", "--runtime=tract", "--opset=14", "--check"
    )
    assert result.status == 0, result.err
    model = onnx.load("out.onnx")
    assert "GRU" in operators(model, nested=False) and model.opset_import[0].version == 14


def test_export_takes_a_runtime(run):
    script = ("models.py:cumulative_sum", "--bind", "body_graph=Body")
    assert run("export", *script, "-o", "out.onnx", "--runtime=openvino", "--opset=13").status == 0
    model = onnx.load("out.onnx")
    assert "Loop" in operators(model) and model.opset_import[0].version == 13


def test_the_help_names_every_runtime(run):
    text = run("optimize", "--help").out
    assert all(target.name in text for target in TARGETS)
