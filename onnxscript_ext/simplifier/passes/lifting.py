"""Constants become initializers of the root while passes run, so that they meet one form only."""

from __future__ import annotations

from collections.abc import Collection

import onnx_ir as ir

from onnxscript_ext.graphs.constants import constant_of
from onnxscript_ext.graphs.disguises import is_sparse
from onnxscript_ext.graphs.tensors import SMALL_BYTES
from onnxscript_ext.graphs.walk import all_graphs, bodies, defined_values
from onnxscript_ext.operators.versions import PLAIN_INITIALIZERS_SINCE
from onnxscript_ext.simplifier.workspace import Workspace


def lift_constants(work: Workspace) -> None:
    """Move Constant nodes and the initializers of bodies to the root, and load the small ones."""
    for graph in list(work.graphs()):
        for value in list(graph.initializers.values()):
            if graph is not work.root and not value.is_graph_input():
                del graph.initializers[value.name or ""]
                work.root.initializers.add(value)
        for node in graph:
            is_sound = work.is_plain(node, "Constant") and len(node.attributes) == 1
            tensor = constant_of(node.outputs[0]) if is_sound else None
            # To onnx's checker a sparse Constant gives a tensor, and a sparse initializer does not.
            if tensor is not None and not is_sparse(tensor):
                work.replace(node, [work.constant(tensor)])
    for value in work.root.initializers.values():
        tensor = work.tensor_of(value)
        if isinstance(tensor, ir.ExternalTensor) and tensor.nbytes <= SMALL_BYTES:
            value.const_value = ir.Tensor(tensor.numpy(), tensor.dtype, name=value.name)


def branches_with_weights(work: Workspace) -> list[ir.Graph]:
    """The branches of the root's own Ifs that hold a weight. Ask before constants are lifted."""
    branches = [body for node in work.root if work.is_plain(node, "If") for body in bodies(node)]
    return [body for body in branches if any(map(_is_weight, defined_values(body)))]


def return_constants(work: Workspace, branches: Collection[ir.Graph]) -> None:
    """Move each constant that only one of these branches reads into it.

    An If pays on every run for each value that it captures, which slows a small model measurably.
    """
    if not branches or work.model.ir_version < PLAIN_INITIALIZERS_SINCE:
        return
    homes = {inner: branch for branch in branches for inner in all_graphs(branch)}
    for value in list(work.root.initializers.values()):
        readers = {homes.get(node.graph) if node.graph else None for node in value.consumers()}
        is_free = not value.is_graph_input() and not value.is_graph_output()
        home = readers.pop() if len(readers) == 1 else None
        if home is not None and is_free and not work.is_named_in_a_note(value):
            del work.root.initializers[value.name or ""]
            home.initializers.add(value)


def _is_weight(value: ir.Value) -> bool:
    return (tensor := constant_of(value)) is not None and tensor.nbytes > SMALL_BYTES


def lower_constants(work: Workspace) -> None:
    """Go back to Constant nodes where initializers are not allowed.

    A function has none, and before IR version 4 each must also be an input.
    """
    root = work.root
    if root is work.model.graph and work.model.ir_version >= PLAIN_INITIALIZERS_SINCE:
        return
    first = root[0] if len(root) else None
    for value in list(root.initializers.values()):
        if first is not None and not value.is_graph_input() and not value.is_graph_output():
            node = ir.node("Constant", [], {"value": value.const_value}, name="")
            node.outputs[0].name = value.name
            root.insert_before(first, node)
            value.replace_all_uses_with(node.outputs[0])
            del root.initializers[value.name or ""]
            value.name = None  # And with it the tensor's, which the node does not need.
