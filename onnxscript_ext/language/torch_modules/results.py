"""What a module returns, as a nesting that a script can hold."""

from __future__ import annotations

import collections
import dataclasses
import functools
from typing import Any

from onnxscript_ext import trees
from onnxscript_ext.errors import Refusal
from onnxscript_ext.tensors.torch_objects import TorchTensor

_PLAIN = (type(None), bool, int, float, str)


def plain_nesting(result: Any) -> Any:
    """The result with only tensors and Python's constants as leaves, or a refusal."""
    if isinstance(result, dict) and dataclasses.is_dataclass(result):
        # The outputs of transformers cannot be rebuilt with our tensors in them.
        result = _named_tuple(type(result).__name__, tuple(result))(**result)
    parts = trees.children(result)
    if parts is not None:
        return trees.rebuilt(result, [plain_nesting(part) for _, part in parts])
    if not isinstance(result, (TorchTensor, *_PLAIN)):
        raise Refusal(
            f"a module returns a {type(result).__name__}, which a model cannot hold",
            "Return tensors, or tuples, lists and dicts of them.",
        )
    return result


@functools.cache
def _named_tuple(name: str, fields: tuple[str, ...]) -> Any:
    return collections.namedtuple(name, fields)
