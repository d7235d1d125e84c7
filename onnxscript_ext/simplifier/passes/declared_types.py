"""Leave only annotations that are true, and add none but those that runtimes need."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim, symbols_of
from onnxscript_ext.dims.expr import name_of
from onnxscript_ext.graphs.annotations import declare_shape, declare_type, is_foreign
from onnxscript_ext.graphs.loops import layout_of
from onnxscript_ext.graphs.names import NameSupply
from onnxscript_ext.graphs.walk import all_graphs, defined_values
from onnxscript_ext.shapes.annotate import SYM_DATA
from onnxscript_ext.shapes.types import (
    Dims,
    declared_symbols,
    declared_type,
    dims_of,
    innermost,
    symbols_in,
)
from onnxscript_ext.simplifier.workspace import Workspace

_Names = dict[tuple[str | None, Dim | None], str]
"""The symbol to write, by the one that is claimed and the size that is proved."""


def stacked_outputs(node: ir.Node) -> Sequence[ir.Value]:
    """The body outputs whose declared shape is what a Loop returns if it runs zero times."""
    if node.op_type != "Loop":
        return ()
    return node.attributes["body"].as_graph().outputs[layout_of(node).rows]


def correct_annotations(
    work: Workspace, *, new_inputs: bool, doubtful: Collection[str] = ()
) -> None:
    """Replace each annotation by what is proved.

    The model's outputs, and what a Loop stacks, keep what they declare unless it is refuted. So
    does the result of an unknown operator, unless the model has ``new_inputs``. A ``doubtful``
    symbol may stand for several sizes, and is not written.
    """
    is_main = work.root is work.model.graph
    inputs = work.root.inputs if is_main else []
    symbols = declared_symbols(inputs)
    names = _own_names(work, symbols, doubtful) if is_main else {}
    symbols.difference_update(doubtful)
    outputs = set(work.root.outputs if is_main else ())
    untouched = set(inputs)
    stacked, carried, scanned = set[ir.Value](), set[ir.Value](), set[ir.Value]()
    for graph in work.graphs():
        for node in graph:
            for body in work.open_bodies(node):
                if node.op_type == "Loop":
                    layout = layout_of(node)
                    untouched.update(body.inputs[layout.control])  # They declare a rank, 0 or 1.
                    stacked.update(stacked_outputs(node))
                    carried.update(body.inputs[layout.state] if stacked_outputs(node) else ())
                elif node.op_type == "Scan":
                    scanned.update(body.outputs)  # onnxruntime fails if it finds no rank for one.
        for value in defined_values(graph):
            if value in untouched or is_foreign(value.type):
                continue
            value.metadata_props.pop(SYM_DATA, None)
            if value in outputs:
                _correct_output(value, work, symbols, new_inputs)
            elif value.is_initializer() and (tensor := value.const_value) is not None:
                declare_type(value, ir.TensorType(tensor.dtype))
                declare_shape(value, tensor.shape.numpy())
            elif value in stacked or value in carried:
                _correct_in_loop(value, work, symbols, keep_claims=value in stacked)
            elif value in scanned:
                _declare_rank(value, work, symbols)
            elif new_inputs or value.producer() not in work.inferencer.opaque:
                _correct(value, work, symbols, names if graph is work.root else {})


def _own_names(work: Workspace, symbols: Collection[str], doubtful: Collection[str]) -> _Names:
    """What to write for the symbols that the exporter made up, outside any body.

    onnxruntime fuses some operators only if it sees equal shapes. So the sizes that bear one such
    symbol, and are proved equal, still share a symbol. Other sizes get a symbol like it.
    """
    taken = NameSupply()
    for value in (value for graph in all_graphs(work.root) for value in defined_values(graph)):
        for name in symbols_in(declared_type(value)):
            if name not in taken:
                taken.take(name)
    sizes: dict[str, Counter[Dim | None]] = defaultdict(Counter)
    staying: dict[str, set[Dim | None]] = defaultdict(set)
    for value in defined_values(work.root):
        proved = work.shape_of(value) or (None,) * len(value.shape or ())
        for claimed, size in _claimed_and_proved(value, proved):
            if (own := name_of(claimed)) is not None and own not in symbols:
                sizes[own][size] += 1
                if value.is_graph_output() or value.producer() in work.inferencer.opaque:
                    staying[own].add(size)
    names: _Names = {}
    for name, counts in sizes.items():
        owners = staying[name] or {next(iter(counts))}
        for size, count in counts.items():
            if size is None or not symbols_of(size).isdisjoint(doubtful):
                continue
            if owners == {size} or count > 1:
                names[name, size] = name if owners == {size} else taken.take(name)
    return names


def _correct(value: ir.Value, work: Workspace, symbols: Collection[str], names: _Names) -> None:
    if value.type is not None and (dtype := work.type_of(value).dtype) is not None:
        declare_type(value, ir.TensorType(dtype))
    proved = innermost(work.inferencer.type_of(value)).shape
    if value.type is None or value.shape is None or proved is None:
        value.shape = None
    else:
        sizes = []
        for claimed, dim in _claimed_and_proved(value, proved):
            size = _size_to_declare(claimed, dim, symbols)
            sizes.append(names.get((name_of(claimed), dim)) if size is None else size)
        declare_shape(value, sizes)


def _declare_rank(value: ir.Value, work: Workspace, symbols: Collection[str]) -> None:
    known = work.type_of(value)
    if known.dtype is not None and known.shape is not None:
        declare_type(value, ir.TensorType(known.dtype))
        declare_shape(
            value,
            [_size_to_declare(*pair, symbols) for pair in _claimed_and_proved(value, known.shape)],
        )
    elif value.shape is not None:
        declare_shape(value, [None] * len(value.shape))


def _correct_in_loop(
    value: ir.Value, work: Workspace, symbols: Collection[str], *, keep_claims: bool
) -> None:
    """Correct the declared shape of a value in a Loop's body.

    No symbol becomes a number here, or what the Loop stacks in zero trips would change.
    """
    proved = work.shape_of(value)
    if value.shape is None or (proved is None and not keep_claims):
        value.shape = None
        return
    pairs = _claimed_and_proved(value, (None,) * len(value.shape) if proved is None else proved)
    sizes: list[int | str | None] = []
    for claimed, dim in pairs:
        if isinstance(dim, int):
            sizes.append(dim if isinstance(claimed, int) else None)
        elif isinstance(claimed, int) and keep_claims:
            sizes.append(claimed)
        else:
            sizes.append(_size_to_declare(claimed, dim, symbols))
    declare_shape(value, sizes)


def _correct_output(
    value: ir.Value, work: Workspace, symbols: Collection[str], refine: bool
) -> None:
    proved = work.shape_of(value)
    if proved is None or value.shape is None:
        return
    if len(proved) != len(value.shape):
        declare_shape(value, [_size_to_declare(None, dim, symbols) for dim in proved])
        return
    value.shape = value.shape.copy()
    for axis, (claimed, dim) in enumerate(_claimed_and_proved(value, proved)):
        is_number = isinstance(claimed, int), isinstance(dim, int)
        if all(is_number) or (refine and any(is_number)):
            value.shape[axis] = _size_to_declare(None, dim, symbols)


def _claimed_and_proved(value: ir.Value, proved: Dims) -> list[tuple[Dim | None, Dim | None]]:
    """Pair each size that the value claims with the one that is proved."""
    claimed = list(dims_of(declared_type(value)))
    if len(claimed) != len(proved):
        claimed = [None] * len(proved)
    return list(zip(claimed, proved, strict=True))


def _size_to_declare(
    claimed: Dim | None, proved: Dim | None, symbols: Collection[str]
) -> int | str | None:
    """The proved size as it should be declared, or None to leave it blank.

    It must be a number, a symbol of the inputs, or a formula over them that was there already.
    """
    if proved is None or isinstance(proved, int):
        return proved
    is_short = proved == claimed or str(proved) in symbols
    return str(proved) if is_short and all(name in symbols for name in symbols_of(proved)) else None
