"""Finding the types of a root graph's inputs, which are all that the passes take on trust.

No runtime checks that two axes of one name have one size, and exporters do give one name to sizes
that differ. So each such axis gets a symbol of its own, unless the user or an operator ties them.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim, symbol, symbols_of
from onnxscript_ext.dims.assumptions import equated_symbols, for_each_named_size, parse_assumptions
from onnxscript_ext.dims.expr import name_of
from onnxscript_ext.graphs.producers import input_of
from onnxscript_ext.graphs.walk import is_standard
from onnxscript_ext.shapes.findings import Requirement
from onnxscript_ext.shapes.inferencer import Inferencer
from onnxscript_ext.shapes.inputs import InputShapes, input_types
from onnxscript_ext.shapes.types import (
    UNKNOWN,
    TensorType,
    Type,
    declared_symbols,
    declared_type,
    dims_of,
    join,
    map_dims,
    symbols_in,
    without_contents,
)
from onnxscript_ext.simplifier.workspace import Workspace

# onnxruntime refuses unequal sizes in these, even in empty tensors, which Concat lets pass.
_CHECKING_SIZES = ("Gemm", "MatMul", "Scan")


class Axis(NamedTuple):
    """An axis of one of the model's inputs."""

    value: ir.Value
    position: int


class Premises(NamedTuple):
    """What holds of the inputs in every run that matters."""

    types: list[Type]
    assume: list[str]
    """The user's assumptions, in the symbols of ``types``."""
    shared: dict[str, dict[Axis, Dim]]
    """For each name that may stand for several sizes, the symbol of each axis that bears it."""
    ties: list[str]
    """Assumptions that say what ``inputs`` said of names, once it is written into the model."""
    checked: set[str]
    """The names that stand for one size only because some node needs them to."""


def read_premises(model: ir.Model, inputs: InputShapes | None, assume: Sequence[str]) -> Premises:
    """Write ``inputs`` into the model, and type its inputs. No default value is counted on."""
    values = list(model.graph.inputs)
    before = list(map(declared_type, values))
    symbols = Inferencer(model.opset_imports, strict=True)
    types = list(map(without_contents, input_types(model, inputs, assume, symbols)))
    given = {value for value in values if value.name in (inputs or ())}
    brought = {
        name
        for value, old, new in zip(values, before, types, strict=True)
        for position, dim in enumerate(dims_of(new))
        if value in given and (name_of(dim) is None or dims_of(old)[position:][:1] != (dim,))
        for name in symbols_of(dim)
    }
    tied = brought | equated_symbols(assume)
    believed = tied | declared_symbols(given)

    shared: dict[str, dict[Axis, Dim]] = defaultdict(dict)
    for index, (value, type_) in enumerate(zip(values, types, strict=True)):
        if isinstance(type_, TensorType):
            for position, name in enumerate(map(name_of, type_.shape or ())):
                if name is not None and name not in tied:
                    size = symbol(name) if value in given else symbols.fresh(name)
                    shared[name][Axis(value, position)] = size
        else:  # The items of a sequence need not have the size of anything else.
            types[index] = map_dims(type_, lambda d: d if symbols_of(d) <= believed else None)
    shared = _in_doubt(shared)
    claimed = set(shared)
    if shared and (nodes := _up_to_last_check(model.graph)):
        shared = _in_doubt(_without_proved(model, nodes, _untied(values, types, shared), shared))

    bearers = {name: list(dict.fromkeys(axes.values())) for name, axes in shared.items()}
    assume = for_each_named_size(assume, bearers)
    facts = parse_assumptions(assume)[0]
    types = [map_dims(type_, facts.simplify) for type_ in _untied(values, types, shared)]
    return Premises(types, assume, shared, list(map(tie, sorted(brought))), claimed - shared.keys())


def declared_ties(model: ir.Model) -> list[str]:
    """Assumptions that make each name in the shapes of the inputs stand for one size."""
    names = declared_symbols(model.graph.inputs)
    return list(map(tie, sorted(names)))


def tie(name: str) -> str:
    """The assumption that all axes of this name have one size."""
    return f"{symbol(name)} == {symbol(name)}"


def _in_doubt(shared: Mapping[str, dict[Axis, Dim]]) -> dict[str, dict[Axis, Dim]]:
    return {name: axes for name, axes in shared.items() if len(set(axes.values())) > 1}


def _untied(
    values: Sequence[ir.Value], types: Sequence[Type], shared: Mapping[str, Mapping[Axis, Dim]]
) -> list[Type]:
    sizes = {axis: size for axes in shared.values() for axis, size in axes.items()}
    return [
        TensorType(t.dtype, tuple(sizes.get(Axis(value, k), d) for k, d in enumerate(t.shape)))
        if isinstance(t, TensorType) and t.shape
        else t
        for value, t in zip(values, types, strict=True)
    ]


def _up_to_last_check(graph: ir.Graph) -> list[ir.Node]:
    """The graph's nodes, as far as the last that checks sizes. Those in bodies may not run."""
    nodes = list(graph)
    while nodes and not is_standard(nodes[-1], *_CHECKING_SIZES):
        nodes.pop()
    return nodes


def _without_proved(
    model: ir.Model,
    nodes: Sequence[ir.Node],
    types: Sequence[Type],
    shared: Mapping[str, dict[Axis, Dim]],
) -> dict[str, dict[Axis, Dim]]:
    """Give one symbol to the axes of a name that a node, which always runs, needs to be equal."""
    inferencer = Inferencer(model.opset_imports, model.functions, strict=True)
    inferencer.reserve(name for type_ in types for name in symbols_in(type_))
    inferencer.types.update(zip(model.graph.inputs, types, strict=True))
    inferencer.infer_nodes(nodes)
    result = dict(shared)
    names = {size: name for name, axes in shared.items() for size in axes.values()}
    merged = {size: size for size in names}
    for need in inferencer.findings:
        if isinstance(need, Requirement) and not need.path and len(need.pairs) == 1:
            ((a, b),) = need.pairs
            if is_standard(need.node, *_CHECKING_SIZES) and a in names and names[a] == names.get(b):
                kept, lost = merged[a], merged[b]
                merged = {size: kept if now == lost else now for size, now in merged.items()}
    for name, axes in shared.items():
        result[name] = {axis: merged[size] for axis, size in axes.items()}
    return result


def argument_types(function: ir.Graph, calls: Sequence[tuple[ir.Node, Workspace]]) -> list[Type]:
    """The type of each of a function's inputs, as far as it holds in every call."""
    types = []
    for index in range(len(function.inputs)):
        given = [
            UNKNOWN if (value := input_of(call, index)) is None else work.inferencer.type_of(value)
            for call, work in calls
        ]
        types.append(functools.reduce(join, given or [UNKNOWN]))
    return types
