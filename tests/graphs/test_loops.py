"""Building a Scan or Loop back from an edited view."""

import numpy as np
import onnx_ir as ir

from onnxscript_ext.graphs.loops import (
    LoopLayout,
    ScannedInput,
    StackedOutput,
    rebuild_loop,
    view_loop,
)
from onnxscript_ext.graphs.names import make_names_unique
from tests.support.arrays import floats
from tests.support.models import parse
from tests.support.sessions import run


def test_a_loop_becomes_a_scan_that_also_stacks_its_state():
    model = ir.from_proto(
        parse("""(float[2] z, float[2,3] x, int64 n) => (float[2] y) { y = Loop (n, "", z)
            <body = b (int64 t, bool c, float[2] h) => (bool d, float[2] g)
            { d = Identity (c) e = Gather <axis = 1> (x, t) g = Add (h, e) }> }""")
    )
    view = view_loop(model.graph[0])
    copy, gather, add = view.body
    column = ir.val("column", ir.DataType.FLOAT, [2])
    add.replace_input_with(1, column)
    view.body.remove([copy, gather])
    view.control = None
    view.scanned.append(ScannedInput(model.graph.inputs[1], column, axis=1, reverse=True))
    view.stacked.append(StackedOutput(add.outputs[0], ir.val("sums", ir.DataType.FLOAT), axis=1))

    assert rebuild_loop(view) is view.node is model.graph[0]
    model.graph.outputs.append(view.stacked[0].outer)
    make_names_unique(model.graph)
    x = floats(2, 3)
    last, sums = run(ir.to_proto(model), {"z": np.zeros(2, np.float32), "x": x, "n": 0})
    np.testing.assert_allclose(last, x.sum(1), atol=1e-6)
    np.testing.assert_allclose(sums, x[:, ::-1].cumsum(1), atol=1e-6)


def test_the_layouts_are_those_of_the_specification():
    loop, inputs = LoopLayout.of_loop(4), ["trips", "going", "h", "c"]
    assert (inputs[loop.control], inputs[loop.state]) == (["trips", "going"], ["h", "c"])
    outputs = ["going", "h", "c", "y"]
    assert (outputs[loop.updated], outputs[loop.rows]) == (["h", "c"], ["y"])
    assert outputs[loop.results][loop.stacks] == ["y"]
    assert LoopLayout.of_loop(1).state_count == 0

    scan, values = LoopLayout.of_scan(3, 2), ["h", "a", "b"]
    assert values[scan.control] == values[scan.condition] == []
    assert values[scan.state] == values[scan.updated] == values[scan.finals] == ["h"]
    assert values[scan.scanned] == values[scan.rows] == values[scan.stacks] == ["a", "b"]
    assert LoopLayout.of_scan(3, 0) is LoopLayout.of_scan(3, 4) is None
