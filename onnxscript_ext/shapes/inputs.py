"""The types of a model's inputs: as declared, or as the user overrides them."""

from __future__ import annotations

import numbers
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim, symbol, symbols_of
from onnxscript_ext.dims.assumptions import check_assumptions, parse_assumptions
from onnxscript_ext.dims.expr import name_of
from onnxscript_ext.dims.facts import Facts, Relation
from onnxscript_ext.dims.parse import parse_dim
from onnxscript_ext.errors import Error
from onnxscript_ext.graphs.annotations import declare_shape
from onnxscript_ext.operators.versions import PLAIN_INITIALIZERS_SINCE
from onnxscript_ext.shapes.types import (
    OptionalType,
    SequenceType,
    TensorType,
    Type,
    declared_type,
    dims_of,
    map_dims,
    symbols_in,
    type_of_tensor,
)
from onnxscript_ext.spelling import offer

if TYPE_CHECKING:
    from onnxscript_ext.shapes.inferencer import Inferencer

InputShapes: TypeAlias = Mapping[str, Sequence[int | str | None]]


def input_types(
    model: ir.Model, overrides: InputShapes | None, assume: Sequence[str], inferencer: Inferencer
) -> list[Type]:
    """The type of each input, with a symbol such as ``x_0`` for each size that has no name."""
    graph = model.graph
    before = [declared_type(value) for value in graph.inputs]
    replaced = {name for type_ in before for name in symbols_in(type_)}
    if overrides is not None:
        _override(graph, overrides)
    declared = [_premise(value, model.ir_version) for value in graph.inputs]
    names = {name for type_ in declared for name in symbols_in(type_)}
    inferencer.reserve(names | replaced)
    if inferencer.strict:
        declared = _without_tied_formulas(graph, declared, overrides or {})
    of_tensors = {name for t in declared if not _holds_sequence(t) for name in symbols_in(t)}

    types = []
    for value, type_ in zip(graph.inputs, declared, strict=True):
        if isinstance(type_, TensorType) and type_.shape is not None and None in type_.shape:
            shape = list(type_.shape)
            for axis in (axis for axis, dim in enumerate(type_.shape) if dim is None):
                name = re.sub(r"\W|^(?=\d)", "_", f"{value.name}_{axis}")
                while name in names or name in replaced:
                    name += "_"
                names.add(name)
                shape[axis] = symbol(name)
            type_ = TensorType(type_.dtype, tuple(shape))
        elif inferencer.strict and _holds_sequence(type_):
            # ONNX's own examples write `seq(float[N])` for items that differ in length.
            type_ = map_dims(type_, lambda dim: dim if symbols_of(dim) <= of_tensors else None)
        types.append(map_dims(type_, inferencer.facts.simplify))
    inferencer.reserve(names)

    for name in parse_assumptions(assume)[1]:
        if name not in names and name not in replaced:
            known = names | replaced
            raise Error(f"no input has the symbol {name!r}; {offer(name, known, 'symbols')}")
    fixed = [
        Relation(old - new, "==")
        for old_type, new_type in zip(before, declared, strict=True)
        for old, new in zip(dims_of(old_type), dims_of(new_type), strict=False)
        if old is not None and isinstance(new, int) and name_of(old) in replaced - names
    ]
    check_assumptions(assume, Facts().assuming(*fixed))
    return types


def _without_tied_formulas(
    graph: ir.Graph, declared: list[Type], overrides: InputShapes
) -> list[Type]:
    """Blank each declared formula that shares a symbol with another size of the inputs.

    Exporters declare a mask as `past + 1`, and then feed a longer one.
    """
    uses = Counter(name for t in declared for dim in dims_of(t) for name in symbols_of(dim))

    def untie(dim: Dim) -> Dim | None:
        is_tied = name_of(dim) is None and any(uses[name] > 1 for name in symbols_of(dim))
        return None if is_tied else dim

    pairs = zip(graph.inputs, declared, strict=True)
    return [type_ if value.name in overrides else map_dims(type_, untie) for value, type_ in pairs]


def _holds_sequence(type_: Type) -> bool:
    return isinstance(type_.element if isinstance(type_, OptionalType) else type_, SequenceType)


def _premise(value: ir.Value, ir_version: int) -> Type:
    declared = declared_type(value)
    if value.const_value is None:
        return declared
    default = type_of_tensor(value.const_value)
    if ir_version < PLAIN_INITIALIZERS_SINCE:
        return default
    return TensorType(default.dtype, declared.shape if isinstance(declared, TensorType) else None)


def _override(graph: ir.Graph, overrides: InputShapes) -> None:
    if not isinstance(overrides, Mapping):
        raise Error(f"inputs must map names to shapes, as in {{'x': [1, 'T']}}, not {overrides!r}")
    by_name = {value.name or "": value for value in graph.inputs}
    shapes = {}
    for name, sizes in overrides.items():
        if name not in by_name:
            raise Error(f"the model has no input {name!r}; {offer(str(name), by_name, 'inputs')}")
        value = by_name[name]
        shapes[value] = ir.Shape(_sizes(name, sizes))
        if value.shape is not None and len(value.shape) != len(shapes[value]):
            raise Error(
                f"input {name!r} is {declared_type(value)}, of rank {len(value.shape)}, "
                f"but {len(shapes[value])} sizes were given"
            )
    for value, shape in shapes.items():
        declare_shape(value, shape)


def _sizes(name: str, sizes: object) -> list[int | str | None]:
    if isinstance(sizes, str | bytes) or not isinstance(sizes, Iterable):
        raise Error(f"the shape of input {name!r} must be a list such as [1, 'T'], not {sizes!r}")
    checked: list[int | str | None] = []
    for size in sizes:
        if isinstance(size, ir.SymbolicDim):
            size = size.value
        if isinstance(size, numbers.Integral) and not isinstance(size, bool):
            if not -1 <= int(size) < 2**63:
                raise Error(f"{size} is no size, in the shape of input {name!r}")
            size = str(size)
        if size is not None and not isinstance(size, str):
            raise Error(f"{size!r} is neither a size nor a symbol, in the shape of input {name!r}")
        dim = parse_dim(size or "")
        checked.append(dim if dim is None or isinstance(dim, int) else size)
    return checked
