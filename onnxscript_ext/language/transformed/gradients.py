"""`grad` and its relatives, with JAX's arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from onnxscript_ext import trees
from onnxscript_ext.language.transformed.wrapper import Transform, transformed
from onnxscript_ext.tensors.operands import settle_dtype
from onnxscript_ext.transforms.grad.cotangents import filled_like
from onnxscript_ext.transforms.grad.functions import Recording


def grad(fun: Any, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Any:
    """The function that gives the gradient of ``fun``, whose result is a float scalar."""
    return transformed(fun, _Gradient("grad", argnums, has_aux))


@dataclass(frozen=True)
class _Gradient(Transform):
    name: str
    argnums: Any
    has_aux: bool

    def apply(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        chosen = [self.argnums] if isinstance(self.argnums, int) else list(self.argnums)

        def call(*varied: Any) -> Any:
            given = dict(enumerate(args)) | dict(zip(chosen, varied, strict=True))
            result = function(*given.values(), **kwargs)
            return result if self.has_aux else (result, None)

        recording = Recording(call, [trees.map_leaves(settle_dtype, args[k]) for k in chosen])
        pulled = recording.pull([filled_like(recording.result, 1)])
        gradient = pulled[0] if isinstance(self.argnums, int) else pulled
        return (gradient, recording.aux) if self.has_aux else gradient
