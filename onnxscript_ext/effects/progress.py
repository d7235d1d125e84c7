"""Reading how far an iterator or a random generator has been advanced."""

from __future__ import annotations

import ctypes
import functools
import gc
import random
import sys
from collections.abc import Callable, Iterator
from types import GeneratorType
from typing import Any

import numpy as np

from onnxscript_ext.effects.aliases import ByIdentity

_PLAIN_STRUCTS = ("builtins", "itertools", "_collections", "collections")


def position(iterator: Iterator[Any]) -> Any:
    """A value that changes as the iterator itself is advanced, apart from those that it reads."""
    if isinstance(iterator, GeneratorType):
        frame = iterator.gi_frame
        return frame and frame.f_lasti, list(map(ByIdentity, gc.get_referents(iterator)))
    if type(iterator).__module__ not in _PLAIN_STRUCTS:
        return repr(iterator)
    # Python shows nothing of where a `cycle` or an `islice` is, but its struct holds that.
    header = object.__basicsize__
    return ctypes.string_at(id(iterator) + header, type(iterator).__basicsize__ - header)


def sources(iterator: Iterator[Any]) -> list[Any]:
    """The iterators that this one reads, and the functions and variables that it computes with."""
    if isinstance(iterator, GeneratorType):
        return gc.get_referents(iterator)
    if type(iterator).__module__ not in _PLAIN_STRUCTS:
        return []
    held = gc.get_referents(iterator)
    parts = [part for value in held for part in (value if type(value) is tuple else (value,))]
    return [part for part in parts if isinstance(part, Iterator) or callable(part)]


def random_state(value: Any) -> tuple[Callable[[], Any], Callable[[Any], Any]] | None:
    """If the value is a random generator, the functions that get and set its state."""
    if isinstance(value, np.random.Generator):
        value = value.bit_generator
    if isinstance(value, np.random.BitGenerator):
        return lambda: value.state, functools.partial(setattr, value, "state")
    if isinstance(value, np.random.RandomState):
        return functools.partial(value.get_state, legacy=False), value.set_state
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return value.getstate, value.setstate
    torch = sys.modules.get("torch")
    if type(value) is getattr(torch, "Generator", False):
        assert torch is not None
        return lambda: value.get_state().numpy(), lambda old: value.set_state(torch.tensor(old))
    return None
