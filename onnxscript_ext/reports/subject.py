"""The model that a report is about, with the types of its values."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping
from typing import Protocol, TypeAlias

import onnx
import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim, substitute, symbol, symbols_of
from onnxscript_ext.dims.assumptions import assumption_list
from onnxscript_ext.errors import Error
from onnxscript_ext.files.copies import working_copy
from onnxscript_ext.graphs.names import NameSupply
from onnxscript_ext.graphs.walk import all_nodes, is_standard
from onnxscript_ext.operators.schemas import opset_version
from onnxscript_ext.shapes.inferencer import Inferencer, attempt_model
from onnxscript_ext.shapes.inputs import InputShapes, input_types
from onnxscript_ext.shapes.shape_tensors import reads_as_shape, shape_tensors
from onnxscript_ext.shapes.types import Type, dims_of, map_dims, symbols_in

UNBATCHED_SCAN_SINCE = 9

_REPEATING = ("Scan", "Loop", "SequenceMap")
_SIZE_TYPES = (ir.DataType.INT64, ir.DataType.INT32, ir.DataType.BOOL)


class ReportableScript(Protocol):
    """What the reports need of a script."""

    def to_ir(self) -> ir.Model: ...


ModelOrScript: TypeAlias = onnx.ModelProto | ir.Model | ReportableScript


def model_of(subject: ModelOrScript) -> ir.Model:
    """A checked model that the caller may change."""
    if isinstance(subject, onnx.ModelProto | ir.Model):
        return working_copy(subject)
    if callable(to_ir := getattr(subject, "to_ir", None)):
        return working_copy(to_ir())
    raise Error(
        "expected a script, an onnx.ModelProto or an onnx_ir.Model, "
        f"got {type(subject).__name__}; `load` reads a model from a file"
    )


def input_symbols(model: ir.Model, inputs: InputShapes | None) -> set[str]:
    """The symbols of the model's inputs, before and after ``inputs`` overrides them."""
    declared = {value: value.shape for value in model.graph.inputs}
    names = {
        name
        for overrides in (None, inputs)
        for type_ in input_types(model, overrides, (), Inferencer(model.opset_imports))
        for name in symbols_in(type_)
    }
    for value, shape in declared.items():  # `input_types` writes the overrides into the model.
        value.shape = shape
    return names


def equations(sizes: Mapping[str, int]) -> list[str]:
    """The assumptions that say that these symbols have these values."""
    return [f"{symbol(name)} == {size}" for name, size in sizes.items()]


class Shapes:
    """Inferred types, in which each unknown trip count is one plain symbol.

    ``sizes`` may also give values to symbols that no input has, such as those trip counts. If
    ``lenient``, a node that cannot run is no error, and what follows it has no shape.
    """

    def __init__(
        self,
        model: ir.Model,
        inputs: InputShapes | None = None,
        assume: Iterable[str] = (),
        sizes: Mapping[str, int] | None = None,
        *,
        lenient: bool = False,
    ) -> None:
        sizes = _checked(sizes)
        self.input_symbols = input_symbols(model, inputs) if sizes else set()
        stated = equations({n: size for n, size in sizes.items() if n in self.input_symbols})
        assume = [*assumption_list(assume), *stated]
        self.inferencer, self.failure = attempt_model(model, inputs=inputs, assume=assume)
        if self.failure is not None and not lenient:
            raise self.failure.error()
        self.shape_tensors = set(shape_tensors(model)) - self._real_data(model.graph)
        self._values: dict[str, Dim] = {n: sizes[n] for n in sizes if n not in self.input_symbols}
        self.trip_symbols: dict[str, ir.Node] = {}
        """The loop that each symbol for an unknown trip count belongs to."""
        self.replaced_symbols: set[str] = set()
        """The inferencer's own symbols for those counts."""
        self._trips: dict[ir.Node, Dim] = {}
        self._version = opset_version(model.opset_imports) or UNBATCHED_SCAN_SINCE
        names = NameSupply()
        for value in model.graph.inputs:
            for name in sorted(symbols_in(self.inferencer.type_of(value))):
                names.take(name)
        for node in all_nodes(model.graph):
            if is_standard(node, *_REPEATING):
                self._trips[node] = self._count_trips(node, names, sizes)

    def type_of(self, value: ir.Value) -> Type:
        """What is known of the value."""
        known = self.inferencer.type_of(value)
        return map_dims(known, self._given) if self._values else known

    def readable_type(self, value: ir.Value) -> Type:
        """The value's type, in the shortest formulas that the assumptions allow."""
        return map_dims(self.type_of(value), self.inferencer.facts.shorten)

    def trips(self, node: ir.Node) -> Dim | None:
        """How often a Scan, Loop or SequenceMap runs its body. None for any other node."""
        return self._trips.get(node)

    def is_shape(self, node: ir.Node) -> bool:
        """Whether the node only serves to compute a shape."""
        outputs = [value for value in node.outputs if value.name]
        return bool(outputs) and self.shape_tensors.issuperset(outputs)

    def _real_data(self, graph: ir.Graph) -> set[ir.Value]:
        """The values in work on matrices, which is real work even if it ends in a size."""
        type_of = self.inferencer.type_of
        data: set[ir.Value] = set()
        for node in all_nodes(graph):
            operands = [
                value
                for index, value in enumerate(node.inputs)
                if value is not None and not reads_as_shape(node, index)
                if self.inferencer.tensor_of(value).dtype not in _SIZE_TYPES
            ]
            is_work = any(value in data or len(dims_of(type_of(value))) > 1 for value in operands)
            if is_work and not is_standard(node, "Shape", "Size", "CastLike"):
                data.update(operands, node.outputs)
        return data

    def _given(self, dim: Dim) -> Dim | None:
        try:
            return substitute(dim, self._values)
        except ZeroDivisionError:
            return None

    def _count_trips(self, node: ir.Node, names: NameSupply, sizes: Mapping[str, int]) -> Dim:
        loop = self.inferencer.loops.get(node)
        trips = None if loop is None else loop.trips
        if trips is not None and node.op_type == "Scan" and self._version < UNBATCHED_SCAN_SINCE:
            batch = next(iter(dims_of(self.inferencer.type_of(node.outputs[0]))), None)
            trips = None if batch is None else batch * trips  # The body runs for each sample.
        if trips is not None and (given := self._given(trips)) is not None:
            return given
        name = names.take("trips")
        self.trip_symbols[name] = node
        trips = sizes.get(name, symbol(name))
        # The inferencer writes the trips of a loop that surely starts as 1 plus a symbol.
        if loop is not None and len(own := symbols_of(loop.steps)) == 1:
            (inferred,) = own
            self.replaced_symbols.add(inferred)
            self._values[inferred] = trips - (loop.steps - symbol(inferred))
        return trips


def _checked(sizes: Mapping[str, int] | None) -> dict[str, int]:
    if not isinstance(sizes, Mapping | None):
        raise Error(f"sizes must map symbols to numbers, as in {{'T': 100}}, not {sizes!r}")
    for name, size in (sizes or {}).items():
        if not isinstance(name, str) or not isinstance(size, numbers.Integral) or size < 0:
            raise Error(f"the size of {name!r} must be a whole number, 0 or more, not {size!r}")
    return {name: int(size) for name, size in (sizes or {}).items()}
