"""The types with which `scan`, `while_loop` and `cond` are declared, for type checkers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Protocol, TypeAlias, TypeVar

import onnx
import onnx_ir as ir
from numpy.typing import NDArray

from onnxscript_ext.tensors.tensor import Tensor


class _Dataclass(Protocol):
    __dataclass_fields__: ClassVar[dict[str, Any]]


S = TypeVar("S", bound=Tensor | NDArray[Any] | _Dataclass | Sequence[Any] | Mapping[Any, Any])
"""A state that keeps its Python type. A number does not, since it becomes a tensor."""

AnyBody: TypeAlias = Callable[..., Any] | onnx.GraphProto | onnx.ModelProto | ir.Graph | ir.Model
