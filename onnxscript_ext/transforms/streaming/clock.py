"""The state of the model of chunks, and where in the sequence a call is."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from fractions import Fraction
from typing import Any, TypeVar

import numpy as np
import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim, symbol, symbols_of
from onnxscript_ext.errors import Declined, require
from onnxscript_ext.graphs.constants import TO_THE_END
from onnxscript_ext.graphs.names import NameSupply
from onnxscript_ext.numpy_api.kernels import kernel
from onnxscript_ext.shapes.types import TensorType, symbols_in
from onnxscript_ext.tensors.axes import unsqueeze
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.sizes import Number, compute_size, larger, smaller
from onnxscript_ext.tensors.tensor import Concrete, Tensor
from onnxscript_ext.transforms.streaming.frames import Frames, Shape, resized
from onnxscript_ext.transforms.streaming.lengths import Timing, length_at

T = TypeVar("T")


def cut(tensor: Tensor, axis: int, start: int, dropped: int = 0) -> Tensor:
    """The tensor from ``start`` on, without its last ``dropped`` frames."""
    if not start and not dropped:
        return tensor
    return apply("Slice", tensor, [start], [-dropped or TO_THE_END], [axis])


def along(vector: Tensor, frames: Frames) -> Tensor:
    """A vector with an item for each frame, shaped to broadcast against the frames."""
    return unsqueeze(vector, range(1, -frames.axis_from_end))


def scaled(count: Number, rate: Fraction) -> Number:
    """``count * rate``, which is known to be whole."""
    if isinstance(count, int):
        return int(count * rate)
    count = count if rate.numerator == 1 else count * rate.numerator
    return count if rate.denominator == 1 else apply("Div", count, rate.denominator)


class Clock:
    """Adds the inputs and outputs that carry a stream from one call to the next.

    ``count`` is the number of the sequence's frames that a call is fed.
    """

    def __init__(self, tracer: Tracer, timing: Timing, names: NameSupply, count: Number) -> None:
        self.tracer, self.timing, self.count, self._names = tracer, timing, count, names
        self._symbols = {
            name
            for value in tracer.builder.root.inputs
            for name in symbols_in(tracer.builder.inferencer.type_of(value))
        }
        self._made: dict[Hashable, Any] = {}
        self.states: dict[str, TensorType] = {}
        self.updates: dict[str, Tensor] = {}
        self.growing: set[str] = set()
        """The symbols of the sizes of caches that grow."""
        self.length_name = names.take("length")
        given = tracer.input(self.length_name, TensorType(ir.DataType.INT64, ()))
        self.position, self.advance = self.state("position", ir.DataType.INT64, ())
        # Until the end is known, any total will do that lies beyond this call.
        beyond = self.position + (count + timing.shortest + timing.multiple)
        self._total = apply("Where", given < 0, beyond, given)

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """What ``make`` gave the first time that it came with this key."""
        if key not in self._made:
            self._made[key] = make()
        made: T = self._made[key]
        return made

    # State

    def state(
        self, role: str, element: ir.DataType | None, shape: Shape
    ) -> tuple[Tensor, Callable[[Tensor], None]]:
        """A new input that starts as zeros, and the function that sets it for the next call."""
        for dim in shape:
            is_known = symbols_of(dim) <= (self._symbols - {self.timing.symbol}) | self.growing
            require(is_known, f"its state would have a size, {dim}, that no input tells")
        require(element != ir.DataType.STRING, "its state would hold strings")
        name = self._names.take(f"state_{role}")
        self.states[name] = TensorType(element, shape)
        tensor = self.tracer.input(name, self.states[name])
        return tensor, lambda new: self.updates.__setitem__(name, new)

    def with_history(self, frames: Frames, history: int) -> Tensor:
        """The frames, behind so many that came before them. Those start as zeros."""
        if history <= 0:
            return cut(frames.tensor, frames.axis, -history)

        def make() -> Tensor:
            shape = resized(frames.shape, frames.axis, history)
            past, update = self.state("frames", frames.tensor.element, shape)
            joined = apply("Concat", past, frames.tensor, axis=frames.axis)
            update(cut(joined, frames.axis, -history))
            return joined

        return self.once(("history", frames, history), make)

    def with_all_history(self, frames: Frames) -> Tensor:
        """The frames, behind all that came before them."""
        name = self.once(("past", frames.rate), self._new_growing_symbol)
        shape = resized(frames.shape, frames.axis, symbol(name))
        past, update = self.state("cache", frames.tensor.element, shape)
        joined = apply("Concat", past, frames.tensor, axis=frames.axis)
        update(joined)
        return joined

    def _new_growing_symbol(self) -> str:
        (name,) = self.tracer.builder.inferencer.fresh("past").names
        self.growing.add(name)
        return name

    def delayed(self, frames: Frames, delay: int) -> Frames:
        """The same value with at least this delay."""
        extra = delay - frames.delay
        if extra <= 0:
            return frames
        if frames.is_uniform:
            return dataclasses.replace(frames, delay=delay)

        def make() -> Frames:
            apart = self._unfolded(frames)
            tensor = cut(self.with_history(apart, extra), apart.axis, 0, extra)
            if frames.is_folded:
                tensor = self.reshape(tensor, frames.shape)
            return dataclasses.replace(frames, tensor=tensor, delay=delay)

        return self.once(("delayed", frames, delay), make)

    def aligned(self, values: Sequence[Any]) -> list[Any]:
        """The values, with the frames among them at one delay."""
        streams = [value for value in values if isinstance(value, Frames)]
        varying = [frames for frames in streams if not frames.is_uniform]
        is_alike = len({(frames.rate, frames.folds) for frames in varying}) <= 1
        require(is_alike, "its inputs do not have the same frames")
        delay = max(frames.delay for frames in streams)
        return [self.delayed(v, delay) if isinstance(v, Frames) else v for v in values]

    def frames(self, tensor: Tensor, shape: Shape, rate: Fraction, delay: int) -> Frames:
        """A result with one time axis, held back until its frames are sure to exist."""
        axes = self.timing.axes(shape)
        require(len(axes) == 1, f"its result has {len(axes) or 'no'} time axes")
        length = shape[axes[0]]
        is_even = self.timing.rate(length) == rate
        require(is_even, f"it takes a share of the sequence, {length}, that depends on its end")
        frames = Frames(tensor, shape, axes[0], length, rate, delay)
        return self.delayed(frames, self.timing.least_delay(length))

    # Positions

    def start(self, rate: Fraction, delay: int) -> Tensor:
        """The position in the whole of the first frame of this call."""
        start: Tensor = self.once(
            ("start", rate, delay), lambda: scaled(self.position, rate) - delay
        )
        return start

    def positions(self, rate: Fraction, delay: int, history: int = 0, dropped: int = 0) -> Tensor:
        """The position of each frame of this call, with some more before and fewer behind."""

        def make() -> Tensor:
            offsets = apply("Range", -history, scaled(self.count, rate) - dropped, 1)
            return apply("Add", offsets, self.start(rate, delay))

        return self.once(("positions", rate, delay, history, dropped), make)

    def end(self, length: Dim) -> Number:
        """The length of a whole value, or a number beyond this call if that is not yet known."""
        return self.once(("end", length), lambda: length_at(length, self._total, larger, smaller))

    def inside(self, positions: Tensor, length: Dim, first: int = 0) -> Tensor:
        """Which of the positions lie from ``first`` up to ``length``."""
        return apply("And", positions >= first, positions < self.end(length))

    def masked(self, frames: Frames, fill: int = 0) -> Frames:
        """The frames, with a number in place of those that lie outside the whole value."""

        def make() -> Frames:
            apart = self._unfolded(frames)
            inside = self.inside(self.positions(frames.rate, frames.delay), frames.length)
            filler = Concrete(np.array(fill, frames.tensor.dtype.dtype))
            tensor = kernel("Where", along(inside, apart), apart.tensor, filler)
            if frames.is_folded:
                tensor = self.reshape(tensor, frames.shape)
            return dataclasses.replace(frames, tensor=tensor, is_uniform=False, course=None)

        return self.once(("masked", frames, fill), make)

    # Sizes

    def size(self, dim: Dim | None) -> Number:
        """A size that does not depend on time."""
        size = compute_size(self.tracer, dim)
        if size is None:
            raise Declined(f"one of its sizes, {dim}, cannot be computed from a chunk")
        return size

    def reshape(self, tensor: Tensor, shape: Shape) -> Tensor:
        """Give a chunk the shape that this shape of the whole stands for."""
        dims = tensor.dims or ()
        sizes = [
            -1 if self.timing.is_timed(dim) else 0 if dims[k : k + 1] == (dim,) else self.size(dim)
            for k, dim in enumerate(shape)
        ]
        return apply("Reshape", tensor, sizes)

    def _unfolded(self, frames: Frames) -> Frames:
        if not frames.is_folded:
            return frames
        (outer, inner), axis = frames.folds, frames.axis
        shape = (*frames.shape[:axis], outer, frames.length, inner, *frames.shape[axis + 1 :])
        tensor = self.reshape(frames.tensor, shape)
        return dataclasses.replace(frames, tensor=tensor, shape=shape, axis=axis + 1, folds=(1, 1))
