"""The two ways to carry out an operator: record a node, or run its kernel."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy.typing as npt
import onnx_ir as ir

if TYPE_CHECKING:
    from onnxscript_ext.shapes.types import Dims
    from onnxscript_ext.tensors.tensor import Concrete, Tensor


class Engine(Protocol):
    """A `Tracer` or an `Eager`."""

    def version_for(self, domain: str, version: int | None) -> int:
        """The version at which to carry out a call made at ``version``, or made by us if None."""

    def run(
        self,
        operator: tuple[str, str, int],
        inputs: Sequence[Tensor | None],
        attributes: Sequence[ir.Attr],
        outputs: int,
    ) -> list[Tensor]:
        """Carry out the operator, given as domain, name and version."""

    def shape_of_empty(self, tensor: Concrete) -> Dims:
        """The shape that a value with no elements is taken to have."""

    def known(self, tensor: Tensor) -> npt.NDArray[Any] | None:
        """The tensor's value, if it can be had now."""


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
