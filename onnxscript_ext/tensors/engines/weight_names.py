"""Naming an initializer after the variable that holds its array."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from types import FrameType
from typing import Any

import numpy as np

from onnxscript_ext import trees
from onnxscript_ext.builder.weights import Array, content_key
from onnxscript_ext.tensors.torch_objects import TorchTensor, shared_array

_MAX_DEPTH = 8


class WeightNames:
    """The arrays that the user's variables lead to. The first name found for each stays."""

    def __init__(self) -> None:
        self._names: dict[int, str] = {}
        self._adopted: dict[Hashable, Array] = {}
        self._seen: dict[int, Any] = {}  # Keeps each object alive, and so its id its own.

    def learn(self, variables: Mapping[str, Any]) -> None:
        """Note the arrays in these variables, those held directly first."""
        roots = [(name, value) for name, value in variables.items() if not name.startswith("__")]
        for path, value in trees.reachable(roots, _public_parts, depth=_MAX_DEPTH, seen=self._seen):
            if isinstance(array := shared_array(value), np.ndarray):
                self._names[id(array)] = trees.flat_name(path).removeprefix("self_")

    def adopt(self, name: str, array: Array) -> Array:
        """Name an array that is read anew for each use. An equal one from before stands for it."""
        kept = self._adopted.setdefault((name, content_key(array)), array)
        self._names[id(kept)] = name
        return kept

    def find(self, array: Array, frames: Iterable[FrameType]) -> str | None:
        """The array's name, looking through the frames' variables if it has none yet."""
        for frame in frames:
            if id(array) in self._names:
                break
            used = {n: frame.f_globals[n] for n in frame.f_code.co_names if n in frame.f_globals}
            self.learn({**used, **frame.f_locals})
        return self._names.get(id(array))


def _public_parts(value: Any) -> Iterable[tuple[Any, Any]] | None:
    parts = () if isinstance(value, np.ndarray | TorchTensor) else trees.held_by(value)
    if parts is None:
        return None
    return (pair for pair in parts if not (isinstance(pair[0], trees.Field) and pair[0][:1] == "_"))
