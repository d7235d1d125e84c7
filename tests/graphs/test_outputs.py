"""Giving each output of a body a node of its own."""

import numpy as np
import onnx_ir as ir

from onnxscript_ext.graphs.names import make_names_unique
from onnxscript_ext.graphs.outputs import own_outputs
from tests.support.arrays import floats
from tests.support.models import parse
from tests.support.sessions import run


def test_an_input_an_outer_value_and_a_repeat_are_copied_but_no_constant():
    model = ir.from_proto(
        parse("""(float[3] x, float w)
            => (float[3] a, float[3] b, float[3] c, float[3] d, float[3] e)
            { a, b, c, d, e = Scan (x) <num_scan_inputs = 1,
            body = g (float row) => (float n, float k)
            { n = Neg (row) k = Constant <value = float {7}> () }> v = Abs (w) }""")
    )
    scan, outer = model.graph
    model.graph.insert_before(scan, outer)
    body = scan.attributes["body"].value
    negated, constant = body.outputs
    copies = own_outputs(body, [body.inputs[0], outer.outputs[0], negated, negated, constant])
    assert [copy.inputs[0].name for copy in copies] == ["row", "v", "n"]
    assert own_outputs(body) == []
    make_names_unique(model.graph)
    x = floats(3)
    results = run(ir.to_proto(model), {"x": x, "w": np.float32(-2)})
    np.testing.assert_array_equal(results, [x, [2] * 3, -x, -x, [7] * 3])
