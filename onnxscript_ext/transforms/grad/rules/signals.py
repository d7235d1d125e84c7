"""Gradients of Fourier transforms, whose last axis holds the real and the imaginary part."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnxscript_ext.numpy_api import layout
from onnxscript_ext.numpy_api.algebra.complex_pairs import ComplexPair
from onnxscript_ext.operators.versions import DFT_AXIS_IS_INPUT_SINCE
from onnxscript_ext.tensors.axes import unsqueeze
from onnxscript_ext.tensors.operators import call_operator
from onnxscript_ext.tensors.sizes import integer, size_of
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.transforms.grad.rules.support import (
    along,
    as_dtype_of,
    attributes_of,
    inputs_of,
    op,
)
from onnxscript_ext.transforms.grad.table import Step, expansion, rule


@rule("DFT")
def _dft(step: Step, g: Any) -> list[Any]:
    """The transform in the other direction, with the scale of this one."""
    (x, length), given = inputs_of(step, 2), attributes_of(step)
    axis = step.operand("axis")
    if isinstance(axis, Tensor):
        raise step.refusal("its axis is known only at run time")
    if axis is None:
        axis = -2 if step.call.opset >= DFT_AXIS_IS_INPUT_SINCE else 1
    axis = int(np.ravel(axis)[0]) % step.rank(x)
    size = size_of(x, axis)
    count = size if length is None else integer(length, "the length")
    signal: Any = g[..., 0] if size_of(g, -1) == 1 else ComplexPair(g[..., 0], g[..., 1])
    back: Any
    if not given["inverse"]:
        back = np.fft.ifft(signal, count, axis, norm="forward")
    elif not given["onesided"]:
        back = np.fft.fft(signal, axis=axis, norm="forward")
    else:  # Each frequency but the first and the middle one stood for its mirror image too.
        back, count = np.fft.rfft(signal, axis=axis, norm="forward"), size_of(g, axis)
        frequencies = layout.positions(count // 2 + 1)
        uses = 1 + as_dtype_of((frequencies > 0) & (2 * frequencies < count), g)
        back = back * along(uses, axis, back.real)
    both: Any = np.stack([back.real, back.imag], -1)
    parts = as_dtype_of(both[..., : size_of(x, -1)], g)
    return [op("Pad", parts, [0, size - size_of(parts, axis)], None, [axis])]


@expansion("STFT")
def _stft(step: Step) -> Any:
    signal, hop, window, length = inputs_of(step, 4)
    if step.rank(signal) == 2:  # onnxruntime takes a real signal without its last axis.
        signal = unsqueeze(signal, [2])
    hop = integer(hop, "the step")
    size = size_of(window, 0) if length is None else integer(length, "the length")
    starts = layout.positions((size_of(signal, 1) - size) // hop + 1) * hop
    frames = layout.taken(signal, unsqueeze(starts, [1]) + layout.positions(size), 1)
    if window is not None:
        frames = frames * unsqueeze(window, [1])
    version = max(step.call.opset, DFT_AXIS_IS_INPUT_SINCE)
    onesided = attributes_of(step)["onesided"]
    return call_operator("", "DFT", version, [frames, None, 2], {"onesided": onesided})
