"""Decorated functions: `@inline` and `@graph`, and what `@script` builds on."""

from __future__ import annotations

import builtins
import functools
import inspect
import pickle
import sys
from collections.abc import Callable, Collection, Iterator
from types import CellType, FrameType, FunctionType, MethodType
from typing import Any, overload

from onnxscript_ext.bytecode import assigned_cells, global_names
from onnxscript_ext.control.entry import run_eagerly
from onnxscript_ext.effects.saved_state import Decorated
from onnxscript_ext.effects.snapshots import read_cell
from onnxscript_ext.errors import ConversionError, Refusal
from onnxscript_ext.graphs.source_lines import SourceLine
from onnxscript_ext.language.annotations import check_dtypes, read_annotation
from onnxscript_ext.language.interop.onnxscript import bare_operator, opsets_named
from onnxscript_ext.language.rewrite.callees import Callees
from onnxscript_ext.language.rewrite.compiler import Rewritten, compile_rewritten
from onnxscript_ext.language.rewrite.names import HOOKS
from onnxscript_ext.language.rewrite.source import find_source
from onnxscript_ext.language.scripts.pickling import defined_as, imported, portable
from onnxscript_ext.language.scripts.rebinding import warn_of_rebound
from onnxscript_ext.language.statements.hooks import FOR_SCRIPTS
from onnxscript_ext.tensors.engines.engine import active_engine
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.known import WithoutSource

_EMPTY = object()


class Function(Decorated):
    """A Python function whose control flow may depend on tensors. A call expands it in place.

    It sees the values that its free names had when it was decorated.
    """

    def __init__(
        self, function: Callable[..., Any], default_opset: Any = None, *, as_it_is: bool = False
    ) -> None:
        if not isinstance(function, FunctionType):
            raise ConversionError(
                f"only a function or lambda can be decorated, and this is {function!r:.80}"
            )
        functools.update_wrapper(
            self,
            function,
            assigned=("__module__", "__name__", "__qualname__", "__doc__"),
            updated=(),
        )
        self.function = function
        self._default_opset = default_opset
        scope, code = function.__globals__, function.__code__
        self._is_rewritten = as_it_is or HOOKS in code.co_freevars
        self._source = None if self._is_rewritten else find_source(function)
        self._globals = {name: scope[name] for name in global_names(code) if name in scope}
        self._cells = dict(self._copy_cells())
        self._outer_names = _names_for_annotations(function)

    def _copy_cells(self) -> Iterator[tuple[str, CellType]]:
        """Copy the function's closure cells, so that it keeps their present values.

        A variable that is not bound yet, or that the function assigns, stays shared.
        """
        code = self.function.__code__
        wrapped = getattr(self.function, "__wrapped__", _EMPTY)
        assigned = assigned_cells(code) if code.co_freevars else ()
        for name, cell in zip(code.co_freevars, self.function.__closure__ or (), strict=True):
            value = read_cell(cell, _EMPTY)
            if value is wrapped and isinstance(value, FunctionType):
                value = Function(value, self._default_opset)  # Under another decorator.
            yield name, cell if value is _EMPTY or name in assigned else CellType(value)

    @property
    def definition(self) -> SourceLine:
        code = inspect.unwrap(self.function).__code__
        return SourceLine(code.co_filename, code.co_firstlineno, code.co_name)

    @functools.cached_property
    def rewritten(self) -> Rewritten | None:
        return compile_rewritten(self._source, Callees(self.function)) if self._source else None

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function, **_UNEVALUATED)

    @functools.cached_property
    def hints(self) -> dict[str, Any]:
        """The annotations that can be evaluated."""
        given = {name: formal.annotation for name, formal in self.signature.parameters.items()}
        scope = {**inspect.unwrap(self.function).__globals__, **self._outer_names}
        hints = {}
        for name, hint in (given | {"return": self.signature.return_annotation}).items():
            text = getattr(hint, "__forward_arg__", hint)
            try:
                hints[name] = eval(text, scope) if isinstance(text, str) else hint
            except Exception:  # As for a name that only a type checker imports.
                continue
        return {name: hint for name, hint in hints.items() if hint is not inspect.Signature.empty}

    @functools.cached_property
    def annotations(self) -> dict[str, Any]:
        read = {name: read_annotation(hint) for name, hint in self.hints.items()}
        return {name: annotation for name, annotation in read.items() if annotation is not None}

    def without_annotations(self, names: Collection[str]) -> Function:
        """The function, but not checking these parameters, or its result for "return"."""
        if not names:
            return self
        other = object.__new__(type(self))  # `copy.copy` goes by `__reduce__`, and gives `self`.
        vars(other).update(vars(self))
        other.annotations = {k: known for k, known in self.annotations.items() if k not in names}
        return other

    def _reachable(self) -> list[tuple[str, Any]]:
        """What the function's free names and defaults hold, each with its name if it has one."""
        late = ((name, self.function.__globals__.get(name)) for name in self._missing_globals)
        defaults = (self.function.__defaults__, self.function.__kwdefaults__)
        return [
            *self._globals.items(),
            *late,
            *(("", opset) for opset in opsets_named(self.function)),
            *self._cells.items(),
            *(("", default) for default in defaults),
        ]

    @property
    def _missing_globals(self) -> list[str]:
        return [name for name in global_names(self.function.__code__) if name not in self._globals]

    @property
    def _runnable(self) -> FunctionType:
        """The rewritten function. A global that was missing may have been defined by now."""
        runnable, missing = self._prepared
        defined = self.function.__globals__
        for name in missing & defined.keys():
            runnable.__globals__[name] = defined[name]
            self._globals = {**self._globals, name: defined[name]}
            missing.discard(name)
        return runnable

    @functools.cached_property
    def _prepared(self) -> tuple[FunctionType, set[str]]:
        original = self.function
        code = self.rewritten.code if self.rewritten else original.__code__
        scope = {"__builtins__": builtins, "__name__": original.__module__, **self._globals}
        missing = global_names(code).keys() - scope.keys()
        for name in missing:
            if name[:1].isupper() and not hasattr(builtins, name):
                scope |= bare_operator(name, self._default_opset, self)
        if self.rewritten or self._is_rewritten:
            scope.setdefault(_MODULE, original.__globals__.get(_MODULE, original.__globals__))
        cells = self._cells | {HOOKS: CellType(FOR_SCRIPTS)}
        closure = tuple(cells[name] for name in code.co_freevars)
        runnable = FunctionType(code, scope, original.__name__, original.__defaults__, closure)
        runnable.__kwdefaults__ = original.__kwdefaults__
        return runnable, missing

    def expand(self, *args: Any, **kwargs: Any) -> Any:
        """Run the function's Python with the current engine."""
        warn_of_rebound(self.function, self._globals, self._cells)
        annotations = self.annotations
        if annotations:
            for name, value in bind(self.signature, self.__name__, args, kwargs).items():
                check_dtypes(annotations.get(name), value, (name,))
        tracer = active_engine()
        if self.rewritten or self._is_rewritten or not isinstance(tracer, Tracer):
            result = self._runnable(*args, **kwargs)
        else:
            tracer.state(WithoutSource).append(self.__name__)
            try:
                result = self._runnable(*args, **kwargs)
            finally:
                tracer.state(WithoutSource).pop()
        check_dtypes(annotations.get("return"), result, (f"the result of `{self.__name__}`",))
        return result

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if active_engine() is None:
            return run_eagerly(self.expand, args, kwargs, self.definition)
        return self.expand(*args, **kwargs)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        found = defined_as(self)
        if found is self:
            return str(self.__qualname__)
        if found is self.function:
            return Function, (found, portable(self._default_opset))
        if getattr(getattr(found, "_definition", None), "body", None) is self:
            return imported, (self.__module__, f"{self.__qualname__}._definition.body")
        raise pickle.PicklingError(
            f"`{self.__qualname__}` is pickled by name, but its module has nothing of that name. "
            "Define it at the top level of a module, or pickle the result of .compile()."
        )

    def __deepcopy__(self, memo: Any = None) -> Function:
        return self  # As for any function.

    __copy__ = __deepcopy__

    def __repr__(self) -> str:
        return f"<function {self.__qualname__} of onnxscript_ext>"

    __name__: str
    __qualname__: str


_MODULE = HOOKS + "_module"
_UNEVALUATED: dict[str, Any] = {}
if sys.version_info >= (3, 14):
    import annotationlib

    _UNEVALUATED["annotation_format"] = annotationlib.Format.FORWARDREF


def bind(
    signature: inspect.Signature, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """The arguments that a call gives, by the names of their parameters."""
    try:
        return dict(signature.bind(*args, **kwargs).arguments)
    except TypeError as error:
        raise Refusal(f"`{name}` is called wrongly: {error}") from None


def _names_for_annotations(function: FunctionType) -> dict[str, Any]:
    """What annotations that are still text may name, beyond the function's globals."""
    code = inspect.unwrap(function).__code__
    names = dict(function.__globals__.get(_MODULE, {})) if _has_text(function) else None
    if names is None:
        return {}
    frame: FrameType | None = sys._getframe()
    while frame is not None and not any(item is code for item in frame.f_code.co_consts):
        frame = frame.f_back
    return (
        names | dict(frame.f_locals) if frame and frame.f_locals is not frame.f_globals else names
    )


def _has_text(function: FunctionType) -> bool:
    try:
        return any(isinstance(hint, str) for hint in function.__annotations__.values())
    except NameError:
        return False


@overload
def inline(function: Callable[..., Any], /) -> Function: ...
@overload
def inline() -> Callable[[Callable[..., Any]], Function]: ...
def inline(function: Callable[..., Any] | None = None, /) -> Any:
    """Declare a function that is expanded in place wherever a script calls it.

    Its `if`, `for` and `while` may depend on tensors, and Python values stay Python values.
    """
    if function is None:
        return inline
    return function if isinstance(function, Function) else Function(function)


@overload
def graph(function: Callable[..., Any], /) -> Function: ...
@overload
def graph() -> Callable[[Callable[..., Any]], Function]: ...
def graph(function: Callable[..., Any] | None = None, /) -> Any:
    """Declare a body for Scan, Loop, If or any other graph attribute.

    It can be defined anywhere and passed around, and is converted at each use with the types
    of that use. It can also be called, like an `inline` function.
    """
    return inline() if function is None else inline(function)
