"""Computing on a model's values as on tensors, off to the side."""

import onnx_ir as ir
import pytest

from onnxscript_ext.errors import Declined
from onnxscript_ext.shapes.inferencer import infer_model
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.transforms.emitter import Emitter
from tests.support.drafts import Draft


def emitter_and_input(opset):
    d = Draft(opset=opset)
    model = ir.from_proto(d.model([d.Relu(d.input("x", ["B", 3]))]))
    return Emitter(Proofs(infer_model(model, strict=True))), model.graph.inputs[0]


def test_a_function_of_tensors_adds_typed_nodes_that_can_be_thrown_away():
    emit, x = emitter_and_input(21)
    (result,) = emit.compute(lambda x: x.T @ x + 1, x)
    assert str(emit.proofs.type_of(result)) == "FLOAT[3,3]"
    assert [node.op_type for node in emit.nodes] == ["Transpose", "MatMul", "Constant", "Add"]
    emit.keep([])
    assert [node.op_type for node in x.consumers()] == ["Relu"]


def test_the_opset_of_the_model_is_kept():
    emit, x = emitter_and_input(11)
    assert emit.unsqueeze(x, [0]).producer().attributes.get_ints("axes") == (0,)
    with pytest.raises(Declined, match="needs opset 14"):
        emit.merge_axes(x, 0)


def test_what_a_conversion_refuses_is_declined():
    emit, x = emitter_and_input(21)
    with pytest.raises(Declined, match="has no axis 2"):
        emit.move_axis(x, -1, 2)
