"""Copying a model for a pass to change, with its weights left in their files."""

from __future__ import annotations

import os

import onnx
import onnx_ir as ir

from onnxscript_ext.errors import Error
from onnxscript_ext.files.data_references import stamp_references
from onnxscript_ext.graphs.models import from_proto
from onnxscript_ext.graphs.tensors import StoredTensor, share, tensor_slots
from onnxscript_ext.graphs.validate import check_structure
from onnxscript_ext.graphs.walk import all_graphs, root_graphs


def working_copy(model: onnx.ModelProto | ir.Model) -> ir.Model:
    """A checked, sorted IR model that can be changed without touching the argument.

    The data of weights is shared.
    """
    if isinstance(model, ir.Model):
        copy = _sorted_clone(model)
    elif isinstance(model, onnx.ModelProto):
        copy = from_proto(model)
    else:
        raise Error(f"expected an onnx.ModelProto or an onnx_ir.Model, got {type(model).__name__}")
    unstamped = []
    for tensor, replace in tensor_slots(copy):
        replace(shared := share(tensor))
        # To onnx_ir no folder means the current one. A ModelProto just does not say.
        if isinstance(shared, StoredTensor) and isinstance(model, ir.Model):
            shared.base_dir = shared.base_dir or (
                os.getcwd() if os.path.isfile(shared.path) else ""
            )
            if shared.base_dir and shared.stamp is None:
                unstamped.append(shared)
    stamp_references(unstamped)
    return copy


def _sorted_clone(model: ir.Model) -> ir.Model:
    """Only sorted graphs can be cloned, so sort the model for a moment if it is not."""
    try:
        orders = [(g, list(g)) for root in root_graphs(model) for g in all_graphs(root)]
    except RecursionError:
        raise Error("bodies are nested too deep") from None
    try:
        check_structure(model)
        return model.clone()
    finally:
        for graph, order in orders:
            if list(graph) != order:
                graph.extend(order)
