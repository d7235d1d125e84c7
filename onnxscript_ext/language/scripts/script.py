"""`@script`: a function that can be run, specialised and exported."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import itertools
import os
import textwrap
import weakref
from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any, overload

import onnx
import onnx_ir as ir
from onnxscript import OpBuilder, values

from onnxscript_ext import trees
from onnxscript_ext.control.entry import run_eagerly
from onnxscript_ext.effects.saved_state import Decorated
from onnxscript_ext.errors import ConversionError
from onnxscript_ext.files import saving
from onnxscript_ext.graphs.models import to_whole_proto
from onnxscript_ext.language.interop.onnxscript import (
    as_opset,
    onnxscript_asks,
    signature_of,
    with_their_methods,
)
from onnxscript_ext.language.scripts.beside_model import BesideModel
from onnxscript_ext.language.scripts.compiled import Compiled
from onnxscript_ext.language.scripts.definition import Definition
from onnxscript_ext.language.scripts.export_function import (
    export_function,
    name_by_contents,
    record_in_other_graph,
)
from onnxscript_ext.language.scripts.export_model import Exported, ExportOptions, export_model
from onnxscript_ext.language.scripts.function import Function
from onnxscript_ext.language.scripts.keywords import (
    compile_keywords,
    export_keywords,
    takes,
    takes_after_path,
)
from onnxscript_ext.language.scripts.pickling import defined_as, portable
from onnxscript_ext.runtime.settings import Settings
from onnxscript_ext.tensors.engines.engine import active_engine

_NAMED: weakref.WeakValueDictionary[str, Script] = weakref.WeakValueDictionary()
"""The first living script to have taken each name by contents."""


class Script(values.OnnxFunction[Any, Any], Decorated):
    """What `script` makes. onnxscript and torch.onnx take it for one of their own functions."""

    def __init__(self, definition: Definition) -> None:
        # onnxscript's own constructor wants the function converted; here that waits for a use.
        self._definition = definition
        self._compiled: Compiled | None = None
        self._renamed: tuple[ir.Function, ir.Function] | None = None
        self.traceable = False
        python = definition.body
        for name in ("__module__", "__name__", "__qualname__", "__doc__"):
            setattr(self, name, getattr(python, name))

    # What users call

    def specialize(self, /, *args: Any, **kwargs: Any) -> Script:
        """A new script with these arguments bound, by position or name, as a call would.

        A function or other Python value is known at conversion. A NumPy array becomes an
        initializer. A type such as ``FLOAT["T", 8]``, or a nesting of types, becomes inputs.
        """
        return Script(self._definition.bound_to(args, kwargs))

    @takes(export_keywords)
    def to_model_proto(self, /, **keywords: Any) -> onnx.ModelProto:
        """The model, typed and shaped throughout.

        A keyword binds the parameter of that name, or is one of: ``inline``, ``optimize``,
        ``io_types``, ``input_types``, ``output_types``, ``value_infos``, ``opset_version``,
        ``runtime``, and the fields of a ModelProto.
        """
        return to_whole_proto(self._export(keywords).model)

    @takes(export_keywords)
    def to_ir(self, /, **keywords: Any) -> ir.Model:
        """`to_model_proto` as an ``onnx_ir.Model``, which may be larger than 2 GB."""
        return self._export(keywords, is_kept=True).model

    @takes_after_path(export_keywords)
    def save(self, path: str | os.PathLike[str], /, **keywords: Any) -> None:
        """Write the model. Near 2 GB, its weights go to a file beside it."""
        saving.save(self._export(keywords).model, path)

    @takes(compile_keywords)
    def compile(self, /, **keywords: Any) -> Compiled:
        """A callable that runs the whole exported model in one onnxruntime session.

        It takes the keywords of `to_model_proto`, and three more. Each of those gives way to a
        parameter of the script that has its name.

        Args:
            threads: How many threads a run may use. By default onnxruntime chooses.
            providers: onnxruntime's execution providers, best first. By default the CPU's.
            session_options: An ``onnxruntime.SessionOptions``, which is used as it is.
        """
        signature = self._definition.signature
        names = [f.name for f in dataclasses.fields(Settings) if f.name not in signature.parameters]
        settings = Settings(**{name: keywords.pop(name) for name in names if name in keywords})
        # Each time: a weight may have changed since.
        exported = export_model(*self._definition.split_keywords(keywords, names))
        self._compiled = Compiled.of(exported, signature, settings, self._compiled)
        return self._compiled

    def to_function_proto(self) -> onnx.FunctionProto:
        """The script as a function, for inputs of any type that it accepts."""
        if self._definition.is_specialised:
            return ir.serde.serialize_function(self.function_ir)
        return ir.serde.serialize_function(export_function(self._definition, stands_alone=False)[0])

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        definition = self._definition
        if active_engine() is not None:
            return definition.call(definition.arguments(args, kwargs))
        if any(isinstance(leaf, ir.Value) for leaf in trees.flat((args, kwargs))):
            return record_in_other_graph(definition, definition.arguments(args, kwargs))
        return run_eagerly(definition.call_eagerly, args, kwargs, definition.place)

    def __get__(self, instance: Any, owner: type | None = None) -> Script:
        """Bind the script to its object if it is a method.

        In onnxscript a script in a class has no `self`, and such a one is not bound.
        """
        is_method = next(iter(self._definition.signature.parameters), None) in ("self", "cls")
        return self.specialize(instance) if instance is not None and is_method else self

    def __reduce__(self) -> str | tuple[Any, ...]:
        """The function goes by name, and what is bound to it by value."""
        if defined_as(self) is self:
            return str(self.__qualname__)
        held = self._definition
        options = portable((held.opset, held.default_opset, held.keywords))
        fields = held.body, *options, held.bound, portable(held.types)
        return object.__new__, (Script,), (type(held), fields)

    def __setstate__(self, state: tuple[type[Definition], tuple[Any, ...]]) -> None:
        kind, fields = state
        Script.__init__(self, kind(*fields))

    def __copy__(self) -> Script:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))  # With what the user set, such as a cell's `initial_state`.
        return twin

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> Any:
        """In a notebook, the drawing of the model, if there is one yet."""
        from onnxscript_ext.reports import draw

        try:
            return draw(self)._repr_mimebundle_(include, exclude)
        except ConversionError:
            return None

    def _reachable(self) -> list[tuple[str, Any]]:
        """What the script's free names and bound arguments hold."""
        return self._definition.reachable()

    def _export(self, keywords: dict[str, Any], *, is_kept: bool = False) -> Exported:
        definition, options = self._definition.split_keywords(keywords)
        return export_model(definition, options, is_kept=is_kept)

    def _beside_model(self, keywords: dict[str, Any]) -> BesideModel:
        """What `verify` compares."""
        return BesideModel(*self._definition.split_keywords(keywords))

    # What onnxscript and torch.onnx read

    @property
    def function_ir(self) -> Any:  # type: ignore[override]
        """The script as an ``onnx_ir.Function``, with the methods that onnxscript adds."""
        function = self._definition.generic[0]
        if not (self._definition.is_specialised or self._is_from_factory):
            return function
        if self._renamed is None or self._renamed[0] is not function:
            copy = with_their_methods(function.clone(), self.__signature__.parameters)
            copy.meta["opset_version"] = self.opset.version
            # Graphs that call the script hold its name, so that outlasts a change of weights.
            copy.name = self._renamed[1].name if self._renamed else self._take_name(copy)
            self._renamed = function, copy
        return self._renamed[1]

    def _take_name(self, function: ir.Function) -> str:
        """Name the function after its contents.

        Equal weights may come to differ, so two scripts share a name only if they share the arrays.
        """
        base = name_by_contents(function)
        names = (f"{base}_{count}" if count else base for count in itertools.count())
        own = self._array_ids()
        return next(name for name in names if _NAMED.setdefault(name, self)._array_ids() == own)

    def _array_ids(self) -> set[int]:
        return {id(array) for _, array in self._definition.state().arrays}

    @property
    def name(self) -> str:
        """The function's name. Each specialisation that can be converted has its own."""
        if self._definition.is_specialised or (self._is_from_factory and onnxscript_asks()):
            with contextlib.suppress(ConversionError):
                return str(self.function_ir.name)
        return self._definition.name

    @property
    def _is_from_factory(self) -> bool:
        """Whether the function is a closure, as one that a factory made is.

        Then other scripts may have the same name, and onnxscript would keep only one.
        """
        return bool(self.function.__closure__)

    @property
    def opset(self) -> values.Opset:
        return self._definition.opset

    @property
    def domain(self) -> str:
        return self.opset.domain

    @property
    def op_schema(self) -> None:
        return None

    @functools.cached_property
    def op_signature(self) -> ir.schemas.OpSignature | None:
        return signature_of(self.opset, self.name, self.__signature__, self.__annotations__)

    @property
    def function(self) -> FunctionType:  # type: ignore[override]
        """The Python function that was decorated."""
        return self._definition.body.function

    @property
    def source(self) -> str:  # type: ignore[override]
        rewritten = self._definition.body.rewritten
        return textwrap.dedent(rewritten.text) if rewritten else ""

    @property
    def kwargs(self) -> dict[str, Any]:  # type: ignore[override]
        return self._definition.keywords

    @property
    def __signature__(self) -> inspect.Signature:
        return self._definition.signature

    if not TYPE_CHECKING:  # A checker would take any name for an attribute.

        def __getattr__(self, name):
            if name == "__annotations__":
                return self._definition.hints
            raise AttributeError(f"a script has no attribute `{name}`")


@overload
def script(function: Callable[..., Any], /) -> Script: ...
@overload
def script(
    opset: values.Opset | None = None,
    default_opset: values.Opset | OpBuilder | None = None,
    **model_fields: Any,
) -> Callable[[Callable[..., Any]], Script]: ...
def script(opset: Any = None, default_opset: Any = None, **model_fields: Any) -> Any:
    """Declare a function that can be run eagerly and exported to ONNX.

    Args:
        opset: The domain and version of the function, when another script calls it.
        default_opset: The opset of Python's operators, and of the model. Without it, that is
            the opset that the function uses.
        **model_fields: Defaults for the options of ``to_model_proto``.
    """
    if callable(opset) and not isinstance(opset, values.Opset):
        return script(None, default_opset, **model_fields)(opset)
    default_opset = as_opset(default_opset)
    for given in (opset, default_opset):
        if given is not None and not isinstance(given, values.Opset):
            raise ConversionError(f"`script` takes opsets, such as opset21, but is given {given!r}")
    for name in model_fields:
        if name not in ExportOptions.names():
            raise ConversionError(
                f"`{name}` is not a field of a model, nor an option of its export"
            )

    def decorate(function: Callable[..., Any]) -> Script:
        body = function if isinstance(function, Function) else Function(function, default_opset)
        return Script(
            Definition(body, opset or values.Opset("this", 1), default_opset, model_fields)
        )

    return decorate
