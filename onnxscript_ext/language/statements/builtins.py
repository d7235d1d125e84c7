"""Python's built-in functions, for arguments that are tensors or sizes."""

from __future__ import annotations

import builtins
import functools
import itertools
import operator
import typing
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscript_ext import numpy_api
from onnxscript_ext.control import conditions
from onnxscript_ext.control.entry import callee
from onnxscript_ext.effects.collected import TrackedList
from onnxscript_ext.effects.stacking import stack_list
from onnxscript_ext.effects.watch import check_change
from onnxscript_ext.language.statements.loops import iterables
from onnxscript_ext.numpy_api.pointwise.python_math import rounded
from onnxscript_ext.shapes.types import SequenceType
from onnxscript_ext.tensors.engines.engine import active_engine
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.known import check_not_optional, number_if_known, python_value
from onnxscript_ext.tensors.operands import (
    BOOL,
    DOUBLE,
    INT64,
    cast,
    is_float,
    is_integer,
    operand,
    unify,
)
from onnxscript_ext.tensors.operators import apply, call_operator
from onnxscript_ext.tensors.run_time_shape import RunTimeShape
from onnxscript_ext.tensors.sizes import as_number, length_of, scalar
from onnxscript_ext.tensors.tensor import PYTHON_KINDS, Kind, Tensor

UINT64 = ir.DataType.UINT64
_AXES_AS_INPUT = 18  # The call is adapted to older opsets.
_PYTHON_TYPES: dict[Any, Any] = {BOOL: False, INT64: 0}


def _len(value: Any) -> Any:
    if isinstance(value, iterables.RunTimeIterable):
        return iterables.clamped_length(value)
    if isinstance(value, TrackedList):
        return value.length()
    if isinstance(value, RunTimeShape):
        return length_of(value.sizes)
    return length_of(value) if isinstance(value, Tensor) else len(value)


def _rows_if_run(items: Any) -> Any:
    """A list whose length only the run gives as a tensor, if its items are no tuples."""
    rows = items.rows() if isinstance(items, TrackedList) and items.has_run else None
    return rows if isinstance(rows, Tensor) else items


def _on_scalar(
    python: Callable[..., Any], convert: Callable[[Tensor], Tensor]
) -> Callable[..., Any]:
    """A function from one number to another, which may also be given a tensor of one element."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) != 1 or kwargs or not isinstance(args[0], Tensor):
            return python(*args, **kwargs)
        return as_number(convert(scalar(args[0], f"the argument of `{python.__name__}`")))

    return call


def _round(number: Any, ndigits: Any = None) -> Any:
    """``round``. To some digits, a Python float rounds otherwise than NumPy's, and is left out."""
    if ndigits is None:
        return _on_scalar(round, functools.partial(rounded, "Round"))(number)
    if not isinstance(number, Tensor):
        return round(number, ndigits)
    if number.kind in PYTHON_KINDS:
        number = python_value(number, "a number to `round` to digits, as np.round can").item()
        return round(number, ndigits)
    return scalar(number, "the argument of `round`").round(ndigits)


def _extreme(python: Callable[..., Any], beats: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """``min`` or ``max``, which keep the first of equals, and the first if either is NaN."""

    def call(*args: Any, **kwargs: Any) -> Any:
        args = (_rows_if_run(args[0]),) if len(args) == 1 else args
        if (
            len(args) == 1
            and not kwargs
            and isinstance(args[0], Tensor)
            and len(args[0].dims or ()) == 1
        ):
            return _extreme_item(f"Reduce{python.__name__.title()}", args[0])
        items = list(args[0]) if len(args) == 1 and not kwargs else args
        if kwargs or not any(isinstance(item, Tensor) for item in items):
            return python(*args, **kwargs) if kwargs else python(items)
        return functools.reduce(pick, items)

    def pick(best: Any, item: Any) -> Any:
        wins = conditions.truth(beats(item, best))
        if not isinstance(wins, Tensor):
            return item if wins else best
        pair, kind = unify([operand(best), operand(item)])
        if pair[0].element is None or is_float(pair[0].element):
            return number_if_known(
                apply("Where", wins.of_kind(Kind.TENSOR), *pair[::-1]).of_kind(kind)
            )
        wide = apply(python.__name__.title(), *(_widened(tensor) for tensor in pair))
        return number_if_known(cast(wide, pair[0].element).of_kind(kind))

    return call


def _extreme_item(name: str, vector: Tensor) -> Any:
    """The least or the greatest item of a vector, with Python's treatment of NaN.

    Python passes over a NaN unless it is first. onnxruntime forgets the items before one.
    """
    if not is_float(vector.element):
        return _reduced(name, vector, vector.element)
    items = vector.of_kind(Kind.TENSOR)
    first = _reduced("ReduceSum", items[:1], items.element)
    best = _reduced(name, apply("Where", apply("IsNaN", items), first, items), items.element)
    return number_if_known(apply("Where", apply("IsNaN", first), first, best).of_kind(vector.kind))


def _short_circuit(python: Callable[..., Any], join: Callable[..., Any]) -> Callable[..., Any]:
    """``any`` or ``all``. With a tensor among the items, all of them are computed."""

    def call(items: Any) -> Any:
        items = _rows_if_run(items)
        if isinstance(items, Tensor) and items.dims is not None and len(items.dims) == 1:
            hits = cast(items, BOOL) if python is any else ~cast(items, BOOL)
            count = as_number(apply("ReduceSum", cast(hits, INT64), keepdims=0))
            return count > 0 if python is any else count == 0
        result: Any = python(())
        for item in items:
            result = join(result, functools.partial(conditions.truth, item))
            if result is not python(()) and isinstance(result, bool):
                break
        return result

    return call


def _sum(items: Any, /, start: Any = 0) -> Any:
    if isinstance(items, TrackedList) and items.has_run:
        items = stack_list(items, 0)
    if not isinstance(items, Tensor) or isinstance(items.type, SequenceType):
        return sum(items, start)
    counts = 0 + items if items.element == BOOL else items
    return start + _reduced("ReduceSum", counts, counts.element)


def _widened(tensor: Tensor) -> Tensor:
    """Cast a narrow integer or BOOL to INT64, as onnxruntime has few kernels for the others."""
    is_narrow = tensor.element == BOOL or (is_integer(tensor.element) and tensor.element != UINT64)
    return cast(tensor, INT64) if is_narrow else tensor.of_kind(Kind.TENSOR)


def _reduced(name: str, tensor: Tensor, element: Any) -> Any:
    """Apply a reduction along the first axis."""
    total = call_operator("", name, _AXES_AS_INPUT, [_widened(tensor), [0]], {"keepdims": 0})
    return number_if_known(
        (total if element is None else cast(total, element)).of_kind(tensor.kind)
    )


def _as_python_sees(value: Any) -> Any:
    """A Python value of the type that this one stands for.

    A size is an int, whether or not it is known, and a tensor is an array.
    """
    if not isinstance(value, Tensor):
        return value
    check_not_optional(value)
    if value.kind in PYTHON_KINDS and value.dims == ():
        return _PYTHON_TYPES.get(value.element, 0.0)
    return [] if isinstance(value.type, SequenceType) else np.empty(0)


def _isinstance(value: Any, kinds: Any) -> bool:
    seen = _as_python_sees(value)
    is_tensor = isinstance(value, Tensor) and isinstance(seen, np.ndarray)
    return isinstance(seen, kinds) or (is_tensor and _names_tensor(kinds))


def _names_tensor(kinds: Any) -> bool:
    parts = kinds if isinstance(kinds, tuple) else typing.get_args(kinds)
    return kinds is Tensor or any(map(_names_tensor, parts))


def _calling(python: Callable[..., Any], position: int = 0) -> Callable[..., Any]:
    """A function such as `map`, which calls the argument at this position as a script would."""

    def call(*args: Any, **kwargs: Any) -> Any:
        given = [callee(a) if k == position else a for k, a in enumerate(args)]
        return python(*given, **kwargs)

    return call


def _type(value: Any, *rest: Any) -> type:
    if rest:
        return type(value, *rest)
    return list if type(value) is TrackedList else type(_as_python_sees(value))


def _next(iterator: Any, *default: Any) -> Any:
    tracer = active_engine()
    if isinstance(tracer, Tracer):
        check_change(tracer, iterator)
    return next(iterator, *default)


def _print(*args: Any, **kwargs: Any) -> None:
    if not isinstance(active_engine(), Tracer):
        print(*args, **kwargs)


_OVERLOADS: dict[Any, Callable[..., Any]] = {
    builtins.all: _short_circuit(all, conditions.both),
    builtins.any: _short_circuit(any, conditions.either),
    builtins.bool: _on_scalar(bool, lambda x: cast(x, BOOL)),
    builtins.enumerate: iterables.walk_enumerate,
    builtins.filter: _calling(filter),
    builtins.float: _on_scalar(float, lambda x: cast(x, DOUBLE)),
    builtins.hasattr: lambda value, name: hasattr(_as_python_sees(value), name),
    builtins.int: _on_scalar(int, lambda x: cast(x, INT64)),
    builtins.isinstance: _isinstance,
    builtins.len: _len,
    builtins.list: iterables.as_list,
    builtins.map: _calling(map),
    builtins.max: _extreme(max, operator.gt),
    builtins.min: _extreme(min, operator.lt),
    builtins.next: _next,
    builtins.print: _print,
    builtins.range: iterables.walk_range,
    builtins.reversed: iterables.walk_reversed,
    builtins.round: _round,
    builtins.sum: _sum,
    builtins.type: _type,
    builtins.zip: iterables.walk_zip,
    functools.reduce: _calling(functools.reduce),
    itertools.accumulate: _calling(itertools.accumulate, 1),
    itertools.starmap: _calling(itertools.starmap),
    np.isscalar: lambda value: np.isscalar(_as_python_sees(value)),
    **numpy_api.OVERLOADS,
}

BY_ID = {id(function): overload for function, overload in _OVERLOADS.items()}
"""By id, because what a script calls need not be hashable."""
