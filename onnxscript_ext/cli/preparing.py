"""The changes to a file that ``simplify`` and ``optimize`` make only when they are asked to."""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from onnxscript_ext.graphs.walk import all_graphs, defined_values, root_graphs
from onnxscript_ext.operators.versions import PLAIN_INITIALIZERS_SINCE

_OURS = "onnxscript_ext."  # Such metadata means something to our own passes.


def weights_among_inputs(model: ir.Model) -> list[ir.Value]:
    """The inputs that have a default value. No runtime can fold or prepack those."""
    return [value for value in model.graph.inputs if value.const_value is not None]


def freeze_weights(model: ir.Model) -> None:
    """Make constants of the weights that are also inputs."""
    if weights_among_inputs(model):
        model.graph.inputs[:] = [v for v in model.graph.inputs if v.const_value is None]
        model.ir_version = max(model.ir_version, PLAIN_INITIALIZERS_SINCE)


def metadata_bytes(model: ir.Model) -> int:
    """About how much ``strip_metadata`` would remove."""
    return sum(
        len(part.doc_string or "") + sum(len(k) + len(part.metadata_props[k]) for k in _keys(part))
        for part in _parts(model)
    )


def strip_metadata(model: ir.Model) -> None:
    """Remove what exporters note on graphs, nodes and values, such as stack traces.

    The model's own metadata stays, because programs read vocabularies and sample rates from it.
    """
    for part in _parts(model):
        part.doc_string = None
        for key in _keys(part):
            del part.metadata_props[key]


def _parts(model: ir.Model) -> Iterator[ir.Graph | ir.Node | ir.Value]:
    for graph in (graph for root in root_graphs(model) for graph in all_graphs(root)):
        yield graph
        yield from graph
        yield from dict.fromkeys(defined_values(graph))


def _keys(part: ir.Graph | ir.Node | ir.Value) -> list[str]:
    return [key for key in part.metadata_props if not key.startswith(_OURS)]
