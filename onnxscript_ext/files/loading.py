"""Reading a model in any of ONNX's formats, without its external weights."""

from __future__ import annotations

import os

import onnx_ir as ir

from onnxscript_ext.errors import Error
from onnxscript_ext.files.atomic import as_path
from onnxscript_ext.files.formats import read_proto
from onnxscript_ext.graphs.models import from_proto
from onnxscript_ext.graphs.tensors import StoredTensor, tensor_slots

SOURCE = "onnxscript_ext.source"  # In Graph.meta of a model with external data: its file.


def load(path: str | os.PathLike[str]) -> ir.Model:
    """Read a model from a binary file, or from one of ONNX's text formats.

    External weights are checked to be there, and read only when something needs their values.
    """
    file = as_path(path)
    proto = read_proto(file)
    try:
        model = from_proto(proto)
        for tensor, replace in tensor_slots(model):
            if isinstance(tensor, ir.ExternalTensor):
                replace(stored := StoredTensor.like(tensor))
                stored.bind(file.absolute().parent)
                model.graph.meta[SOURCE] = file.resolve()
    except Error as error:
        raise Error(f"{file}: {error}") from None
    return model
