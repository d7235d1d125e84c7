"""Noticing that a large array is changed in place, without copying or hashing it at each trace."""

from __future__ import annotations

import zlib
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from onnxscript_ext.errors import Refusal

Array = npt.NDArray[Any]

MAX_BYTES_COPIED = 2**26
"""How much of the user's large arrays an export may duplicate for one purpose."""

_SMALL_BYTES = 2**12
_BLOCK = 2**15  # Elements. A block of this size stays in the processor's cache.


def memory_key(array: Array) -> Hashable:
    """The same for two arrays that view the same elements in the same way."""
    return (array.__array_interface__["data"][0], array.shape, array.strides, array.dtype)


def checksum(array: Array) -> int:
    """A number that changes with any element of the array. It takes no memory to compute."""
    if array.nbytes <= _SMALL_BYTES:
        return zlib.crc32(array.tobytes())
    total = 0
    blocks: Any = np.nditer(array, ["external_loop", "buffered", "refs_ok"], buffersize=_BLOCK)
    for block in blocks:
        total = zlib.crc32(block.tobytes(), total)
    return total


class _Noted(NamedTuple):
    name: str
    array: Array
    checksum: int | None
    copy: Array | None


class LargeArrays:
    """The large arrays that a conversion has met, each taken to be a weight that stays as it is.

    Each is hashed when it is met and when the conversion ends. If one does change, the conversion
    starts again, and arrays of that shape are then copied and compared as small ones are. They
    are known by shape because the script may make them anew.

    Copies to restore from are kept up to ``budget`` bytes. Unless ``hashes_all``, an array beyond
    the budget is not read at all, and only a change that is announced beforehand is noticed.
    """

    def __init__(self, budget: int = MAX_BYTES_COPIED, *, hashes_all: bool = True) -> None:
        self._budget = budget
        self._hashes_all = hashes_all
        self._noted: dict[Hashable, _Noted] = {}
        self._outside: set[Hashable] = set()
        self._changing_shapes: set[tuple[int, ...]] = set()

    def covers(self, array: Array) -> bool:
        """Whether the array is one to `note`, rather than to copy and compare."""
        return array.nbytes > _SMALL_BYTES and array.shape not in self._changing_shapes

    def note(self, name: str, array: Array) -> int | None:
        """Watch the array, if that is not done already. Gives the checksum that it had then."""
        key = memory_key(array)
        if key not in self._noted:
            copy = array.copy() if array.nbytes <= self._budget else None
            self._budget -= 0 if copy is None else copy.nbytes
            is_hashed = self._hashes_all or copy is not None
            self._noted[key] = _Noted(name, array, checksum(array) if is_hashed else None, copy)
        return self._noted[key].checksum

    def mark_outside(self) -> None:
        """Record that the arrays noted so far are the user's, and outlive the conversion."""
        self._outside = set(self._noted)

    def forget_inside(self) -> None:
        """Let go of the arrays that an abandoned attempt made."""
        self._noted = {key: noted for key, noted in self._noted.items() if key in self._outside}

    def expect_change(self, array: Array) -> bool:
        """Learn that the array is about to be written to. True if the conversion must restart."""
        shapes = {
            n.array.shape for n in self._noted.values() if np.may_share_memory(array, n.array)
        }
        if shapes:
            self.restore(shapes)
        return bool(shapes)

    def restore(self, changing_shapes: Iterable[tuple[int, ...]] = ()) -> bool:
        """Put back every array that has changed. True if the conversion must restart for that."""
        shapes = set(changing_shapes)
        for key, (name, array, before, copy) in reversed(self._noted.items()):
            if before is None or checksum(array) == before:
                continue
            shapes.add(array.shape)
            if copy is not None and array.flags.writeable:
                np.copyto(array, copy)
            elif key in self._outside:
                raise Refusal(
                    f"{name} was changed in place by the export, and is too large to be put back",
                    "Load it again, and let the script change a copy.",
                )
        self._changing_shapes |= shapes
        self._noted = {key: n for key, n in self._noted.items() if n.array.shape not in shapes}
        return bool(shapes)
