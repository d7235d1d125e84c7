"""Leave only annotations that are true, and add none: they would make the file larger."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import onnx_ir as ir

from onnxscript_ext.graphs.walk import defined_values
from onnxscript_ext.passes.workspace import Workspace
from onnxscript_ext.shapes.dims import Dim, symbols_of
from onnxscript_ext.shapes.types import Dims, TensorType, declared_type, dims_of


def stacked_outputs(node: ir.Node) -> Sequence[ir.Value]:
    """The body outputs whose declared shape is what a Loop returns if it runs zero times."""
    if node.op_type != "Loop":
        return ()
    body = node.attributes["body"].as_graph()
    return body.outputs[len(body.inputs) - 1 :]


def correct_annotations(work: Workspace, *, refine_outputs: bool) -> None:
    """Replace each annotation by what is proved.

    The model's outputs, and what a Loop stacks, keep what they declare unless it is refuted.
    """
    is_main = work.root is work.model.graph
    inputs = work.root.inputs if is_main else []
    dims = [dim for value in inputs for dim in dims_of(declared_type(value)) if dim is not None]
    symbols = {name for dim in dims for name in symbols_of(dim)}
    outputs = set(work.root.outputs if is_main else ())
    untouched, stacked = set(inputs), set[ir.Value]()
    for graph in work.graphs():
        for node in graph:
            if node.op_type == "Loop" and (body := next(iter(work.open_bodies(node)), None)):
                untouched.update(body.inputs[:2])  # They say whether the counter has rank 0 or 1.
                stacked.update(stacked_outputs(node))
        for value in defined_values(graph):
            if value in untouched:
                continue
            if value in outputs:
                _correct_output(value, work, symbols, refine_outputs)
            elif value.is_initializer() and (tensor := value.const_value) is not None:
                value.type, value.shape = (
                    ir.TensorType(tensor.dtype),
                    ir.Shape(tensor.shape.numpy()),
                )
            elif value.type is not None:
                _correct(value, work, symbols, keep_sizes=value in stacked)


def _proved_shape(value: ir.Value, work: Workspace) -> Dims | None:
    proved = work.inferencer.type_of(value)
    while proved is not None and not isinstance(proved, TensorType):
        proved = proved.element  # type: ignore[assignment]
    return None if proved is None else proved.shape


def _correct(value: ir.Value, work: Workspace, symbols: Collection[str], keep_sizes: bool) -> None:
    if (dtype := work.type_of(value).dtype) is not None:
        value.type = ir.TensorType(dtype)
    if value.shape is None:
        return
    claimed, proved = list(dims_of(declared_type(value))), _proved_shape(value, work)
    if proved is None and not keep_sizes:
        value.shape = None
        return
    if proved is None:
        proved = (None,) * len(claimed)
    if len(proved) != len(claimed):
        claimed = [None] * len(proved)
    value.shape = ir.Shape(
        _stacked_dim(a, b, symbols) if keep_sizes else _written_dim(a, b, symbols)
        for a, b in zip(claimed, proved, strict=True)
    )


def _written_dim(
    claimed: Dim | None, proved: Dim | None, symbols: Collection[str]
) -> int | str | None:
    """A number, a symbol of the inputs, or a formula over them that was there already."""
    if proved is None or isinstance(proved, int):
        return proved
    is_short = proved == claimed or str(proved) in symbols
    return str(proved) if is_short and all(name in symbols for name in symbols_of(proved)) else None


def _stacked_dim(
    claimed: Dim | None, proved: Dim | None, symbols: Collection[str]
) -> int | str | None:
    if isinstance(claimed, int):
        return proved if isinstance(proved, int) else claimed
    return None if isinstance(proved, int) else _written_dim(claimed, proved, symbols)


def _correct_output(
    value: ir.Value, work: Workspace, symbols: Collection[str], refine: bool
) -> None:
    proved = work.shape_of(value)
    if proved is None or value.shape is None:
        return
    if len(proved) != len(value.shape):
        value.shape = ir.Shape(_written_dim(None, dim, symbols) for dim in proved)
        return
    value.shape = value.shape.copy()
    for axis, (claimed, dim) in enumerate(zip(dims_of(declared_type(value)), proved, strict=False)):
        if isinstance(dim, int) and (refine or isinstance(claimed, int)):
            value.shape[axis] = dim
        elif refine and isinstance(claimed, int) and dim is not None:
            value.shape[axis] = _written_dim(None, dim, symbols)
