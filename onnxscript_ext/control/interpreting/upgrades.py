"""Writing a node of an older opset as operators of a later one, with the same meaning.

`operators/versions.py` moves arguments between attributes and inputs. This adds the operators that
were renamed, or whose arguments came to mean something else.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscript_ext.operators import versions
from onnxscript_ext.operators.attributes import make_attribute
from onnxscript_ext.operators.schemas import find_schema
from onnxscript_ext.operators.versions import ALLOWZERO_SINCE
from onnxscript_ext.tensors.engines.tracer import current_tracer
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.tensor import Concrete, Tensor

Emit = Callable[[str, list[Tensor | None], list[ir.Attr]], list[Any]]
"""Adds the node that stands for the old one, from its operator, inputs and attributes."""


class NoEquivalent(Exception):
    """The later opset cannot say what the node does."""


@dataclass
class _Call:
    """A node on its way up, which is valid at ``opset``."""

    name: str
    opset: int
    inputs: list[Any]
    attributes: dict[str, Any]
    outputs: int
    finish: Callable[[Tensor], Tensor] | None = None
    """What is still to be done to the first output."""


def upgraded(
    node: ir.Node, inputs: list[Tensor | None], written: int, used: int, emit: Emit
) -> list[Any]:
    """The outputs of a node of the opset ``written``, in a model of the later opset ``used``."""
    attributes = {name: attribute.value for name, attribute in node.attributes.items()}
    outputs = max(k for k, value in enumerate(node.outputs, 1) if value.name or k == 1)
    call = _Call(node.op_type, written, list(inputs), attributes, outputs)
    for name, version, step in _STEPS:
        if call.name == name and call.opset < version <= used:
            _move(call, version - 1)
            step(call)
            call.opset = version
    _move(call, used)
    schema = find_schema("", call.name, used)
    if schema is None or not call.attributes.keys() <= schema.attributes.keys():
        raise NoEquivalent
    made = [make_attribute(k, v, schema.attributes[k].type) for k, v in call.attributes.items()]
    results = emit(call.name, call.inputs, made)
    return [call.finish(results[0]), *results[1:]] if call.finish else results


def _move(call: _Call, opset: int) -> None:
    """Take the call to a later opset, in which only the places of its arguments may differ."""
    source, target = find_schema("", call.name, call.opset), find_schema("", call.name, opset)
    if source is None or target is None:
        raise NoEquivalent
    if source.since != target.since:
        adapted = versions.adapt(source, target, call.inputs, call.attributes)
        if adapted is None:
            raise NoEquivalent
        inputs, call.attributes = adapted
        call.inputs = [_tensor(value, np.float32) for value in inputs]
    call.opset = opset


def _tensor(value: Any, floats: Any) -> Tensor | None:
    """An input that was an attribute. ``floats`` is its dtype, unless it holds integers."""
    if value is None or isinstance(value, Tensor):
        return value
    array = np.asarray(value)
    with np.errstate(over="ignore"):
        return Concrete(array.astype(floats if array.dtype.kind == "f" and array.size else "i8"))


def _like_first(call: _Call, value: float | None) -> Tensor | None:
    if (element := call.inputs[0].element) is None:
        raise NoEquivalent
    return _tensor(value, element.numpy())


def _clip(call: _Call) -> None:
    limit = float(np.finfo(np.float32).max)
    low, high = call.attributes.pop("min", -limit), call.attributes.pop("max", limit)
    call.inputs += [_like_first(call, low), _like_first(call, high)]


def _pad(call: _Call) -> None:
    pads, value = call.attributes.pop("pads"), call.attributes.pop("value", 0.0)
    call.inputs += [_tensor(pads, None), _like_first(call, value)]


def _softmax(call: _Call) -> None:
    """It worked on all axes from ``axis`` on, taken as one."""
    (x,), axis = call.inputs, call.attributes.get("axis", 1)
    call.attributes["axis"] = -1
    if axis != -1 and (x.dims is None or axis != len(x.dims) - 1):
        if current_tracer().plan.opset < ALLOWZERO_SINCE:
            current_tracer().require_opset(ALLOWZERO_SINCE)
        call.inputs = [apply("Flatten", x, axis=axis)]
        call.finish = lambda rows: apply("Reshape", rows, apply("Shape", x), allowzero=1)


def _upsample(call: _Call) -> None:
    _as_resize(call, "floor")


def _resize(call: _Call) -> None:
    """Its nearest neighbour was the one below where it enlarges, and else the one above."""
    scales = call.inputs[1]
    if call.attributes.get("mode", "nearest") != "nearest":
        return _as_resize(call, "floor")
    stored = ir.convenience.get_const_tensor(current_tracer().value_of(scales))
    if stored is None or (factors := stored.numpy()).min() < 1 < factors.max():
        raise NoEquivalent
    return _as_resize(call, "floor" if factors.min() >= 1 else "ceil")


def _as_resize(call: _Call, rounding: str) -> None:
    x, scales = call.inputs
    call.name, call.inputs = "Resize", [x, Concrete(np.zeros(0, np.float32)), scales]
    call.attributes |= {"coordinate_transformation_mode": "asymmetric", "nearest_mode": rounding}


def _scatter(call: _Call) -> None:
    call.name = "ScatterElements"


def _batch_normalization(call: _Call) -> None:
    """More than one output meant training, with other statistics than training has now."""
    if call.outputs > 1 or call.attributes.pop("spatial", 1) != 1:
        raise NoEquivalent


def _split(call: _Call) -> None:
    if not any(sizes is not None for sizes in call.inputs[1:]):
        call.attributes["num_outputs"] = call.outputs


def _top_k(call: _Call) -> None:
    call.inputs.append(_tensor([call.attributes.pop("k")], None))


def _roi_align(call: _Call) -> None:
    call.attributes["coordinate_transformation_mode"] = "output_half_pixel"


def _grid_sample(call: _Call) -> None:
    call.attributes["mode"] = call.attributes.get("mode", "bilinear").removeprefix("bi")


def _dft(call: _Call) -> None:
    call.inputs = [*[*call.inputs, None][:2], _tensor(call.attributes.pop("axis", 1), None)]


_STEPS: list[tuple[str, int, Callable[[_Call], None]]] = [
    ("BatchNormalization", 9, _batch_normalization),
    ("BatchNormalization", 14, _batch_normalization),
    ("Clip", 11, _clip),
    ("DFT", 20, _dft),
    ("GridSample", 20, _grid_sample),
    ("Hardmax", 13, _softmax),
    ("LogSoftmax", 13, _softmax),
    ("Pad", 11, _pad),
    ("Resize", 11, _resize),
    ("RoiAlign", 16, _roi_align),
    ("Scatter", 11, _scatter),
    ("Softmax", 13, _softmax),
    ("Split", 18, _split),
    ("TopK", 10, _top_k),
    ("Upsample", 11, _upsample),
]
"""For an operator and a version, what turns a call of the version before into one of this."""
