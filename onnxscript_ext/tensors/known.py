"""Getting a tensor's value at conversion, where Python itself needs it."""

from __future__ import annotations

from typing import Any

import onnx_ir as ir

from onnxscript_ext.builder.weights import Array
from onnxscript_ext.errors import LimitReached, Refusal
from onnxscript_ext.shapes.types import OptionalType
from onnxscript_ext.tensors.engines.eager import engine
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.run_time_numbers import unroll_maker_of
from onnxscript_ext.tensors.tensor import Kind, Tensor, Traced

MAX_UNROLL = 100_000
"""Steps of one loop that Python itself runs at conversion."""

_REWRITTEN_ONLY = (
    "`match`, `map`, `sorted`, a generator function, a library and a function without source "
    "cannot branch or loop on a tensor. Use `if`, `for`, NumPy's functions, `cond` or `scan`."
)
_MAKE_IT_KNOWN = "Use an operator that takes it as a tensor, or make it known at conversion."
_ADVICE = {
    "a Python condition": _REWRITTEN_ONLY,
    "the length of a Python sequence": _REWRITTEN_ONLY,
}


class UntypedInputs(set[ir.Value]):
    """The parameters that a conversion takes to be tensors only because nothing else was said."""


class WithoutSource(list[str]):
    """The names of the running functions that could not be rewritten, innermost last."""


def python_value(tensor: Tensor, use: str) -> Array:
    """The tensor's value, or a refusal that says what it was needed for."""
    current = engine()
    value = current.known(tensor)
    if value is not None:
        return value
    advice = [_ADVICE.get(use, _MAKE_IT_KNOWN)]
    if isinstance(current, Tracer) and isinstance(tensor, Traced):
        explain_unbound(current, tensor, f"used as {use}")
        if tensor.kind is not Kind.TENSOR:
            unroll_maker_of(current, tensor.ir_value)
        advice = _missing_source(current) or advice
    what = "a tensor" if tensor.kind is Kind.TENSOR else "a size or number"
    raise Refusal(f"{what} known only at run time is used as {use}", *advice)


def explain_unbound(tracer: Tracer, tensor: Tensor, misuse: str) -> None:
    """Refuse with advice if the tensor is a parameter that the user may have meant to bind."""
    if isinstance(tensor, Traced) and tensor.ir_value in tracer.state(UntypedInputs):
        name = tensor.ir_value.name
        raise Refusal(
            f"the parameter `{name}` is {misuse}, but is not bound and so counts as a tensor",
            f"Bind it with .specialize({name}=...) or .to_model_proto({name}=...).",
        )


def _missing_source(tracer: Tracer) -> list[str]:
    """Advice for a function that Python had to run as it is."""
    return [
        f"The source of `{name}` is not available, and `if`, `for` and `while` on tensors "
        "need it. Define it in a file, or use `cond`, `scan` and `while_loop`."
        for name in tracer.state(WithoutSource)[-1:]
    ]


def python_length(length: Any) -> int:
    """A number of items that Python itself must go over."""
    if isinstance(length, Tensor):
        length = python_value(length, "the length of a Python sequence")
    return max(int(length), 0)


def number_if_known(tensor: Tensor) -> Any:
    """A number whose value turns out to be known, as the Python number that it stands for."""
    if tensor.kind is Kind.NUMBER and tensor.dims == ():
        value = engine().known(tensor)
        if value is not None:
            return value.item()
    return tensor


def check_not_optional(value: Any) -> None:
    """Refuse an optional, when Python is about to test what kind of thing the value is."""
    if isinstance(value, Traced) and (value.may_be_none or isinstance(value.type, OptionalType)):
        raise Refusal("only the run shows whether this optional is None", "Test it with `is None`.")


def check_unrolling(steps: int) -> None:
    """Refuse to make more copies of a loop's body than any model should hold."""
    if steps > MAX_UNROLL and isinstance(engine(), Tracer):
        raise LimitReached(
            f"Python would run this loop more than {MAX_UNROLL:,} times at conversion",
            "Loop over a range or a tensor, or on a tensor condition, so that it is one Loop.",
        )
