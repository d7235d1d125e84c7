"""Checking what a cell is given, so that a mistake is named in the cell's own terms."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnxscript_ext import Error, ShapeError


def checked_weight(name: str, weight: Any, *wanted: int | str) -> Any:
    """The weight, or None, if it has the wanted shape. A size given by name may be any."""
    if weight is None:
        return None
    shape = _shape_of(name, weight)
    if len(shape) != len(wanted) or any(
        isinstance(size, int) and isinstance(other, int) and size != other
        for size, other in zip(shape, wanted, strict=True)
    ):
        raise ShapeError(f"`{name}` must have the shape {_text(wanted)}, but has {_text(shape)}")
    return usable_weight(name, weight)


def usable_weight(name: str, weight: Any) -> Any:
    """The weight, or None, as a script can use it."""
    if weight is not None:
        _shape_of(name, weight)
    return as_array(name, weight) if hasattr(weight, "detach") else weight


def hidden_size_of(weight_ih: Any, weight_hh: Any, gates: int, *, projected: bool = False) -> int:
    """The size that the weights were most likely meant to have, even if one of them is wrong."""
    ih, hh = _shape_of("weight_ih", weight_ih), _shape_of("weight_hh", weight_hh)
    if len(hh) != 2 or not all(isinstance(size, int) and size > 0 for size in hh):
        rows = "hidden_size" if gates == 1 else f"{gates} * hidden_size"
        wanted = _text((rows, "proj_size" if projected else "hidden_size"))
        raise ShapeError(f"`weight_hh` must have a fixed shape {wanted}, but has {_text(hh)}")
    if not projected and max(hh) == gates * min(hh):  # Right, or only transposed.
        return int(min(hh))
    guesses = [size for size in (*ih[:1], hh[0]) if isinstance(size, int) and size % gates == 0]
    return int(guesses[-1 if projected else 0] // gates if guesses else hh[1])


def check_operands(cell: Any, h: Any, x: Any) -> None:
    """Refuse a state or an input that does not fit the cell's weights."""
    for name, role, tensor in ("weight_ih", "input", x), ("weight_hh", "state", h):
        shape, wanted = getattr(tensor, "shape", ()), getattr(cell, name).shape[1]
        if isinstance(shape, tuple) and not shape:
            raise ShapeError(f"the {role} of this cell must be one tensor with an axis of features")
        if isinstance(shape[-1], int) and isinstance(wanted, int) and shape[-1] != wanted:
            raise ShapeError(f"`{name}` takes {wanted} features, but the {role} has {shape[-1]}")
    if isinstance(h.ndim, int) and isinstance(x.ndim, int) and x.ndim < h.ndim:
        raise ShapeError(
            f"the state of this cell has {h.ndim} axes, and its input only {x.ndim}; "
            "at each step both should be [batch, features]"
        )


def numpy_dtype(dtype: Any) -> np.dtype[Any]:
    """NumPy's dtype for a dtype of NumPy or of a tensor, or for a type such as ``FLOAT``."""
    code: Any = getattr(dtype, "dtype", None)
    try:
        found: np.dtype[Any] = np.dtype(code.numpy() if hasattr(code, "numpy") else dtype)
    except (TypeError, ValueError):
        raise Error(f"{dtype!r} is not a dtype of NumPy or ONNX; use NumPy arrays") from None
    return found


def as_array(name: str, tensor: Any) -> Any:
    """A copy of one of PyTorch's tensors, which later training leaves alone."""
    try:
        return tensor.detach().cpu().numpy().copy()
    except (TypeError, RuntimeError) as error:
        raise Error(f"`{name}` cannot be read as a NumPy array: {error}") from None


def _shape_of(name: str, weight: Any) -> tuple[Any, ...]:
    if not hasattr(weight, "shape"):
        raise Error(f"`{name}` must be an array or a tensor, but is {weight!r:.60}")
    return tuple(weight.shape)


def _text(shape: tuple[Any, ...]) -> str:
    return f"[{', '.join(str(size) if isinstance(size, int | str) else '?' for size in shape)}]"
