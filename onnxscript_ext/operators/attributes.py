"""Python values as attributes of a node."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from onnxscript_ext.errors import Refusal

LARGEST_CONSTANT = 64
"""The most elements that a Constant node holds.

More make an initializer, since an attribute is never moved to external data.
"""

_Type = ir.AttributeType


def make_attribute(name: str, value: Any, wanted: ir.AttributeType | None) -> ir.Attr:
    """An attribute of the wanted type, or of the value's own if the operator has no schema."""
    try:
        if isinstance(value, ir.Attr):
            return ir.Attr(name, value.type, value.value)
        if wanted is not None and wanted in _SCALARS:
            return ir.Attr(name, wanted, _SCALARS[wanted](value))
        if wanted is not None and wanted in _LISTS and not isinstance(value, str | bytes):
            return ir.Attr(name, wanted, [_LISTS[wanted](item) for item in value])
        if wanted is None and isinstance(value, np.ndarray):
            return ir.AttrTensor(name, _tensor(value))
        if wanted not in _LISTS:
            plain = value.item() if isinstance(value, np.generic) else value
            return ir.convenience.convert_attribute(name, plain, wanted)
    except (TypeError, ValueError, OverflowError):
        pass
    kind = "an ONNX attribute" if wanted is None else wanted.name
    raise Refusal(f"the attribute `{name}` must be {kind}, but is {value!r:.80}")


def _integer(value: Any) -> int:
    if isinstance(value, np.dtype | type):  # As in op.Cast(x, to=FLOAT) or to=np.float32.
        dtype = getattr(value, "dtype", None)
        return int(dtype if isinstance(dtype, int) else ir.DataType.from_numpy(np.dtype(value)))
    return int(np.int64(int(value) if isinstance(value, np.bool_) else operator.index(value)))


def _real(value: Any) -> float:
    if not isinstance(value, numbers.Real | np.ndarray):
        raise TypeError
    return float(value)


def _text(value: Any) -> str:
    if not isinstance(value, str | bytes):
        raise TypeError
    return value.decode() if isinstance(value, bytes) else str(value)


def _tensor(value: Any) -> ir.TensorProtocol:
    if isinstance(value, onnx.TensorProto):
        return ir.serde.deserialize_tensor(value)
    if isinstance(value, np.ndarray) and value.size <= LARGEST_CONSTANT:
        value = value.copy()  # A larger one becomes a weight, which is watched for changes.
    return ir.tensor(np.asarray(value) if isinstance(value, np.generic) else value)


_SCALARS: dict[ir.AttributeType | None, Callable[[Any], Any]] = {
    _Type.INT: _integer,
    _Type.FLOAT: _real,
    _Type.STRING: _text,
    _Type.TENSOR: _tensor,
}
_LISTS: dict[ir.AttributeType | None, Callable[[Any], Any]] = {
    _Type.INTS: _integer,
    _Type.FLOATS: _real,
    _Type.STRINGS: _text,
    _Type.TENSORS: _tensor,
}
