"""Reading Python's code objects: the names that they use, and what they do with a result.

Instructions change with each version of CPython, so no other module decodes them.
"""

from __future__ import annotations

import dis
import functools
from collections.abc import Iterator
from types import CodeType, FrameType

PREFIX = "_ox_"  # One underscore, because Python mangles names with two inside a class.
"""Starts every name that rewritten code adds to the user's."""

ITEM = PREFIX + "item"
"""The first parameter of every function that is made from a block or an operand."""

_FREE_READS = ("LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")
_OPERATOR_INSTRUCTIONS = ("BINARY_OP", "COMPARE_OP", "CONTAINS_OP")


def is_block(code: CodeType) -> bool:
    """Whether the rewrite made this code from a block or an operand of the user's function."""
    return code.co_varnames[:1] == (ITEM,)


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of the functions defined in it at any depth."""
    yield code
    for item in code.co_consts:
        if isinstance(item, CodeType):
            yield from nested_codes(item)


def global_names(code: CodeType) -> dict[str, None]:
    """Every name that the code or a function in it may look up as a global."""
    return dict.fromkeys(name for inner in nested_codes(code) for name in inner.co_names)


@functools.lru_cache(maxsize=1024)
def assigned_cells(code: CodeType) -> frozenset[str]:
    """The variables of enclosing functions that the code, or a function in it, sets or deletes."""
    stores = (dis.opmap["STORE_DEREF"], dis.opmap["DELETE_DEREF"])
    return frozenset(
        instruction.argval
        for inner in nested_codes(code)
        if inner.co_freevars and not set(stores).isdisjoint(inner.co_code[::2])
        for instruction in dis.get_instructions(inner)
        if instruction.opcode in stores and instruction.argval in inner.co_freevars
    )


@functools.lru_cache(maxsize=1024)
def lines_that_read(code: CodeType, name: str, is_cell: bool) -> tuple[int, ...]:
    """The lines that read this global, or with ``is_cell`` this variable of an outer function."""
    reads = _FREE_READS if is_cell else ("LOAD_GLOBAL", "LOAD_NAME")
    lines = [
        step.positions.lineno
        for step in dis.get_instructions(code)
        if step.opname in reads and step.argval == name and step.positions and step.positions.lineno
    ]
    for inner in code.co_consts:
        if isinstance(inner, CodeType) and (not is_cell or name in inner.co_freevars):
            lines += lines_that_read(inner, name, is_cell)
    return tuple(dict.fromkeys(lines))


def is_at_operator(frame: FrameType) -> bool:
    """Whether the frame is running an operator such as ``/`` or ``<``, and not a call."""
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] in _OPERATOR_INSTRUCTIONS


def targets_being_unpacked(frame: FrameType) -> int | None:
    """The number of names to which the frame is unpacking a value just now, if it is."""
    opcode, count = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
    return count if dis.opname[opcode] == "UNPACK_SEQUENCE" else None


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
