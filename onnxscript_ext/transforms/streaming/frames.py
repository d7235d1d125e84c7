"""What stands for a value of the whole model while the model of chunks is traced.

A value that does not depend on time is a plain tensor. The others are here, and in `pairs`.
"""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from onnxscript_ext.dims.algebra import Dim
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.transforms.streaming.courses import Course

Shape = tuple[Dim, ...]


class TotalSize:
    """A value that is computed from the length of the whole sequence, which no chunk knows."""


@dataclass(frozen=True, eq=False)
class Frames:
    """The part of a value that one call computes.

    A call that is fed frames ``t`` to ``t + n`` of the sequence holds frames ``t * rate - delay``
    to ``(t + n) * rate - delay`` of the value. Those before 0, or from ``length`` on, hold
    anything, even NaN. None from ``length`` on comes before a call that is fed past the end.
    """

    tensor: Tensor
    shape: Shape
    """The shape of the whole value."""
    axis: int
    length: Dim
    rate: Fraction
    delay: int
    folds: tuple[Dim, Dim] = (1, 1)
    """The sizes that are merged into the axis before and after time, as in ``[B*T, C]``."""
    is_uniform: bool = False
    """Whether all frames are alike, so that any delay suits them."""
    course: Course | None = None
    """Bounds on the elements, if they are computed from positions."""
    table: np.ndarray | None = None
    """The constant of which the frames are the first rows."""

    @property
    def is_folded(self) -> bool:
        return self.folds != (1, 1)

    @property
    def axis_from_end(self) -> int:
        return self.axis - len(self.shape)


@dataclass(frozen=True, eq=False)
class Padded:
    """Frames with padding round them, which is not made until it is read.

    A window that reads it thus pays no delay for padding in front.
    """

    frames: Frames
    before: int = 0
    """If negative, so many frames are dropped."""
    after: Dim = 0
    mode: str = "constant"
    fill: Any = 0
    """The number or scalar that pads in the mode "constant"."""
    parts: tuple[Tensor | None, Tensor | None] = (None, None)
    """What is put in front and behind in the mode "parts"."""

    @property
    def shape(self) -> Shape:
        frames = self.frames
        return resized(frames.shape, frames.axis, frames.length + self.before + self.after)


@dataclass(frozen=True, eq=False)
class Head:
    """The first ``count`` frames of a value, which can be put in front of another."""

    frames: Frames
    count: int


def resized(shape: Shape, axis: int, size: Dim) -> Shape:
    """The shape with another size on one axis."""
    return (*shape[:axis], size, *shape[axis + 1 :])
