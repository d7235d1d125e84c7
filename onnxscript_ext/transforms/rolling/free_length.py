"""Making the length of rolled steps a symbol, if nothing else has the old length built in."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Sequence

import numpy as np
import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim, evaluate, symbol, symbols_of
from onnxscript_ext.errors import Error, ModelWarning
from onnxscript_ext.graphs.constants import fixed_constant_of
from onnxscript_ext.graphs.loops import view_loop
from onnxscript_ext.graphs.producers import input_of, operands
from onnxscript_ext.graphs.walk import all_graphs, all_nodes, defined_values, is_standard
from onnxscript_ext.shapes.findings import Failure, Requirement, describe_node
from onnxscript_ext.shapes.inferencer import Inferencer
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.shapes.types import (
    TensorType,
    constants,
    declared_symbols,
    declared_type,
    symbols_in,
)
from onnxscript_ext.transforms.rolling.numbers import Formulas
from onnxscript_ext.transforms.rolling.replacement import Rolled
from onnxscript_ext.transforms.rolling.rows import contents

_Axis = tuple[ir.Value, int]
_LONG = 2**20
_NEAR_THE_START = 3
"""A later position may have been computed from the length."""


def free_the_length(model: ir.Model, rolled: Sequence[Rolled], name: str) -> int:
    """Give the name to the inputs' axes that the Scans read, and return the least length.

    Raises:
        Error: Nothing was rolled, or a node is right only for the old length.
    """
    lengths = {found.length for found in rolled}
    if name in declared_symbols(model.graph.inputs):
        raise Error(
            f"the inputs have a size {name!r} already. If it is the length, fix it to the number "
            "of unrolled steps with `inputs`; else give `free_length` another name"
        )
    if not lengths:
        raise Error("cannot free the length: the model has no unrolled steps that read a sequence")
    if len(lengths) > 1 or not isinstance(length := lengths.pop(), int):
        raise Error(
            "cannot free the length: the steps must read sequences of one fixed length. "
            "If it is a symbol, fix it to the number of unrolled steps with `inputs`"
        )
    for graph in all_graphs(model.graph):
        for value in defined_values(graph):
            if value not in model.graph.inputs and not value.is_initializer():
                shape = value.shape
                value.shape = None if shape is None else ir.Shape([None] * len(shape))
    least = 1 + max(found.skipped for found in rolled)
    axes = _time_axes(model, rolled, length)
    proofs = _infer(model, dict.fromkeys(axes, name), [f"{name} >= {least + 1}"])
    formulas = Formulas(name, length, _other_sizes(proofs, model.graph))
    for node, reason in _Check(proofs, name, length, least, formulas).faults(model.graph, rolled):
        raise Error(
            f"cannot free the length: {describe_node(node)} has the old length {length} built in, "
            f"as {reason}. Write that part so that it fits any length, or leave out `free_length`"
        )
    _warn_of_chances(model.graph, formulas, length)
    for value, axis in axes:
        value.shape = ir.Shape([name if k == axis else d for k, d in enumerate(value.shape or ())])
    _infer(model, {}, [f"{name} >= {least}"]).inferencer.annotate(model.graph)
    return least


def _other_sizes(proofs: Proofs, graph: ir.Graph) -> set[int]:
    """The fixed sizes of axes, and the number of elements that each step has of a sequence."""
    sizes: set[int] = set()
    for value in (value for inner in all_graphs(graph) for value in defined_values(inner)):
        shape = proofs.shape_of(value) or ()
        fixed = [size for size in shape if isinstance(size, int)]
        sizes.update(fixed, [math.prod(fixed)] if len(fixed) < len(shape) else [])
    return sizes - {0, 1}


def _warn_of_chances(graph: ir.Graph, formulas: Formulas, length: int) -> None:
    places = {
        f"{suspect.number:.6g} is {suspect.formula}": node
        for node in all_nodes(graph)
        for suspect in formulas.suspects(node)
    }
    if places:
        listed = "; ".join(f"in {describe_node(node)}, {text}" for text, node in places.items())
        warnings.warn(
            f"a number may have been computed from the old length {length}, and keeps its value "
            f"at every length: {listed}. Compare the result with its source at another length",
            ModelWarning,
            stacklevel=1,
        )


def _infer(model: ir.Model, names: dict[_Axis, str], assume: Sequence[str] = ()) -> Proofs:
    """The types, if these axes of the inputs had these names."""
    types = list(map(declared_type, model.graph.inputs))
    for (value, axis), name in names.items():
        index = list(model.graph.inputs).index(value)
        if isinstance(type_ := types[index], TensorType) and (shape := type_.shape):
            types[index] = TensorType(
                type_.dtype, (*shape[:axis], symbol(name), *shape[axis + 1 :])
            )
    inferencer = Inferencer(model.opset_imports, model.functions, assume, strict=True)
    inferencer.reserve(name for type_ in types for name in symbols_in(type_))
    failure = inferencer.infer_graph(model.graph, types).failure
    inferencer.findings.extend([failure] if failure else [])
    return Proofs(inferencer)


def _scanned_sizes(proofs: Proofs, scan: ir.Node) -> list[Dim | None]:
    view = view_loop(scan)
    parts = view.scanned if view else []
    return [shape[p.axis] if (shape := proofs.shape_of(p.outer)) else None for p in parts]


def _time_axes(model: ir.Model, rolled: Sequence[Rolled], length: int) -> list[_Axis]:
    """The inputs' axes of this size that are time. A width may have the same size by chance."""
    axes = [
        (value, axis)
        for value in model.graph.inputs
        for axis, size in enumerate(value.shape or ())
        if size == length and not value.is_initializer()
    ]
    names = {axis: f"rolled_axis_{k}" for k, axis in enumerate(axes)}
    proofs = _infer(model, names)
    sizes = [size for found in rolled for size in _scanned_sizes(proofs, found.scan)]
    time = {name for size in sizes for name in symbols_of(size)}
    for need in proofs.inferencer.findings:
        for a, b in need.pairs if isinstance(need, Requirement) else ():
            if time & (linked := symbols_of(a) | symbols_of(b)):
                time |= linked
    # If a node hides the axis from the Scan, the check of the only candidate names that node.
    return [axis for axis in axes if names[axis] in time] or axes[:1]


class _Check:
    """Finds the nodes that are right only for the old length, from the types with the new one."""

    def __init__(
        self, proofs: Proofs, name: str, length: int, least: int, formulas: Formulas
    ) -> None:
        self._formulas = formulas
        self._proofs, self._name, self._length, self._least = proofs, name, length, least

    def faults(self, graph: ir.Graph, rolled: Sequence[Rolled]) -> Iterator[tuple[ir.Node, str]]:
        """Each such node, in order, with the reason."""
        reasons: dict[ir.Node, str] = {}
        for finding in self._proofs.inferencer.findings:
            if isinstance(finding, Failure):
                reasons.setdefault(finding.node, finding.reason)
            elif isinstance(finding, Requirement):
                for a, b in finding.pairs:
                    if self._name in symbols_of(a) | symbols_of(b):
                        reasons.setdefault(finding.node, f"it needs {a} == {b}")
        for found in rolled:
            if not all(map(self._grows, _scanned_sizes(self._proofs, found.scan))):
                reasons.setdefault(found.scan, "it reads a fixed number of rows")
        for node in all_nodes(graph):
            if reason := reasons.get(node) or self._fault(node):
                yield node, reason

    def _grows(self, size: Dim | None) -> bool:
        if size is None or self._name not in symbols_of(size):
            return False
        others = dict.fromkeys(symbols_of(size), 2)
        short, long = (evaluate(size, others | {self._name: n * _LONG}) for n in (1, 2))
        return bool(short < long)

    def _fault(self, node: ir.Node) -> str:
        if is_standard(node, "Div", "Mul") and any(map(self._is_length, operands(node))):
            return "it scales by that number"
        for suspect in self._formulas.suspects(node):
            if not suspect.may_be_chance:
                return f"its number {suspect.number:.6g} is {suspect.formula}"
        sizes = [d for value in node.outputs for d in self._proofs.shape_of(value) or ()]
        if any(self._name in symbols_of(size) and not self._grows(size) for size in sizes):
            return "it takes a fixed number of rows"
        shape = self._proofs.shape_of(input_of(node, 0)) or ()
        time = [axis for axis, size in enumerate(shape) if self._grows(size)]
        if not time or not is_standard(node):
            return ""
        if node.op_type == "Reshape":
            # Up to the axis that holds time, a multiple of the length is taken to be the length.
            fixed = sizes[: next((k for k, d in enumerate(sizes) if self._grows(d)), len(sizes))]
            new = [d for d in fixed if isinstance(d, int) and d not in shape[: time[0]]]
            if len(fixed) == len(sizes) or any(d % self._length == 0 for d in new):
                return "it gives a fixed shape"
        axes = {axis % len(shape) for axis in self._cut_axes(node, len(shape))}
        if not axes.isdisjoint(time) and not self._stays_at_the_ends(node):
            return "it reads or writes rows at fixed positions"
        return ""

    def _is_length(self, value: ir.Value) -> bool:
        tensor = fixed_constant_of(value)
        array = contents(value) if tensor is not None and tensor.size == 1 else None
        if array is None:
            return False
        return bool(
            np.isclose(float(array.item()), [self._length, 1 / self._length], 1e-3, 0).any()
        )

    def _cut_axes(self, node: ir.Node, rank: int) -> Sequence[int]:
        if node.op_type in ("Gather", "GatherElements", "ScatterElements", "Split"):
            return [node.attributes.get_int("axis", 0)]
        if node.op_type == "Slice":
            return constants(self._proofs.type_of(input_of(node, 3)).data) or range(rank)
        if node.op_type in ("GatherND", "ScatterND"):
            depth = (self._proofs.shape_of(node.inputs[1]) or [None])[-1]
            return range(depth if isinstance(depth, int) else rank)
        return []

    def _stays_at_the_ends(self, node: ir.Node) -> bool:
        """Whether the positions are computed in each run, or are counted from the nearer end."""
        if node.op_type in ("ScatterND", "Split"):
            return False
        for value in operands(node)[1 : 3 if node.op_type == "Slice" else 2]:
            if (positions := contents(value)) is not None:
                near = max(self._least, min(_NEAR_THE_START, self._length // 4))
                is_far = (positions > near) | (positions <= -max(self._length / 2, near + 1))
                if (is_far & (np.abs(positions.astype(float)) < _LONG)).any():
                    return False
        return True
