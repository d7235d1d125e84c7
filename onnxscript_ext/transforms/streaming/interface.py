"""What a caller must know of a model of chunks."""

from __future__ import annotations

from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np

from onnxscript_ext.dims.algebra import Dim
from onnxscript_ext.shapes.types import TensorType
from onnxscript_ext.transforms.streaming.frames import Shape, resized
from onnxscript_ext.transforms.streaming.lengths import Timing, length_at


@dataclass(frozen=True)
class Signal:
    """An input or output with a time axis.

    A chunk of ``n`` frames has ``n * rate`` of its frames along ``axis``. The first ``delay``
    frames of the stream are not part of the whole's result.
    """

    axis: int
    rate: Fraction
    delay: int
    shape: Shape = field(repr=False)
    """Its shape in the model of the whole sequence."""
    dtype: np.dtype[Any] = field(repr=False)

    def shape_for(self, chunk: Dim) -> Shape:
        """Its shape in a chunk of so many frames."""
        return resized(self.shape, self.axis, chunk * self.rate.numerator // self.rate.denominator)

    def length(self, total: int) -> int:
        """How many frames it has in all, if the sequence has ``total``."""
        return int(length_at(self.shape[self.axis], total))

    def described(self) -> dict[str, Any]:
        return {
            "axis": self.axis,
            "rate": [self.rate.numerator, self.rate.denominator],
            "delay": self.delay,
            "length": str(self.shape[self.axis]),
        }


@dataclass(frozen=True)
class Interface:
    """The inputs and outputs of a model of chunks."""

    timing: Timing
    chunk: int | None
    inputs: dict[str, Signal]
    steady: dict[str, TensorType]
    """The inputs that have no time axis."""
    outputs: dict[str, Signal]
    states: dict[str, TensorType]
    growing: frozenset[str]
    """The symbols of the sizes of caches, which start at 0."""
    length: str
    """The name of the input that tells the total."""

    def described(self) -> dict[str, Any]:
        """All of it as plain data, for the model's metadata."""
        return {
            "axis": self.timing.symbol,
            "multiple": self.timing.multiple,
            "shortest": self.timing.shortest,
            "chunk": self.chunk,
            "length": self.length,
            "inputs": {name: signal.described() for name, signal in self.inputs.items()},
            "outputs": {name: signal.described() for name, signal in self.outputs.items()},
            "state": list(self.states),
            "growing": sorted(self.growing),
        }
