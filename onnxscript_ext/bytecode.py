"""Reading from the bytecode how many results a call is unpacked into."""

from __future__ import annotations

import dis
import functools
from types import CodeType


def unpacked_count(code: CodeType, offset: int) -> int | None:
    """How many names the result of the call at this offset is assigned to."""
    for end, count in _unpackings(code):
        if end[0] <= offset < end[1]:
            return count
    return None


@functools.lru_cache(maxsize=256)
def _unpackings(code: CodeType) -> list[tuple[tuple[int, int], int]]:
    """The span of each call whose result is unpacked at once, and the number of targets."""
    found = []
    start = None
    for instruction in dis.get_instructions(code):
        if instruction.opname == "UNPACK_SEQUENCE" and start is not None:
            found.append(((start, instruction.offset), instruction.argval))
        if "CALL" in instruction.opname:
            start = instruction.offset if start is None or "PRE" in instruction.opname else start
        elif instruction.opname != "EXTENDED_ARG":
            start = None
    return found
