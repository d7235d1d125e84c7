"""What rewritten code calls in place of Python's own syntax."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from onnxscript_ext import trees
from onnxscript_ext.bytecode import PREFIX
from onnxscript_ext.control import conditions
from onnxscript_ext.control.entry import callee
from onnxscript_ext.control.stand_ins import Missing
from onnxscript_ext.effects.collected import TrackedList
from onnxscript_ext.errors import Refusal
from onnxscript_ext.language.annotations import Declared, check_dtypes, read_annotation
from onnxscript_ext.language.interop.onnxscript import operator_of
from onnxscript_ext.language.statements import comparisons, handlers, helpers, lookups, places
from onnxscript_ext.language.statements.if_statement import run_if
from onnxscript_ext.language.statements.loops import comprehensions
from onnxscript_ext.language.statements.loops.loop_statements import (
    run_for,
    run_helpers_for,
    run_helpers_while,
    run_while,
)
from onnxscript_ext.language.statements.updates import Updates
from onnxscript_ext.language.statements.variables import named
from onnxscript_ext.numpy_api.registry import METHODS, if_any_tensor
from onnxscript_ext.numpy_api.ufuncs import into_fresh_array
from onnxscript_ext.shapes.types import UNKNOWN
from onnxscript_ext.tensors.engines.engine import active_engine
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.known import check_not_optional, python_value
from onnxscript_ext.tensors.operands import NUMERIC, adapt, operand
from onnxscript_ext.tensors.tensor import Kind, Tensor, Traced

_CHANGING_METHODS = {
    "add", "append", "clear", "discard", "extend", "fill", "insert", "pop", "popitem", "popleft",
    "remove", "reverse", "setdefault", "sort", "update",
}  # fmt: skip


def method(updates: Updates, owner: Any, name: str) -> Any:
    """What to call in place of ``owner.name``."""
    found = operator_of(owner, name)
    if found is not None:
        return found
    if name in _CHANGING_METHODS and isinstance(owner, list | dict | set | np.ndarray):
        updates.changed(owner, appends=name in ("append", "extend"))
    found = callee(getattr(owner_of(owner, name), name))
    if type(owner) is np.ndarray and name in METHODS:  # NumPy hands no method to a tensor.
        return if_any_tensor(found, functools.partial(METHODS[name], owner))
    is_keyed = name in lookups.KEYED_METHODS and isinstance(owner, lookups.HASHED)
    return lookups.keyed(owner, found) if is_keyed else found


def owner_of(owner: Any, name: str) -> Any:
    """What to read the attribute from, so that a property of the user's runs converted."""
    getter = helpers.property_getter(owner, name)
    return owner if getter is None else SimpleNamespace(**{name: getter(owner)})


def runs(function: Any) -> bool:
    """Whether a statement that calls the function is carried out, with its arguments."""
    is_for_debugging = function is builtins.print or function is builtins.breakpoint
    return not (is_for_debugging and isinstance(active_engine(), Tracer))


def bare_super(function: Any, implied: Callable[[], tuple[type, Any]]) -> Any:
    """``super`` with no arguments, which would take a block's first parameter for `self`."""
    return functools.partial(super, *implied()) if function is super else callee(function)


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


class _ArrayTest(type):
    def __instancecheck__(cls, value: Any) -> bool:
        return bool(callee(isinstance)(value, np.ndarray))


class _Pattern:
    """The class in a pattern. `case np.ndarray()` takes a tensor, as `isinstance` does."""

    _ARRAY = _ArrayTest("ndarray", (), {})

    def __init__(self, written: Callable[[], type]) -> None:
        self._written = written

    @property
    def kind(self) -> type:
        kind = self._written()
        return self._ARRAY if kind is np.ndarray else kind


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


def _refuse_global() -> None:
    raise Refusal("`global` cannot be converted", "Pass the value in, and return the new one.")


def _install(module: ModuleType, *, in_helper: bool) -> None:
    """Put the hooks in a module, because snapshots of Python's state do not look into one."""
    updates = Updates(in_helper)
    hooks = {
        "and": conditions.both,
        "annotated": (lambda value, _: value) if in_helper else annotated,
        "assertion": assertion,
        "attribute_place": functools.partial(places.attribute_place, owner_of),
        "call": callee,
        "chain": comparisons.chain,
        "changed": updates.changed,
        "changing": places.changing,
        "changing_method": functools.partial(
            places.changing_method, functools.partial(method, updates)
        ),
        "choose": conditions.choose,
        "comprehension": comprehensions.run_comprehension,
        "consumer": comprehensions.consumer,
        "fatal": functools.partial(handlers.fatal, in_helper),
        "for": run_helpers_for if in_helper else run_for,
        "fresh": into_fresh_array,
        "global": (lambda: None) if in_helper else _refuse_global,
        "hiding": functools.partial(handlers.hiding, in_helper),
        "if": run_if,
        "in": comparisons.contains,
        "indexed": lookups.indexed,
        "is": comparisons.identical,
        "kept": comprehensions.kept,
        "list": TrackedList,
        "matched": matched,
        "method": functools.partial(method, updates),
        "name": named,
        "not": conditions.negate,
        "or": conditions.either,
        "owner": owner_of,
        "pattern": _Pattern,
        "place": functools.partial(places.Place, updates),
        "refuse": refuse,
        "revealing": handlers.revealing,
        "runs": runs,
        "spliced": comprehensions.spliced,
        "super": bare_super,
        "trying": handlers.trying,
        "truth": conditions.truth,
        "unset": Missing.UNSET,
        "update": updates.variable,
        "update_attribute": updates.attribute,
        "update_item": places.update_item,
        "variable_place": functools.partial(places.variable_place, updates),
        "while": run_helpers_while if in_helper else run_while,
    }
    vars(module).update({PREFIX + name: hook for name, hook in hooks.items()})


FOR_SCRIPTS = ModuleType(__name__)
"""The hooks of a decorated function."""

_install(FOR_SCRIPTS, in_helper=False)
_install(helpers.FOR_HELPERS, in_helper=True)
