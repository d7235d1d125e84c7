"""The one wrapper that makes a transform of a function a function, or of a script a script."""

from __future__ import annotations

import dataclasses
import inspect
import sys
from types import FunctionType
from typing import Any

import onnx
import onnx_ir as ir

from onnxscript_ext.control.entry import callee
from onnxscript_ext.errors import ConversionError
from onnxscript_ext.graphs.source_lines import SourceLine
from onnxscript_ext.language.models.api import from_onnx
from onnxscript_ext.language.scripts.definition import Definition
from onnxscript_ext.language.scripts.function import Function
from onnxscript_ext.language.scripts.script import Script
from onnxscript_ext.language.transformed.eager import EagerRuns
from onnxscript_ext.tensors.engines.eager import engine
from onnxscript_ext.tensors.engines.tracer import Tracer


class Transform:
    """What to do to a function. A subclass holds the options, and can be pickled."""

    name: str
    """The public function, such as ``grad``."""

    def apply(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The result of one call. A graph is always being traced, even for eager mode."""
        raise NotImplementedError

    def declared(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """The types of the new function's parameters, from all those of the old one, in order.

        Each is a `Declared`, a nesting of those, an `Attribute`, or None if it has no annotation.
        """
        return parameters


def transformed(function: Any, transform: Transform) -> Any:
    """The transformed function. It is a script if ``function`` is a script or a model.

    The public function calls this directly, so that the user's line is two frames up.
    """
    place = SourceLine.of(sys._getframe(2))
    if isinstance(function, onnx.ModelProto | ir.Model):
        function = from_onnx(function)
    if not (callable(function) or isinstance(function, onnx.GraphProto | ir.Graph)):
        raise ConversionError(
            f"`{transform.name}` takes a function, a script or a model, but is given "
            f"{function!r:.60}\n{place}"
        )
    body = TransformedFunction(function, transform, place)
    if not isinstance(function, Script):
        return body
    old = function._definition
    # The other keywords describe the old function's inputs and outputs.
    keywords = {name: value for name, value in old.keywords.items() if not name.endswith("types")}
    return Script(_TransformedDefinition(body, old.opset, old.default_opset, keywords))


class TransformedFunction(Function):
    """A function that applies a transform to another at each call."""

    def __init__(self, original: Any, transform: Transform, place: SourceLine) -> None:
        def stub(*args: Any, **kwargs: Any) -> None: ...

        name = str(getattr(original, "__name__", type(original).__name__)).strip("<>")
        stub.__name__ = stub.__qualname__ = f"{transform.name}_{name}"
        super().__init__(stub, as_it_is=True)
        self.original, self.transform, self._place = original, transform, place
        self._eager = EagerRuns()
        self.hints, self.annotations = {}, {}
        if isinstance(original, FunctionType):
            original = Function(original)
        if isinstance(original, Script):
            self._take_parameters(original.__signature__, original._definition.declared)
        elif isinstance(original, Function):
            self._take_parameters(original.signature, original.annotations)

    def _take_parameters(self, signature: inspect.Signature, declared: dict[str, Any]) -> None:
        bare = [formal.replace(annotation=formal.empty) for formal in signature.parameters.values()]
        self.signature = inspect.Signature(bare)
        types = self.transform.declared({name: declared.get(name) for name in signature.parameters})
        self.annotations = {name: known for name, known in types.items() if known is not None}

    @property
    def definition(self) -> SourceLine:
        return self._place

    def _reachable(self) -> list[tuple[str, Any]]:
        return [("", self.original)]

    def __reduce__(self) -> tuple[Any, ...]:
        return TransformedFunction, (self.original, self.transform, self._place)

    def expand(self, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(engine(), Tracer):
            return self._apply(args, kwargs)
        return self._eager.run(self._apply, (args, kwargs), self.original)

    def _apply(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.transform.apply(callee(self.original), args, kwargs)


@dataclasses.dataclass(eq=False)
class _TransformedDefinition(Definition):
    """A transformed script with the arguments that have been bound to it."""

    is_always_expanded = True
