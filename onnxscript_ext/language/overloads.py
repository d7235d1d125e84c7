"""Python's built-in functions, for arguments that are tensors or sizes."""

from __future__ import annotations

import builtins
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from onnxscript_ext.language.engines import active_engine
from onnxscript_ext.language.flow import conditions, walks
from onnxscript_ext.language.flow.effects import check_change
from onnxscript_ext.language.known import collapsed
from onnxscript_ext.language.operands import BOOL, DOUBLE, INT64, cast, is_float, operand, unify
from onnxscript_ext.language.operators import apply
from onnxscript_ext.language.rows import Rows
from onnxscript_ext.language.sizes import RunTimeShape, as_number, length_of, scalar
from onnxscript_ext.language.tensor import Kind, Tensor
from onnxscript_ext.language.tracer import Tracer

_PYTHON_TYPES: dict[Any, Any] = {BOOL: False, INT64: 0}


def _len(value: Any) -> Any:
    if isinstance(value, walks.Walk):
        return walks.clamped_length(value)
    if isinstance(value, RunTimeShape):
        return length_of(value.sizes)
    return length_of(value) if isinstance(value, Tensor) else len(value)


def _on_scalar(
    python: Callable[..., Any], convert: Callable[[Tensor], Tensor]
) -> Callable[..., Any]:
    """A function from one number to another, which may also be given a tensor of one element."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) != 1 or kwargs or not isinstance(args[0], Tensor):
            return python(*args, **kwargs)
        return as_number(convert(scalar(args[0], f"the argument of `{python.__name__}`")))

    return call


def _rounded(name: str) -> Callable[[Tensor], Tensor]:
    return lambda x: cast(apply(name, cast(x, DOUBLE)) if is_float(x.element) else x, INT64)


def _extreme(python: Callable[..., Any], beats: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """``min`` or ``max``, which keep the first of equals, and the first if either is NaN."""

    def call(*args: Any, **kwargs: Any) -> Any:
        items = list(args[0]) if len(args) == 1 and not kwargs else args
        if kwargs or not any(isinstance(item, Tensor) for item in items):
            return python(*args, **kwargs) if kwargs else python(items)
        return functools.reduce(pick, items)

    def pick(best: Any, item: Any) -> Any:
        wins = conditions.truth(beats(item, best))
        if not isinstance(wins, Tensor):
            return item if wins else best
        pair, kind = unify([operand(best), operand(item)])
        if is_float(pair[0].element):
            return collapsed(apply("Where", wins.of_kind(Kind.TENSOR), *pair[::-1]).of_kind(kind))
        return collapsed(apply(python.__name__.title(), *pair).of_kind(kind))

    return call


def _short_circuit(python: Callable[..., Any], join: Callable[..., Any]) -> Callable[..., Any]:
    """``any`` or ``all``. With a tensor among the items, all of them are computed."""

    def call(items: Any) -> Any:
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
    if isinstance(items, Tensor) and items.element != BOOL:
        return start + apply("ReduceSum", items.of_kind(Kind.TENSOR), [0], keepdims=0).of_kind(
            items.kind
        )
    return sum(items, start)


def _isinstance(value: Any, kinds: Any) -> bool:
    """A size is an int, whether or not it is known."""
    if isinstance(value, Tensor) and value.kind is Kind.NUMBER and value.dims == ():
        value = _PYTHON_TYPES.get(value.element, 0.0)
    return isinstance(value, kinds)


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
    builtins.enumerate: walks.walk_enumerate,
    builtins.float: _on_scalar(float, lambda x: cast(x, DOUBLE)),
    builtins.int: _on_scalar(int, lambda x: cast(x, INT64)),
    builtins.isinstance: _isinstance,
    builtins.len: _len,
    builtins.list: Rows,
    builtins.max: _extreme(max, operator.gt),
    builtins.min: _extreme(min, operator.lt),
    builtins.next: _next,
    builtins.print: _print,
    builtins.range: walks.walk_range,
    builtins.reversed: walks.walk_reversed,
    builtins.round: _on_scalar(round, _rounded("Round")),
    builtins.sum: _sum,
    builtins.zip: walks.walk_zip,
    math.ceil: _on_scalar(math.ceil, _rounded("Ceil")),
    math.floor: _on_scalar(math.floor, _rounded("Floor")),
    math.sqrt: _on_scalar(math.sqrt, lambda x: apply("Sqrt", cast(x, DOUBLE))),
}

BY_ID = {id(function): overload for function, overload in _OVERLOADS.items()}
"""By id, because what a script calls need not be hashable."""
