"""A quick test that none of many containers and arrays has changed."""

from __future__ import annotations

import gc
import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from onnxscript_ext.effects.aliases import identical


class Fingerprint:
    """What some objects hold, read in a few calls of C however many they are.

    It does not say what changed, and may differ for a change that does not matter.
    """

    def __init__(self, owners: Iterable[Any]) -> None:
        distinct = {id(owner): owner for owner in owners}.values()
        arrays = [owner for owner in distinct if isinstance(owner, np.ndarray)]
        self._dense = [array for array in arrays if array.flags.c_contiguous]
        self._strided = [array for array in arrays if not array.flags.c_contiguous]
        self._dicts = [owner for owner in distinct if isinstance(owner, dict)]
        self._holders = [holder for owner in distinct for holder in _holders(owner)]
        self._items = self._read_items()
        self._bytes = list(map(np.ndarray.tobytes, [*self._dense, *self._strided]))

    def matches(self) -> bool:
        """Whether every object holds what it did."""
        buffers: list[Any] = [*self._dense, *map(np.ndarray.tobytes, self._strided)]
        same_bytes = all(map(bytes.startswith, self._bytes, buffers))  # This makes no copies.
        return same_bytes and identical(self._read_items(), self._items)

    def _read_items(self) -> list[Any]:
        return [*gc.get_referents(*self._holders), *itertools.chain.from_iterable(self._dicts)]


_BOUNDARY = (object(),)  # So that an item cannot move unseen to the start of the next container.


def _holders(owner: Any) -> list[Any]:
    """The objects whose direct references are the owner's contents."""
    if isinstance(owner, np.ndarray):
        return []
    if isinstance(owner, type):
        return gc.get_referents(vars(owner))
    return [owner, getattr(owner, "__dict__", _BOUNDARY)]
