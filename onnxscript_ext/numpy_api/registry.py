"""The table of NumPy's functions that take tensors, and the ways in which a call reaches it."""

from __future__ import annotations

import difflib
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from types import BuiltinMethodType, FunctionType
from typing import Any, TypeVar

import numpy as np

from onnxscript_ext.effects.collected import TrackedList
from onnxscript_ext.errors import Refusal
from onnxscript_ext.numpy_api.overloads import OVERLOADS
from onnxscript_ext.numpy_api.promotion import with_result_kind
from onnxscript_ext.operators.schemas import operator_names
from onnxscript_ext.tensors.engines.engine import active_engine
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.operands import check_real, is_complex
from onnxscript_ext.tensors.run_time_shape import RunTimeShape
from onnxscript_ext.tensors.tensor import Concrete, Kind, Tensor, install_methods

F = TypeVar("F", bound=Callable[..., Any])

FUNCTIONS: dict[Any, Callable[..., Any]] = {}
"""For each of NumPy's functions, ufuncs and ufunc methods, what computes it on tensors."""

METHODS: dict[str, Callable[..., Any]] = {}
"""The methods of NumPy's arrays that tensors have, by name."""

SPECIAL: dict[str, Callable[..., Any]] = {}
"""The same for the functions of ``scipy.special``, by name."""

ON_COMPLEX: dict[Any, Callable[..., Any]] = {}
"""What computes a function in place of that, if an argument is complex."""

COMPLEX_ADVICE = "Go on with .real, .imag, np.abs or np.angle of it."

_IDLE_ARGUMENTS = {"out": None, "order": "C", "subok": False, "like": None, "device": None}
"""Arguments that ask for nothing when they have these values, and so need no support."""

_INSTEAD = {"out": "Assign the result.", "where": "Choose among the results with np.where."}


def implements(*functions: Any, method: str | None = None) -> Callable[[F], F]:
    """Register what computes these functions of NumPy's, and the array method of this name.

    Its parameters have NumPy's names and order. Any other argument is refused by name, so those
    that follow one that is left out must be keyword-only. It gets the arguments as the user
    wrote them, and its results get their kind from `promotion.with_result_kind`.
    """

    def register(implementation: F) -> F:
        for function in functions:
            if function in FUNCTIONS:
                raise ValueError(f"{name_of(function)} is implemented already")
            FUNCTIONS[function] = checked(name_of(function), implementation, function)
            OVERLOADS[function] = if_any_tensor(function, FUNCTIONS[function])
        if method is not None:
            METHODS[method] = checked(f"the method `{method}`", implementation, *functions[:1])
            install_methods({method: METHODS[method]})
        return implementation

    return register


def implements_special(name: str) -> Callable[[F], F]:
    """Register what computes a function of ``scipy.special``, as `implements` does."""

    def register(implementation: F) -> F:
        SPECIAL[name] = checked(f"scipy.special.{name}", implementation)
        return implementation

    return register


def with_parameters_of(model: Callable[..., Any]) -> Callable[[F], F]:
    """Declare that an implementation takes the arguments that another does."""
    return functools.wraps(model, assigned=(), updated=())  # type: ignore[return-value]


def _implementation(function: Any) -> Callable[..., Any] | None:
    name = function.__name__
    if name in SPECIAL and getattr(sys.modules.get("scipy.special"), name, None) is function:
        return SPECIAL[name]
    return FUNCTIONS.get(function)


def overload_of(function: Any) -> Callable[..., Any] | None:
    """What rewritten code calls for a function that `OVERLOADS` cannot hold by its identity.

    Those are SciPy's functions, and the methods of ufuncs, which are made anew at each use.
    """
    is_ufunc_method = type(function) is BuiltinMethodType and type(function.__self__) is np.ufunc
    if not is_ufunc_method and type(function) not in (FunctionType, np.ufunc):
        return None
    ours = _implementation(function)
    return ours and if_any_tensor(function, ours)


def name_of(function: Any) -> str:
    """The name by which users call a function, such as ``np.linalg.inv`` or ``np.add.at``."""
    if isinstance(owner := getattr(function, "__self__", None), np.ufunc):
        return f"{name_of(owner)}.{function.__name__}"
    if isinstance(function, np.ufunc):
        is_numpys = getattr(np, function.__name__, None) is function
        return f"np.{function.__name__}" if is_numpys else function.__name__
    return f"{function.__module__.replace('numpy', 'np', 1)}.{function.__name__}"


def checked(
    name: str, implementation: Callable[..., Any], numpys: Any = None
) -> Callable[..., Any]:
    """The implementation, refusing by name the arguments that it lacks."""
    signature = inspect.signature(implementation)
    parameters = signature.parameters
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())

    places = sum(p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters.values())
    takes_more = any(p.kind is p.VAR_POSITIONAL for p in parameters.values())

    @functools.wraps(implementation)
    def call(*args: Any, **kwargs: Any) -> Any:
        if any(map(is_complex, _leaves((*args, *kwargs.values())))):
            if numpys in ON_COMPLEX:
                return ON_COMPLEX[numpys](*args, **kwargs)
            if not name.startswith("np.fft."):
                raise Refusal(f"{name} takes no complex tensor", COMPLEX_ADVICE)
        if len(args) > places and not takes_more and hasattr(numpys, "__wrapped__"):
            # NumPy's own signature names those that follow a parameter which we lack.
            named = inspect.signature(numpys).bind(*args, **kwargs).arguments
            args, kwargs = args[:places], dict(list(named.items())[places:])
        for key in [key for key in kwargs if key not in parameters and not takes_any]:
            value, idle = kwargs.pop(key), _IDLE_ARGUMENTS.get(key, ...)
            if type(value) is not type(idle) or value != idle:
                advice = _INSTEAD.get(key) or _takes(signature)
                raise Refusal(f"{name} of a tensor takes no `{key}`", advice)
        try:
            given = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise Refusal(f"{name} of a tensor: {error}", _takes(signature)) from None
        inputs = [t for t in _leaves((*args, *kwargs.values())) if isinstance(t, Tensor)]
        for tensor in inputs:
            check_real(tensor)
        result = implementation(*args, **kwargs)
        return with_result_kind(result, inputs, has_dtype=given.get("dtype") is not None)

    return call


def _takes(signature: inspect.Signature) -> str:
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return f"It takes {inspect.Signature(bare)}."


def if_any_tensor(python: Callable[..., Any], ours: Callable[..., Any]) -> Callable[..., Any]:
    """What rewritten code calls: ours if an argument holds a tensor, and otherwise Python's."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return (ours if has_tensor((*args, *kwargs.values())) else python)(*args, **kwargs)

    return call


def has_tensor(value: Any) -> bool:
    """Whether this is a tensor, or a list or tuple with one at any depth."""
    return any(isinstance(leaf, Tensor | RunTimeShape | TrackedList) for leaf in _leaves(value))


def _leaves(value: Any) -> Iterator[Any]:
    """The items of nested lists and tuples. A list that a loop of the model filled is one item."""
    if isinstance(value, list | tuple) and not (isinstance(value, TrackedList) and value.has_run):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def call_function(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Carry out a call that NumPy handed to a tensor."""
    if ours := _implementation(function):
        return ours(*args, **kwargs)
    tensors = [t for t in _leaves((*args, *kwargs.values())) if isinstance(t, Tensor)]
    if tensors and all(map(_is_constant, tensors)):
        return function(*_as_arrays(args), **{k: _as_arrays(v) for k, v in kwargs.items()})
    raise Refusal(f"{name_of(function)} has no translation to ONNX", *_nearest(function.__name__))


def _is_constant(tensor: Tensor) -> bool:
    """Whether NumPy itself may compute with the value, as it would be the same in every run."""
    engine = active_engine()
    if isinstance(engine, Tracer):
        return engine.known(tensor) is not None
    is_captured = isinstance(tensor, Concrete) and tensor.source is not None
    return engine is None or (is_captured and tensor.kind is not Kind.TENSOR)


def _as_arrays(value: Any) -> Any:
    if isinstance(value, list | tuple):
        items = [_as_arrays(item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return np.asarray(value) if isinstance(value, Tensor) else value


_OPERATOR_FOR = {"packbits": "BitShift"}


def _nearest(name: str) -> list[str]:
    """Advice that names the operator which is most like a function."""
    operators = {operator.lower(): operator for operator in operator_names("")}
    close = difflib.get_close_matches(name.replace("_", ""), operators, n=1, cutoff=0.85)
    nearest = _OPERATOR_FOR.get(name) or (operators[close[0]] if close else None)
    advice = "Write it with the calls that docs/numpy.md lists, or with ONNX's operators."
    return [f"The nearest operator is op.{nearest}.", advice] if nearest else [advice]


def _array_function(_: Tensor, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    return call_function(function, args, kwargs)


install_methods({"__array_function__": _array_function})
