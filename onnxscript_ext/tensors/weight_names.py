"""Naming an initializer after the variable that holds its array."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from types import FrameType, ModuleType
from typing import Any

import numpy as np

from onnxscript_ext.builder.weights import Array, content_key

_MAX_DEPTH = 8


class WeightNames:
    """The arrays that the user's variables lead to. The first name found for each stays."""

    def __init__(self) -> None:
        self._names: dict[int, str] = {}
        self._adopted: dict[Hashable, Array] = {}
        self._seen: dict[int, Any] = {}  # Keeps each object alive, and so its id its own.

    def learn(self, variables: Mapping[str, Any]) -> None:
        """Note the arrays in these variables, those held directly first."""
        level = [(name, value) for name, value in variables.items() if not name.startswith("__")]
        for _ in range(_MAX_DEPTH):
            inner: list[tuple[str, Any]] = []
            for name, value in level:
                if id(value) not in self._seen and (parts := _parts(value)) is not None:
                    self._seen[id(value)] = value
                    if isinstance(value, np.ndarray):
                        self._names[id(value)] = name.removeprefix("self_")
                    inner += [(f"{name}_{key}", part) for key, part in parts]
            level = inner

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


def _parts(value: Any) -> Iterable[tuple[Any, Any]] | None:
    if isinstance(value, np.ndarray):
        return ()
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return zip(value._fields, value, strict=True)
    if isinstance(value, list | tuple):
        return enumerate(list.__iter__(value) if isinstance(value, list) else value)
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, type | ModuleType) or type(value).__dictoffset__ == 0:
        return None
    return [(name, part) for name, part in vars(value).items() if not name.startswith("_")]
