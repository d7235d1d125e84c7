"""Look-ups that Python would get wrong: a tensor as an array's index, and ``x.dtype`` as a key."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Set
from typing import Any

import numpy as np

from onnxscript_ext import trees
from onnxscript_ext.effects.collected import TrackedList
from onnxscript_ext.effects.stacking import with_runs_stacked
from onnxscript_ext.language.statements.helpers import special_method
from onnxscript_ext.numpy_api.algebra.complex_pairs import ComplexPair
from onnxscript_ext.numpy_api.arranging.joining import joined_by_index
from onnxscript_ext.tensors.operands import is_complex, operand
from onnxscript_ext.tensors.syntax.indexing import subscript
from onnxscript_ext.tensors.tensor import DType, Tensor, Traced
from onnxscript_ext.tensors.torch_objects import TorchTensor, array_of
from onnxscript_ext.tensors.views import as_view

HASHED = (dict, Mapping, Set)
KEYED_METHODS = {"add", "discard", "get", "pop", "remove", "setdefault"}


def key_in(table: Any, key: Any) -> Any:
    """The form of the key that the table holds, or else the key itself.

    ``x.dtype`` equals both ONNX's code and NumPy's dtype, but has the hash of the code alone.
    """
    if not isinstance(key, DType | np.dtype | tuple) or not isinstance(table, HASHED):
        return key
    if not any(isinstance(part, DType | np.dtype) for part in trees.flat(key)) or key in table:
        return key
    wanted = _with_numpy_dtypes(key)
    return next((held for held in table if _same_key(_with_numpy_dtypes(held), wanted)), key)


def _with_numpy_dtypes(key: Any) -> Any:
    return trees.map_leaves(lambda part: part.dtype if isinstance(part, DType) else part, key)


def _same_key(a: Any, b: Any) -> bool:
    return hash(a) == hash(b) and bool(a == b)


def keyed(table: Any, method: Callable[..., Any]) -> Callable[..., Any]:
    """A method of a dict or set, such as ``get``, that finds each form of its key."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return method(*(key_in(table, key) for key in args[:1]), *args[1:], **kwargs)

    return call


class _Items:
    """The items of an array, a tuple, a mapping or an object of the user's."""

    def __init__(self, owner: Any) -> None:
        self._owner = owner

    def __getitem__(self, index: Any) -> Any:
        owner = self._owner
        if isinstance(owner, np.ndarray | TorchTensor):
            index = with_runs_stacked(index)
        if isinstance(owner, TorchTensor) and has_tensor(index):
            owner = array_of(owner)
        if isinstance(owner, np.ndarray) and has_tensor(index):
            if is_complex(owner):
                return ComplexPair(operand(owner.real), operand(owner.imag))[index]
            return as_view(subscript(operand(owner), index), owner, index=index)
        if (owner is np.r_ or owner is np.c_) and has_tensor(index):
            return joined_by_index(owner, index)
        if isinstance(owner, tuple) and isinstance(index, Traced):
            return TrackedList(owner)[index]
        key = key_in(owner, index)
        read = special_method(owner, "__getitem__")
        return owner[key] if read is None else read(key)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._owner[key_in(self._owner, index)] = value

    def __delitem__(self, index: Any) -> None:
        del self._owner[key_in(self._owner, index)]


def has_tensor(index: Any) -> bool:
    items = trees.flat(index)
    parts = (p for i in items for p in ((i.start, i.stop, i.step) if type(i) is slice else (i,)))
    return any(isinstance(part, Tensor) for part in parts)


def indexed(owner: Any) -> Any:
    """What to index in place of ``owner``."""
    return owner if isinstance(owner, Tensor | list | str | type) else _Items(owner)
