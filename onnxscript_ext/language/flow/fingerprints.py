"""A quick test that none of many containers and arrays has changed."""

from __future__ import annotations

import gc
import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from onnxscript_ext.language.aliases import identical


class Fingerprint:
    """What some objects hold, read in a few calls of C however many they are.

    It does not say what changed, and may differ for a change that does not matter.
    """

    def __init__(self, owners: Iterable[Any]) -> None:
        distinct = {id(owner): owner for owner in owners}.values()
        self._arrays = [owner for owner in distinct if isinstance(owner, np.ndarray)]
        self._dicts = [owner for owner in distinct if isinstance(owner, dict)]
        self._holders = [holder for owner in distinct for holder in _holders(owner)]
        self._items, self._bytes = self._read_items(), self._read_bytes()

    def matches(self) -> bool:
        """Whether every object holds what it did."""
        return identical(self._read_items(), self._items) and self._read_bytes() == self._bytes

    def _read_items(self) -> list[Any]:
        return [*gc.get_referents(*self._holders), *itertools.chain.from_iterable(self._dicts)]

    def _read_bytes(self) -> list[bytes]:
        return list(map(np.ndarray.tobytes, self._arrays))


_BOUNDARY = (object(),)  # So that an item cannot move unseen to the start of the next container.


def _holders(owner: Any) -> list[Any]:
    """The objects whose direct references are the owner's contents."""
    if isinstance(owner, np.ndarray):
        return []
    if isinstance(owner, type):
        return gc.get_referents(vars(owner))
    return [owner, getattr(owner, "__dict__", _BOUNDARY)]
