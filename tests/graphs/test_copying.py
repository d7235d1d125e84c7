"""Copies of nodes, with their bodies."""

import numpy as np
import onnx_ir as ir

from onnxscript_ext.graphs.copying import copy_node
from onnxscript_ext.graphs.names import make_names_unique
from onnxscript_ext.graphs.walk import all_nodes, bodies
from tests.support.arrays import floats
from tests.support.models import parse
from tests.support.sessions import run

TEXT = """(bool c, float[2] a, float[2] b) => (float[2] y) { t = Neg (a) y = If (c) <
    then_branch = g () => (float[2] u) <float[2] w = {1, 2}> { u = Sum (t, a, w) },
    else_branch = h () => (float[2] v) { v = Abs (t) }> }"""


def test_copies_read_the_renamed_values_in_their_bodies_too():
    model = ir.from_proto(parse(TEXT))
    graph, (_, a, b) = model.graph, model.graph.inputs
    renamed = {a: b}
    graph.extend([copy_node(node, renamed) for node in list(graph)])
    graph.outputs.append(renamed[graph.outputs[0]])
    make_names_unique(graph)
    feeds = {"c": False, "a": floats(2), "b": floats(2, seed=1)}
    np.testing.assert_array_equal(run(ir.to_proto(model), feeds), np.abs([feeds["a"], feeds["b"]]))
    np.testing.assert_allclose(run(ir.to_proto(model), {**feeds, "c": True}), [[1, 2], [1, 2]])


def test_a_copy_keeps_what_is_noted_on_the_nodes_and_shares_none_of_it():
    graph = ir.from_proto(parse(TEXT)).graph
    for node in all_nodes(graph):
        node.doc_string, node.metadata_props["key"], node.meta["origin"] = "why", "value", 7
    before = ir.to_proto(graph[1])
    copy = copy_node(graph[1], {})
    assert ir.to_proto(copy) == before
    for node in (copy, *(inner for body in bodies(copy) for inner in body)):
        assert node.meta["origin"] == 7
        node.metadata_props.clear()
        node.outputs[0].shape[0] = 5
    assert ir.to_proto(graph[1]) == before
