"""Calling an operator in a dtype for which onnxruntime may have no kernel.

The call goes round by a wider dtype where that is exact. Failing that, it is composed of other
operators, and failing that it is refused.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import onnx_ir as ir

from onnxscript_ext.errors import Refusal
from onnxscript_ext.operators.schemas import find_schema
from onnxscript_ext.tensors.engines.eager import engine
from onnxscript_ext.tensors.operands import INT64, adapt, cast, operand
from onnxscript_ext.tensors.operators import call_operator
from onnxscript_ext.tensors.tensor import Kind, Tensor, element_of

F = TypeVar("F", bound=Callable[..., Tensor])

WRITTEN_FOR = 18
"""The oldest opset whose operators `kernel` calls. A model that needs to is raised to it."""

_UINT64 = ir.DataType.UINT64


def _elements(codes: str) -> frozenset[ir.DataType]:
    return frozenset(element_of(np.dtype(code)) for code in codes.split())


# onnxruntime runs float16 wherever it has float32, by casts of its own.
_FLOATS, _INTEGERS = "f2 f4 f8", "i1 i2 i4 i8 u1 u2 u4 u8"
KERNELS: dict[str, frozenset[ir.DataType]] = {
    name: _elements(codes)
    for names, codes in {
        "Acos Acosh Asin Asinh Atan Atanh Conv Cosh Det Erf Sinh Softplus Tan": "f2 f4",
        "Gemm": _FLOATS,
        "CumSum Einsum Pow ReduceProd ReduceSum": f"{_FLOATS} i4 i8",
        "MatMul": f"{_FLOATS} i4 i8",  # Its unsigned kernels fail on an empty sum.
        "Trilu": f"{_FLOATS} i4 i8 ?",
        "Range": "f4 f8 i2 i4 i8",
        "ArgMax ArgMin ReduceMax ReduceMin": f"{_FLOATS} i1 i4 i8 u1",
        "TopK": f"{_FLOATS} i1 i2 i4 i8 u1",
        "Where": f"{_FLOATS} i4 i8 u1 O",
        "Clip Max Min": f"{_FLOATS} i1 i4 i8 u1 u4 u8",
        "Pad": f"{_FLOATS} i1 i4 i8 u1 u4 u8 ?",
        "Neg": f"{_FLOATS} i1 i2 i4 i8",
        "Abs Add Greater GreaterOrEqual Less LessOrEqual Mul Sign Sub": f"{_FLOATS} {_INTEGERS}",
        "NonZero": "f2 f4 i4 i8 u1 ?",
        "Unique": f"{_FLOATS} i1 i8 O",
    }.items()
    for name in names.split()
}
"""The dtypes that onnxruntime's CPU kernels take, for the operators that lack some."""

_WIDER = {
    element_of(np.dtype(narrow)): [element_of(np.dtype(code)) for code in wide.split()]
    for narrow, wide in {
        "?": "i4 i8", "i1": "i4 i8", "i2": "i4 i8", "u1": "i4 i8", "u2": "i4 i8",
        "i4": "i8", "u4": "i8", "u8": "i8", "f2": "f4",
    }.items()
}  # fmt: skip
"""Where each dtype may go. uint64 wraps round, which changes neither sums nor products."""

_ORDERING = ("ArgMax", "ArgMin", "ReduceMax", "ReduceMin", "TopK", "Unique")
_COMPOSED: dict[str, Callable[..., Tensor]] = {}


def composes(name: str) -> Callable[[F], F]:
    """Register what computes an operator, from others, where no kernel can be reached by a Cast."""

    def register(composition: F) -> F:
        _COMPOSED[name] = composition
        return composition

    return register


def kernel(name: str, *inputs: Any, outputs: int | None = None, **attributes: Any) -> Any:
    """Call a standard operator as `apply` does, in any dtype. Axes are inputs, as in opset 18."""
    version = max(engine().version_for("", None), WRITTEN_FOR)

    def call(given: Any) -> Any:
        # Most operators have not changed since our oldest opset, and need not raise the model's.
        written = version if name.startswith("Reduce") or name == "Pad" else None
        return call_operator("", name, written, given, attributes, outputs=outputs)

    schema = find_schema("", name, version)
    if name not in KERNELS or schema is None:
        return call(inputs)
    variable = schema.input(1 if name == "Where" else 0).variable
    data = [
        k for k, v in enumerate(inputs) if v is not None and schema.input(k).variable == variable
    ]
    tensors = {k: operand(inputs[k]) for k in data}
    element = max(tensors.values(), key=lambda tensor: tensor.kind).element
    if element is None or element in KERNELS[name]:
        return call(inputs)
    wide = next((other for other in _WIDER.get(element, ()) if other in KERNELS[name]), None)
    if wide is None:
        if name not in _COMPOSED:
            raise Refusal(
                f"onnxruntime cannot compute {name} in {element.name}",
                "Convert the tensor with .astype(np.float32).",
            )
        return _COMPOSED[name](*inputs, **attributes)

    # Adding 2**63 turns the order of uint64 into that of int64, and back.
    is_shifted = element == _UINT64 and name in _ORDERING

    def shifted(tensor: Tensor) -> Tensor:
        return kernel("Add", tensor, INT64.min) if is_shifted else tensor

    def widened(tensor: Tensor) -> Tensor:
        return shifted(cast(tensor if tensor.kind is Kind.TENSOR else adapt(tensor, element), wide))

    def narrowed(index: int, result: Tensor) -> Tensor:
        is_data = schema.output(index).variable == variable
        return cast(shifted(result), element) if is_data else result

    results = call([widened(tensors[k]) if k in tensors else v for k, v in enumerate(inputs)])
    if isinstance(results, Tensor):
        return narrowed(0, results)
    return tuple(narrowed(index, result) for index, result in enumerate(results))
