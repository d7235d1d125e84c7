"""Values with two time axes, such as attention's scores and masks.

Such a value is not computed where it is made. It is a recipe, which is carried out once a product
with the values shows which keys a chunk of queries needs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from onnxscript_ext.errors import Declined, require
from onnxscript_ext.tensors.axes import unsqueeze
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.transforms.streaming.clock import Clock, scaled
from onnxscript_ext.transforms.streaming.frames import Frames
from onnxscript_ext.transforms.streaming.patterns import Band, Pattern

NOT_CAUSAL = "it lets a frame attend to all later ones, as far as its mask can be proved"


@dataclass(frozen=True, eq=False)
class Pairs:
    """A value whose last two axes count queries and keys."""

    compute: Callable[[Block], Tensor]
    pattern: Pattern
    queries: tuple[Frames, ...] = ()
    keys: tuple[Frames, ...] = ()
    """The frames that ``compute`` reads along each of the axes."""


class Block:
    """The queries of one call, and the keys that they may attend to."""

    def __init__(
        self, clock: Clock, band: Band, queries: Sequence[Frames], keys: Sequence[Frames]
    ) -> None:
        if band.ahead is None:
            raise Declined(NOT_CAUSAL)
        self.clock, self.rate, self._length = clock, keys[0].rate, keys[0].length
        for frames in (*queries, *keys):
            is_alike = not frames.is_folded and frames.rate == self.rate
            require(is_alike, "its queries and keys do not have the same frames")
        self._key_delay = max(frames.delay for frames in keys)
        self.delay = max([self._key_delay + band.ahead, *(frames.delay for frames in queries)])
        self._history = None if band.back is None else band.back + self.delay - self._key_delay
        self.query_positions = unsqueeze(clock.positions(self.rate, self.delay), [1])
        if self._history is None:
            end = clock.start(self.rate, self._key_delay) + scaled(clock.count, self.rate)
            self.key_positions = apply("Range", -self._key_delay, end, 1)
        else:
            self.key_positions = clock.positions(self.rate, self._key_delay, self._history)

    @property
    def distances(self) -> Tensor:
        """How far each key lies behind each query."""
        return apply("Sub", self.query_positions, self.key_positions)

    @property
    def real_keys(self) -> Tensor:
        """Which keys lie inside the sequence."""
        return self.clock.inside(self.key_positions, self._length)

    def within(self, positions: Tensor) -> Tensor:
        """The positions, with 0 for those outside the sequence."""
        return apply("Where", self.clock.inside(positions, self._length), positions, 0)

    def of(self, pairs: Pairs) -> Tensor:
        return self.clock.once((self, pairs), lambda: pairs.compute(self))

    def as_queries(self, frames: Frames) -> Tensor:
        return self.clock.delayed(frames, self.delay).tensor

    def as_keys(self, frames: Frames) -> Tensor:
        """The frames with their cache. Those outside the sequence are 0, as 0 times NaN is NaN."""
        clock = self.clock
        cleaned = clock.masked(clock.delayed(frames, self._key_delay))
        if self._history is None:
            return clock.once(("cache", cleaned), lambda: clock.with_all_history(cleaned))
        return clock.with_history(cleaned, self._history)

    def operand(self, value: Any) -> Any:
        """What an elementwise operator reads for one of its inputs."""
        if isinstance(value, Frames):
            return self.as_keys(value) if value.axis_from_end == -1 else self.as_queries(value)
        return self.of(value) if isinstance(value, Pairs) else value
