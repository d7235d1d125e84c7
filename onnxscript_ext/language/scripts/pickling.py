"""Pickling decorated functions, which go by name as Python's own do, and what is bound to them."""

from __future__ import annotations

import functools
import importlib
import operator
import sys
import types
import typing
from typing import Any

import onnxscript
from onnxscript import onnx_types, values

from onnxscript_ext import trees


def defined_as(function: Any) -> Any:
    """What the function's module holds under its name, or None."""
    module = sys.modules.get(function.__module__)
    names = function.__qualname__.split(".")
    return functools.reduce(lambda owner, name: getattr(owner, name, None), names, module)


def imported(module: str, path: str) -> Any:
    """The object at a dotted path in a module."""
    return operator.attrgetter(path)(importlib.import_module(module))


def portable(tree: Any) -> Any:
    """The nesting with stand-ins for onnxscript's types and opsets, which pickle cannot find."""
    return trees.map_leaves(_portable, tree)


class _Call:
    """Is unpickled, or deeply copied, as the result of a call."""

    def __init__(self, function: Any, *args: Any) -> None:
        self._call = function, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


def _portable(value: Any) -> Any:
    if isinstance(value, values.Opset):
        is_plain = type(value) is values.Opset
        return _Call(type(value), *((value.domain, value.version) if is_plain else ()))
    if isinstance(value, type) and issubclass(value, onnx_types.TensorType) and value.shape:
        return _Call(operator.getitem, getattr(onnxscript, value.__name__), value.shape)
    if origin := typing.get_origin(value):
        return _Call(_subscripted, origin, portable(typing.get_args(value)))
    return value


def _subscripted(origin: Any, args: tuple[Any, ...]) -> Any:
    return functools.reduce(operator.or_, args) if origin is types.UnionType else origin[args]
