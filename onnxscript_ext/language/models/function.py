"""An existing model as the function of a script."""

from __future__ import annotations

import functools
import inspect
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from onnxscript_ext import trees
from onnxscript_ext.control.interpreting.splicing import Splicer
from onnxscript_ext.dims.algebra import Dim
from onnxscript_ext.dims.expr import name_of
from onnxscript_ext.errors import Refusal, TypeMismatch
from onnxscript_ext.files.copies import working_copy
from onnxscript_ext.graphs.disguises import holds_maps
from onnxscript_ext.graphs.models import from_proto, to_whole_proto
from onnxscript_ext.graphs.source_lines import SourceLine
from onnxscript_ext.language.annotations import Declared
from onnxscript_ext.language.interop.onnxscript import opset_for_callers
from onnxscript_ext.language.scripts.compiled import session_for
from onnxscript_ext.language.scripts.function import Function
from onnxscript_ext.runtime.sessions import RunError, Session
from onnxscript_ext.shapes.types import (
    OptionalType,
    SequenceType,
    TensorType,
    Type,
    declared_type,
    innermost,
    map_dims,
    without_shape,
)
from onnxscript_ext.tensors.engines.eager import concrete, engine
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.tensor import Concrete, Kind, Tensor


class _Input(inspect.Parameter):
    """A parameter that may have any name, such as ``past.0.key``."""

    def __init__(self, name: str, kind: Any = None, **details: Any) -> None:
        super().__init__("input", kind or self.POSITIONAL_OR_KEYWORD, **details)
        self._name = name


class ModelFunction(Function):
    """A function that copies a model into a conversion, and in eager mode runs it in a session."""

    def __init__(self, model: ir.Model, name: str, place: SourceLine) -> None:
        def stub() -> None: ...

        stub.__name__ = stub.__qualname__ = name
        stub.__doc__ = model.graph.doc_string or None
        super().__init__(stub, as_it_is=True)
        self.model, self._place = model, place
        self.splicer = Splicer(model, name)
        self._takes = {value.name or "": declared_type(value) for value in model.graph.inputs}
        self.signature = inspect.Signature([_Input(name) for name in self._takes])
        self.annotations = {n: Declared(known) for n, known in _untied(self._takes).items()}
        self.hints = {}

    @property
    def definition(self) -> SourceLine:
        return self._place

    @property
    def usage(self) -> str:
        """A sentence that says what the model takes."""
        listed = ", ".join(f"{name}: {known}" for name, known in self._takes.items())
        return f"`{self.__name__}` takes ({listed})."

    def _reachable(self) -> list[tuple[str, Any]]:
        return [("", opset) for opset in opset_for_callers(self.model.opset_imports)]

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (to_whole_proto(working_copy(self.model)), self.__name__, self._place)

    def expand(self, /, *args: Any, **kwargs: Any) -> Any:
        given = self.signature.bind(*args, **kwargs).arguments
        inputs = [self._fitted(name, given[name]) for name in self._takes]
        current = engine()
        if isinstance(current, Tracer):
            wrapped = map(_with_optional_as, self._takes.values(), inputs)
            outputs = self.splicer.splice(current, list(wrapped))
        else:
            outputs = self._run(inputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def check_dtype(self, name: str, value: Any) -> None:
        """Refuse a tensor whose dtype is settled, and is not that of the input."""
        if isinstance(value, Tensor) and value.kind is Kind.TENSOR:
            given, wanted = innermost(value.type).dtype, innermost(self._takes[name]).dtype
            if given and wanted and given != wanted:
                raise self._wrong(name, value)

    def _fitted(self, name: str, value: Any) -> Tensor | None:
        """The argument, checked against the kind, rank and fixed sizes of its input."""
        wanted = self._takes[name]
        if value is None and isinstance(wanted, OptionalType):
            return None
        if not isinstance(value, Tensor):
            raise self._wrong(name, value)
        self.check_dtype(name, value)
        tensor: Tensor = value
        is_number = isinstance(value, Concrete) and isinstance(value.source, int | float)
        if is_number and isinstance(wanted, TensorType) and set(wanted.shape or ()) == {1}:
            tensor = Concrete(np.reshape(concrete(value).value, [1] * (wanted.rank or 0)))
        if not _may_be(_content(tensor.type), _content(wanted)):
            raise self._wrong(name, tensor)
        return tensor

    def _wrong(self, name: str, value: Any) -> TypeMismatch:
        return TypeMismatch(
            f"the input `{name}` of `{self.__name__}` must be {self._takes[name]}, "
            f"but is {trees.outline(value)}",
            self.usage,
        )

    @functools.cached_property
    def _session(self) -> Session:
        return session_for(self.model)

    def _run(self, inputs: list[Tensor | None]) -> list[Tensor]:
        arrays = (None if tensor is None else concrete(tensor).value for tensor in inputs)
        try:
            results = self._session.run(dict(zip(self._takes, arrays, strict=True)))
        except RunError as error:
            given = ", ".join(map(trees.outline, inputs))
            raise Refusal(
                f"`{self.__name__}`({given}) cannot run", str(error).strip(), self.usage
            ) from None
        return list(map(_result, results, self.model.graph.outputs))


def _unpickled(proto: onnx.ModelProto, name: str, place: SourceLine) -> ModelFunction:
    return ModelFunction(from_proto(proto), name, place)


def _untied(types: Mapping[str, Type]) -> dict[str, Type]:
    """The types with each symbol only at its first place, and no formulas.

    Files often give one name to sizes that differ, and onnxruntime lets that pass.
    """
    uses: Counter[str | None] = Counter()

    def untie(dim: Dim) -> Dim | None:
        if isinstance(dim, int):
            return dim
        uses[name := name_of(dim)] += 1
        return dim if name and uses[name] == 1 else None

    def untied(known: Type) -> Type:
        if isinstance(known, TensorType):
            return map_dims(known, untie)
        return map_dims(known, lambda dim: dim if isinstance(dim, int) else None)

    return {name: untied(known) for name, known in types.items()}


def _content(known: Type) -> Type:
    return (known.element or known) if isinstance(known, OptionalType) else known


def _may_be(given: Type, wanted: Type) -> bool:
    if not isinstance(given, TensorType):
        return type(given) is type(wanted)
    if not isinstance(wanted, TensorType):
        return given.dtype is None
    if given.shape is None or wanted.shape is None:
        return True
    pairs = zip(given.shape, wanted.shape, strict=False)
    fixed = ((a, b) for a, b in pairs if isinstance(a, int) and isinstance(b, int))
    return given.rank == wanted.rank and all(a == b for a, b in fixed)


def _with_optional_as(wanted: Type, tensor: Tensor | None) -> Tensor:
    """The tensor in an optional if the model takes one, and else out of any."""
    if tensor is None:
        element = innermost(wanted).dtype or ir.DataType.FLOAT
        content: ir.TypeProtocol = ir.TensorType(element)
        if isinstance(_content(wanted), SequenceType):
            content = ir.SequenceType(content)
        return apply("Optional", type=ir.TypeAndShape(content, None))
    if isinstance(tensor.type, OptionalType) == isinstance(wanted, OptionalType):
        return tensor
    return apply("Optional" if isinstance(wanted, OptionalType) else "OptionalGetElement", tensor)


def _result(value: Any, output: ir.Value) -> Any:
    result: Concrete | None
    if holds_maps(output.type):
        return value  # No tensor can stand for a dict.
    if isinstance(value, list):
        result = Concrete.sequence(value, output.dtype)
    else:
        result = None if value is None else Concrete(value)
    if result is not None and not isinstance(output.type, ir.OptionalType):
        return result
    return Concrete.optional(result, without_shape(_content(declared_type(output))))
