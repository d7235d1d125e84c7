"""A script's function together with the arguments that have been bound to it."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import onnx_ir as ir
from onnxscript import values

from onnxscript_ext import trees
from onnxscript_ext.builder.large_arrays import LargeArrays
from onnxscript_ext.control import rehearsal
from onnxscript_ext.effects.snapshots import Snapshot
from onnxscript_ext.errors import ConversionError
from onnxscript_ext.graphs.source_lines import SourceLine
from onnxscript_ext.language.annotations import (
    Attribute,
    Declared,
    is_type,
    read_annotation,
)
from onnxscript_ext.language.interop.onnxscript import opset_near
from onnxscript_ext.language.scripts.calls import argument, call_script
from onnxscript_ext.language.scripts.export_function import Generic, export_function
from onnxscript_ext.language.scripts.export_model import YIELDING_OPTIONS, ExportOptions
from onnxscript_ext.language.scripts.function import Function, bind
from onnxscript_ext.language.scripts.interface import add_inputs, with_declared_dtypes
from onnxscript_ext.operators.attributes import make_attribute
from onnxscript_ext.operators.versions import DEFAULT_OPSET
from onnxscript_ext.spelling import offer
from onnxscript_ext.tensors.engines.engine import active_engine
from onnxscript_ext.tensors.engines.tracer import Tracer, current_tracer
from onnxscript_ext.tensors.tensor import Tensor


@dataclass(eq=False)
class Definition:
    """What the converter works from. `Script` is its public face."""

    body: Function
    opset: values.Opset
    default_opset: values.Opset | None = None
    keywords: dict[str, Any] = field(default_factory=dict)
    bound: dict[str, Any] = field(default_factory=dict)
    types: dict[str, Any] = field(default_factory=dict)
    """The types that `specialize` gave, as they were written."""
    foreign: object = None
    """The function of onnxscript's that this one replays."""
    _generic: tuple[Generic, Snapshot, list[int]] | None = field(default=None, init=False)
    is_always_expanded: ClassVar[bool] = False
    """Whether a call never becomes a local function."""

    @property
    def name(self) -> str:
        return self.body.__name__

    @property
    def domain(self) -> str:
        return self.opset.domain

    @property
    def place(self) -> SourceLine:
        return self.body.definition

    @property
    def identity(self) -> object:
        return self.foreign or self

    @property
    def is_specialised(self) -> bool:
        return bool(self.bound or self.types)

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        """The parameters that are not bound."""
        whole = self.body.signature
        return whole.replace(
            parameters=[p for p in whole.parameters.values() if p.name not in self.bound]
        )

    @functools.cached_property
    def hints(self) -> dict[str, Any]:
        merged = self.body.hints | self.types
        return {name: hint for name, hint in merged.items() if name not in self.bound}

    @functools.cached_property
    def declared(self) -> dict[str, Any]:
        """What the annotations, or the types given later, say of each parameter and the result."""
        given = {name: trees.map_leaves(read_annotation, hint) for name, hint in self.types.items()}
        return self.body.annotations | given

    @functools.cached_property
    def defaults(self) -> dict[str, Any]:
        formals = self.signature.parameters.values()
        return {
            formal.name: formal.default for formal in formals if formal.default is not formal.empty
        }

    @functools.cached_property
    def attributes(self) -> dict[str, ir.Attr]:
        """The attribute parameters that are not bound, each with its default as its value."""
        found = {}
        for name in self.signature.parameters:
            declared, default = self.declared.get(name), self.defaults.get(name)
            if isinstance(declared, Attribute):
                bare = ir.Attr(name, declared.type, None)
                found[name] = (
                    bare if default is None else make_attribute(name, default, declared.type)
                )
        return found

    @property
    def generic(self) -> Generic:
        """The script as a function that calls no other, converted again if its state changed."""
        if self._generic is not None:
            function, state, checksums = self._generic
            if state.is_unchanged() and state.checksums() == checksums:
                return function
        function = export_function(self, stands_alone=True)
        state = self.state()
        self._generic = function, state, state.checksums()
        return function

    def bound_to(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Definition:
        """This definition with more arguments bound."""
        formals = self.signature.parameters
        takes_any = any(formal.kind is formal.VAR_KEYWORD for formal in formals.values())
        try:
            for name in kwargs:
                if name in self.bound:
                    raise TypeError(f"`{name}` is bound already")
                if name not in formals and not takes_any:
                    raise TypeError(f"it has no `{name}`; {offer(name, formals, 'parameters')}")
            given = self.signature.bind_partial(*args, **kwargs).arguments
        except TypeError as error:
            raise ConversionError(
                f"`{self.name}` cannot be specialised so: {error}\n{self.place}"
            ) from None
        types = {name: value for name, value in given.items() if self._holds_types(name, value)}
        bound = {name: value for name, value in given.items() if name not in types}
        kept = {name: hint for name, hint in self.types.items() if name not in bound}
        return dataclasses.replace(self, bound=self.bound | bound, types=kept | types)

    def _holds_types(self, name: str, value: Any) -> bool:
        kinds = {is_type(leaf) for leaf in trees.present(value)}
        if len(kinds) > 1:
            raise ConversionError(
                f"`{name}` is given both types and values. Give it one or the other."
            )
        return kinds == {True}

    def split_keywords(
        self, keywords: Mapping[str, Any], further_options: Collection[str] = ()
    ) -> tuple[Definition, ExportOptions]:
        """The keywords of an export, as bindings and as options.

        ``further_options`` are those that the caller has taken out, for the message of an error.
        """
        bindings: dict[str, Any] = {}
        options = dict(self.keywords)
        for name, value in keywords.items():
            is_parameter = name in self.signature.parameters
            gives_way = is_parameter and name in YIELDING_OPTIONS
            is_option = name in ExportOptions.names() and not gives_way
            if is_parameter == is_option:
                both = f"both a parameter of `{self.name}` and an option of the export"
                neither = (
                    f"neither an unbound parameter of `{self.name}` nor an option of the export"
                )
                raise ConversionError(
                    f"`{name}` is {both if is_option else neither}\n{self.place}\n"
                    "  Bind parameters with .specialize(...).\n"
                    f"  The options are {', '.join([*further_options, *ExportOptions.names()])}."
                )
            (bindings if is_parameter else options)[name] = value
        return self.bound_to((), bindings) if bindings else self, ExportOptions.of(options)

    def reachable(self) -> list[tuple[str, Any]]:
        return [("", self.default_opset), *self.body._reachable(), *self.bound.items()]

    def snapshot(self, large: LargeArrays | None = None) -> Snapshot:
        """All the Python state that a run of the script can read or change."""
        return Snapshot([self.body, self.bound], large=large)

    def state(self) -> Snapshot:
        """A `snapshot` that belongs to no conversion, and does not read the large arrays."""
        return self.snapshot(LargeArrays(0, hashes_all=False))

    def standard_opset(self, fallback: int | None) -> int:
        """As in onnxscript, ``fallback`` counts only if the script itself shows no opset."""
        return opset_near([value for _, value in self.reachable()]) or fallback or DEFAULT_OPSET

    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The arguments of a call, by name."""
        return bind(self.signature, self.name, args, kwargs)

    def run(self, arguments: dict[str, Any], retyped: Collection[str] = ()) -> Any:
        """Run the function's Python on these arguments, the bound ones and the defaults.

        The annotations of the names in ``retyped`` are not checked.
        """
        tracer = active_engine()
        if isinstance(tracer, Tracer):
            tracer.weight_names.learn(self.bound)
        known = {
            name: argument(self.declared.get(name), value, (name,), is_bound=True)
            for name, value in (self.defaults | self.bound).items()
            if name not in arguments
        }
        call = inspect.BoundArguments(self.body.signature, known | arguments)
        call.apply_defaults()
        result = self.body.without_annotations(retyped).expand(*call.args, **call.kwargs)
        return with_declared_dtypes(result, self.declared.get("return"))

    def call(self, given: dict[str, Any]) -> Any:
        """The result of a call from another script."""
        return call_script(self, given)

    def describe(self, model: ir.Model) -> None:
        """Write on the finished export what the script says of itself."""
        model.graph.doc_string = self.body.__doc__

    def call_eagerly(self, /, *args: Any, **kwargs: Any) -> Any:
        """The result of a call from Python. A number in it has the dtype that a model gives it."""
        given = self.arguments(args, kwargs)
        result = call_script(self, given)
        if rehearsal.has_numbers(result):
            trace = lambda: call_script(self, self._symbolic(given))  # noqa: E731
            return rehearsal.learn(
                result, trace, (self.body, tuple(self.bound.values()), tuple(given.values()))
            )
        return result

    def _symbolic(self, given: dict[str, Any]) -> dict[str, Any]:
        """The arguments as an export sees them: with the annotation's sizes, not this call's."""
        tracer = current_tracer()
        typed = {
            name: self.declared.get(name)
            for name, value in given.items()
            if isinstance(value, Tensor)
        }
        shaped = {
            n: d
            for n, d in typed.items()
            if isinstance(d, Declared) and not d.is_bare and d.element
        }
        return given | add_inputs(tracer, shaped)
