"""What an engine must do, and which one is running."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy.typing as npt
import onnx_ir as ir

if TYPE_CHECKING:
    from onnxscript_ext.shapes.types import Dims
    from onnxscript_ext.tensors.tensor import Concrete, Tensor

T = TypeVar("T")


class Engine:
    """Carries out operators on tensors. It is a `Tracer` or an `Eager`."""

    def __init__(self) -> None:
        self._states: dict[type, Any] = {}

    def state(self, owner: type[T]) -> T:
        """This engine's one instance of ``owner``, which is made at first use with no arguments.

        A higher layer keeps here whatever must last for one eager call or one attempt at a
        conversion, so the engine need not know of that layer.
        """
        if owner not in self._states:
            self._states[owner] = owner()
        state: T = self._states[owner]
        return state

    def version_for(self, domain: str, version: int | None) -> int:
        """The version at which to carry out a call made at ``version``, or made by us if None."""
        raise NotImplementedError

    def run(
        self,
        operator: tuple[str, str, int],
        inputs: Sequence[Tensor | None],
        attributes: Sequence[ir.Attr],
        outputs: int,
    ) -> list[Tensor]:
        """Carry out the operator, given as domain, name and version."""
        raise NotImplementedError

    def shape_of_empty(self, tensor: Concrete) -> Dims:
        """The shape that a value with no elements is taken to have."""
        raise NotImplementedError

    def known(self, tensor: Tensor) -> npt.NDArray[Any] | None:
        """The tensor's value, if it can be had now."""
        raise NotImplementedError


_current: contextvars.ContextVar[Engine | None] = contextvars.ContextVar("engine", default=None)

active_engine = _current.get
"""The engine of the script that this thread is in, or None outside any."""


@contextlib.contextmanager
def running(engine: Engine) -> Iterator[None]:
    """Make the engine this thread's for a while."""
    token = _current.set(engine)
    try:
        yield
    finally:
        _current.reset(token)
