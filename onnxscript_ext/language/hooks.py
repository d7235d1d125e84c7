"""What rewritten code calls in place of Python's own syntax."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from onnxscript_ext.builder.refusals import Refusal
from onnxscript_ext.language import bridge, overloads, replay, trees
from onnxscript_ext.language.annotations import Declared, check_dtypes, read_annotation
from onnxscript_ext.language.engines import active_engine
from onnxscript_ext.language.flow import conditions, handlers
from onnxscript_ext.language.flow.effects import check_change
from onnxscript_ext.language.flow.if_statement import run_if
from onnxscript_ext.language.flow.loop_statements import run_comprehension, run_for, run_while
from onnxscript_ext.language.flow.stand_ins import Missing
from onnxscript_ext.language.flow.variables import named
from onnxscript_ext.language.indexing import subscript
from onnxscript_ext.language.known import check_not_optional, python_value
from onnxscript_ext.language.operands import NUMERIC, adapt, operand
from onnxscript_ext.language.rewrite.names import PREFIX
from onnxscript_ext.language.rows import Rows
from onnxscript_ext.language.tensor import Kind, Tensor, Traced
from onnxscript_ext.language.tracer import Tracer
from onnxscript_ext.shapes.types import UNKNOWN, SequenceType

_UPDATES = {
    "Add": "add", "BitAnd": "and", "BitOr": "or", "BitXor": "xor", "Div": "truediv",
    "FloorDiv": "floordiv", "LShift": "lshift", "MatMult": "matmul", "Mod": "mod", "Mult": "mul",
    "Pow": "pow", "RShift": "rshift", "Sub": "sub",
}  # fmt: skip
_CHANGING_METHODS = {
    "add", "clear", "discard", "fill", "insert", "pop", "popitem", "popleft", "remove", "reverse",
    "setdefault", "sort", "update",
}  # fmt: skip


def callee(function: Any) -> Any:
    """What to call in place of ``function``."""
    if isinstance(function, Tensor):
        tracer = active_engine()
        if isinstance(tracer, Tracer):
            tracer.explain_unbound(function, "called")
        raise Refusal(f"a tensor, {function.type}, is called as if it were a graph or function")
    if isinstance(function, onnx.GraphProto | ir.Graph):
        return replay.graph_as_function(function)
    return overloads.BY_ID.get(id(function)) or bridge.translate(function)


def method(owner: Any, name: str) -> Any:
    """What to call in place of ``owner.name``."""
    found = bridge.operator_of(owner, name)
    if found is not None:
        return found
    tracer = active_engine()
    appends = name in ("append", "extend")
    changes = isinstance(owner, list | dict | set | np.ndarray) and (
        appends or name in _CHANGING_METHODS
    )
    if changes and isinstance(tracer, Tracer):
        check_change(tracer, owner, appends=appends)
    return callee(getattr(owner, name))


def changed(owner: Any) -> Any:
    """An object whose attribute or item is about to be assigned."""
    tracer = active_engine()
    if isinstance(tracer, Tracer):
        check_change(tracer, owner)
    return owner


class _IndexedArray:
    """NumPy would not let a tensor index its array."""

    def __init__(self, array: np.ndarray[Any, Any]) -> None:
        self._array = array

    def __getitem__(self, index: Any) -> Any:
        items = trees.flat(index)
        parts = [
            p for i in items for p in ((i.start, i.stop, i.step) if isinstance(i, slice) else (i,))
        ]
        if any(isinstance(part, Tensor) for part in parts):
            return subscript(operand(self._array), index)
        return self._array[index]


def indexed(owner: Any) -> Any:
    """An object that is about to be indexed."""
    return _IndexedArray(owner) if isinstance(owner, np.ndarray) else owner


def annotated(value: Any, hint: Callable[[], Any]) -> Any:
    """``y: FLOAT[3] = value``. It gives a number its dtype, and an unknown operator its type."""
    try:
        declared = read_annotation(hint())
    except Exception:  # Python does not evaluate these annotations, so they may be anything.
        return value
    check_dtypes(declared, value, ("the value assigned",))
    if not isinstance(declared, Declared) or not isinstance(value, NUMERIC):
        return value
    tensor, tracer = operand(value), active_engine()
    if tensor.kind is not Kind.TENSOR:
        return adapt(tensor, declared.element) if declared.element else value
    if isinstance(tracer, Tracer) and isinstance(tensor, Traced) and tensor.type == UNKNOWN:
        return tracer.believe(tensor, declared.type, with_shape=not declared.is_bare)
    return value


def update(kind: str, left: Any, right: Any) -> Any:
    """``left += right`` and the like. Arrays, like tensors, are never changed in place."""
    if isinstance(left, np.ndarray) or (isinstance(left, list) and _is_array(right)):
        return getattr(operator, f"__{_UPDATES[kind]}__")(left, right)
    tracer = active_engine()
    if isinstance(left, list | dict | set) and isinstance(tracer, Tracer):
        check_change(tracer, left, appends=kind == "Add")
    return getattr(operator, f"__i{_UPDATES[kind]}__")(left, right)


def _is_array(value: Any) -> bool:
    """NumPy adds a list to such a value, even for `+=`."""
    if isinstance(value, Tensor):
        return not isinstance(value.type, SequenceType) and value.kind is not Kind.NUMBER
    return isinstance(value, np.ndarray)


def update_item(kind: str, owner: Any, key: Any) -> Callable[[Any], None]:
    """``owner[key] += ...``, which reads the item before the right side runs."""
    left = owner[key]
    return lambda right: operator.setitem(owner, key, update(kind, left, right))


def update_attribute(kind: str, owner: Any, name: str) -> Callable[[Any], None]:
    """``owner.name += ...``."""
    left = getattr(owner, name)
    return lambda right: setattr(owner, name, update(kind, left, right))


def matched(subject: Any) -> Any:
    """The subject of a `match`, whose patterns need the numbers in it as Python's."""
    check_not_optional(subject)
    if isinstance(subject, Tensor) and subject.kind is Kind.NUMBER:
        return python_value(subject, "the subject of `match`").tolist()
    parts = trees.children(subject)
    return subject if parts is None else trees.updated(subject, [matched(p) for _, p in parts])


def assertion(condition: Any) -> bool:
    """The test of an `assert`."""
    holds = conditions.decided(condition)
    if holds is None:
        raise Refusal(
            "a model cannot assert what is known only at run time",
            "Remove the `assert`, or return the condition as an output.",
        )
    return holds


def refuse(reason: str, advice: str) -> None:
    """Syntax that cannot be converted, refused when it is reached."""
    raise Refusal(reason, advice)


_HOOKS = {
    "and": conditions.both,
    "annotated": annotated,
    "assertion": assertion,
    "call": callee,
    "chain": conditions.chain,
    "changed": changed,
    "choose": conditions.choose,
    "comprehension": run_comprehension,
    "fatal": handlers.fatal,
    "for": run_for,
    "hiding": handlers.hiding,
    "if": run_if,
    "in": conditions.contains,
    "indexed": indexed,
    "is": conditions.identical,
    "is_eager": lambda: not isinstance(active_engine(), Tracer),
    "list": Rows,
    "matched": matched,
    "method": method,
    "name": named,
    "not": conditions.negate,
    "or": conditions.either,
    "refuse": refuse,
    "revealing": handlers.revealing,
    "trying": handlers.trying,
    "tensor": Tensor,
    "truth": conditions.truth,
    "unset": Missing.UNSET,
    "update": update,
    "update_attribute": update_attribute,
    "update_item": update_item,
    "while": run_while,
}

GLOBALS = {PREFIX + key: value for key, value in _HOOKS.items()}
