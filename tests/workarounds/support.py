"""Curing a model as an export does."""

from onnxscript_ext.files.copies import working_copy
from onnxscript_ext.graphs.models import to_proto
from onnxscript_ext.graphs.names import make_names_unique
from onnxscript_ext.graphs.walk import root_graphs
from onnxscript_ext.shapes.inferencer import infer_model
from onnxscript_ext.workarounds.driver import apply_workarounds
from onnxscript_ext.workarounds.site import Root


def cured(model):
    """The model with the workarounds applied, and nothing simplified."""
    copy = working_copy(model)
    inferencer = infer_model(copy, strict=True)
    roots = [Root(graph, inferencer) for graph in root_graphs(copy)]
    apply_workarounds(roots, copy.functions)
    for root in roots:
        make_names_unique(root.graph)
    return to_proto(copy)
