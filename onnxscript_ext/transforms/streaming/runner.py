"""What `stream` returns, and running it from Python."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import onnx

from onnxscript_ext.dims.algebra import Dim, substitute, symbols_of
from onnxscript_ext.dims.expr import name_of
from onnxscript_ext.errors import Error, require
from onnxscript_ext.runtime.sessions import Session
from onnxscript_ext.shapes.types import dims_of, format_dims, symbols_in
from onnxscript_ext.spelling import offer
from onnxscript_ext.transforms.streaming.interface import Interface, Signal

Arrays = dict[str, np.ndarray]


class Stream:
    """A model of chunks, and what its caller must know.

    Attributes:
        model: The ONNX model. Each input of its state is fed from the output called ``new_`` and
            the same name.
        multiple: A chunk is any positive multiple of so many frames.
        chunk: The size of every chunk, if that is fixed.
        inputs: The ``axis`` and ``rate`` of each input that has a time axis.
        outputs: The ``axis``, ``rate`` and ``delay`` of each output.
    """

    def __init__(self, model: onnx.ModelProto, interface: Interface) -> None:
        self.model, self.interface = model, interface
        self.multiple, self.chunk = interface.timing.multiple, interface.chunk
        self.inputs, self.outputs = interface.inputs, interface.outputs

    def __repr__(self) -> str:
        return f"Stream(multiple={self.multiple}, chunk={self.chunk}, outputs={self.outputs})"

    def initial_state(self, **sizes: int) -> Arrays:
        """The state before the first chunk: zeros, given the size of each symbol, as ``B=1``."""
        interface = self.interface
        known = {name for t in interface.steady.values() for name in symbols_in(t)}
        known |= {n for s in self.inputs.values() for dim in s.shape for n in symbols_of(dim)}
        for name, size in sizes.items():
            if name not in known:
                raise Error(f"no input has the symbol {name!r}; {offer(name, known, 'symbols')}")
            if not isinstance(size, int | np.integer) or size < 1:
                raise Error(f"the size {name} must be a positive whole number, not {size!r}")
        sizes = {name: int(n) for name, n in sizes.items()} | dict.fromkeys(interface.growing, 0)
        return {
            name: np.zeros(_fixed(dims_of(state), sizes), require(state.dtype, name).numpy())
            for name, state in interface.states.items()
        }

    def start(self, **steady: Any) -> Run:
        """Begin a sequence. Inputs that have no time axis are given here or to `Run.push`."""
        return Run(self, steady)

    @functools.cached_property
    def session(self) -> Session:
        """The model in onnxruntime, which all runs share."""
        return Session(self.model)


class Run:
    """One sequence on its way through a stream. It takes pieces of any length."""

    def __init__(self, stream: Stream, steady: Mapping[str, Any]) -> None:
        self._stream, self._interface = stream, stream.interface
        self._sizes: dict[str, int] = {}
        self._steady: Arrays = {}
        self._waiting: Arrays = {}
        self._state: Arrays = {}
        self._fed = 0
        self._has_ended = False
        self._accept(steady)

    def push(self, /, **pieces: Any) -> Arrays:
        """Take the next frames of some inputs, and give those of each output that are ready."""
        self._accept(pieces)
        unit = self._stream.chunk or self._stream.multiple
        ready = min(self._held(name) // s.rate for name, s in self._stream.inputs.items())
        return self._advance(ready // unit * unit, None)

    def flush(self) -> Arrays:
        """End the sequence, and give the rest of each output."""
        self._accept({})
        total, unit = self._total(), self._stream.chunk or self._stream.multiple
        outputs = self._stream.outputs.values()
        needed = max((s.length(total) + s.delay) / s.rate for s in outputs) if total else 0
        results = self._advance(max(math.ceil((needed - self._fed) / unit), 0) * unit, total)
        self._has_ended = True
        return results

    def _accept(self, given: Mapping[str, Any]) -> None:
        """Check all the arrays, and only then keep them, so that a mistake loses nothing."""
        if self._has_ended:
            raise Error("this sequence has ended; call start() for the next")
        sizes = dict(self._sizes)
        arrays = {name: self._checked(name, value, sizes) for name, value in given.items()}
        self._sizes = sizes
        for name, array in arrays.items():
            if name in self._interface.steady:
                self._steady[name] = array
            elif name in self._waiting:
                axis = self._stream.inputs[name].axis
                self._waiting[name] = np.concatenate([self._waiting[name], array], axis)
            else:
                self._waiting[name] = array

    def _checked(self, name: str, value: Any, sizes: dict[str, int]) -> np.ndarray:
        signal, steady = self._stream.inputs.get(name), self._interface.steady
        if signal is None and name not in steady:
            names = [*self._stream.inputs, *steady]
            raise Error(f"the stream has no input {name!r}; {offer(name, names, 'inputs')}")
        dims = signal.shape if signal else dims_of(steady[name])
        dtype = signal.dtype if signal else require(steady[name].dtype, name).numpy()
        array = np.asarray(value)
        if not np.can_cast(array.dtype, dtype, "same_kind"):
            raise Error(f"`{name}` must hold {dtype}, not {array.dtype}")
        fits = array.ndim == len(dims)
        for axis, (dim, size) in enumerate(zip(dims, array.shape, strict=False)):
            if signal is None or axis != signal.axis:
                symbol = name_of(dim)
                wanted = sizes.setdefault(symbol, size) if symbol else dim
                fits = fits and (wanted == size or not isinstance(wanted, int))
        if not fits:
            earlier = "".join(f", with {symbol} = {size}" for symbol, size in self._sizes.items())
            raise Error(
                f"`{name}` must have the shape {format_dims(dims)}{earlier}, "
                f"but has {format_dims(array.shape)}"
            )
        return array.astype(dtype)  # A copy, as the caller may fill its buffer again.

    def _held(self, name: str) -> int:
        waiting = self._waiting.get(name)
        return 0 if waiting is None else int(waiting.shape[self._stream.inputs[name].axis])

    def _total(self) -> int:
        """The length of the sequence of which the inputs have had all their frames."""
        inputs, timing = self._stream.inputs, self._interface.timing
        had = {name: int(self._fed * s.rate) + self._held(name) for name, s in inputs.items()}
        near = min(had[name] // s.rate for name, s in inputs.items())
        for total in range(max(near - timing.multiple, 0), near + timing.multiple + 1):
            if all(s.length(total) == had[name] for name, s in inputs.items()):
                if 0 < total < timing.shortest:
                    raise Error(
                        f"the sequence has {total} frames, but this model needs {timing.shortest}"
                    )
                return total
        counts = [f"`{n}` has had {had[n]} of {s.shape[s.axis]}" for n, s in inputs.items()]
        raise Error(f"the frames so far make no whole sequence: {', '.join(counts)}")

    def _advance(self, count: int, total: int | None) -> Arrays:
        """Feed so many frames. Past the ``total``, if that is given, they are zeros."""
        outputs, size = self._stream.outputs, self._stream.chunk or count
        parts = [self._call(size, total) for _ in range(count // size if count else 0)]
        if not parts:
            sizes = dict.fromkeys(self._unseen(outputs.values()), 0) | self._sizes
            return {n: np.zeros(_fixed(s.shape_for(0), sizes), s.dtype) for n, s in outputs.items()}
        return {n: np.concatenate([part[n] for part in parts], s.axis) for n, s in outputs.items()}

    def _unseen(self, signals: Iterable[Signal]) -> set[str]:
        return {name for s in signals for dim in s.shape_for(0) for name in symbols_of(dim)}

    def _call(self, count: int, total: int | None) -> Arrays:
        stream, interface = self._stream, self._interface
        if missing := [name for name in interface.steady if name not in self._steady]:
            raise Error(f"the input `{missing[0]}` is missing; give it to start() or push()")
        feeds = {**self._steady, **(self._state or stream.initial_state(**self._sizes))}
        if total is not None:
            feeds[interface.length] = np.array(total, np.int64)
        rest = {}
        for name, signal in stream.inputs.items():
            size = int(count * signal.rate)
            feeds[name], rest[name] = np.split(self._waiting[name], [size], signal.axis)
            if lacking := size - feeds[name].shape[signal.axis]:
                pads = [(0, lacking * (k == signal.axis)) for k in range(len(signal.shape))]
                feeds[name] = np.pad(feeds[name], pads)
        names = [*stream.outputs, *(f"new_{name}" for name in interface.states)]
        results = dict(zip(names, stream.session.run(feeds), strict=True))
        ready = {}
        for name, signal in stream.outputs.items():
            first = int(self._fed * signal.rate) - signal.delay
            end = None if total is None else max(signal.length(total) - first, 0)
            ready[name] = results[name][
                (slice(None),) * signal.axis + (slice(max(-first, 0), end),)
            ]
        self._state = {name: results[f"new_{name}"] for name in interface.states}
        self._waiting, self._fed = rest, self._fed + count
        return ready


def _fixed(dims: Iterable[Dim | None], sizes: Mapping[str, int]) -> list[int]:
    shape = []
    for dim in dims:
        size = substitute(dim or 0, sizes)
        if not isinstance(size, int):
            name = min(size.names)
            raise Error(f"the size {name} is needed, as in initial_state({name}=1)")
        shape.append(size)
    return shape
