"""Choosing and checking what a derivative is taken of, and what it is taken by."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from onnxscript_ext import trees
from onnxscript_ext.errors import Refusal, TypeMismatch
from onnxscript_ext.shapes.types import TensorType
from onnxscript_ext.tensors.operands import NUMERIC, adapt_like, operand, settle_dtype
from onnxscript_ext.tensors.tensor import Kind, Tensor
from onnxscript_ext.transforms.grad.activity import may_be_float
from onnxscript_ext.transforms.grad.cotangents import reshaped_like


def by_position(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments, with as many as may be given by position."""
    if not kwargs:
        return args, kwargs
    try:
        bound = inspect.signature(function).bind(*args, **kwargs)
    except (TypeError, ValueError):  # The call itself says what is wrong.
        return args, kwargs
    return bound.args, bound.kwargs


def positions(argnums: int | Sequence[int], count: int, option: str = "argnums") -> list[int]:
    """The places that the option names among so many positional arguments."""
    listed = list(argnums) if isinstance(argnums, Sequence) else [argnums]
    if not all(isinstance(k, int) and -count <= k < count for k in listed):
        raise Refusal(f"`{option}` is {argnums!r}, but the call has {count} positional arguments")
    chosen = [k % count for k in listed]
    if len(set(chosen)) < len(chosen):
        raise Refusal(f"`{option}` is {argnums!r}, which names an argument twice")
    return chosen


def of_chosen(
    function: Any, args: Sequence[Any], kwargs: dict[str, Any], chosen: list[int], has_aux: bool
) -> tuple[Callable[..., Any], list[Any]]:
    """The function of the chosen arguments alone, and those as float tensors.

    It returns a pair: the result, and what ``has_aux`` adds to it.
    """

    def call(*varied: Any) -> tuple[Any, Any]:
        given = dict(enumerate(args)) | dict(zip(chosen, varied, strict=True))
        result = function(*given.values(), **kwargs)
        if not has_aux:
            return result, None
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise Refusal(
                f"with `has_aux` the function must return a pair, but gives {trees.outline(result)}"
            )
        return result[0], result[1]

    return call, [_as_floats(args[k], f"argument {k}") for k in chosen]


def _as_floats(tree: Any, name: str) -> Any:
    def checked(path: trees.Path, leaf: Any) -> Tensor | None:
        tensor = settle_dtype(leaf) if isinstance(leaf, NUMERIC) else None
        if leaf is not None and (tensor is None or not may_be_float(tensor.type)):
            raise TypeMismatch(
                f"a derivative is taken by floats, but {trees.label(path)} is "
                f"{trees.outline(leaf if tensor is None else tensor)}",
                "Convert it to a float, or choose other arguments with `argnums`.",
            )
        return tensor

    return trees.refilled(tree, (checked(*found) for found in trees.leaves(tree, (name,))))


def fitted_to(model: Any, tree: Any, name: str) -> list[Tensor | None]:
    """The leaves of a cotangent that a user gave, each with the type of its tensor in ``model``."""

    def complain(label: str, wanted: str, given: str) -> str:
        return f"{label} must be {wanted}, but is {given}"

    def fitted(path: trees.Path, like: Tensor, leaf: Any) -> Tensor | None:
        if leaf is None or not may_be_float(like.type):
            return None
        if not isinstance(like.type, TensorType):
            raise Refusal(f"{trees.label(path)} is a sequence", "Stack or join its items.")
        tensor = operand(leaf)
        tensor = tensor if tensor.kind is Kind.TENSOR else adapt_like(tensor, like)
        if tensor.element != like.element or _differ(tensor.dims, like.dims):
            raise TypeMismatch(complain(trees.label(path), str(like.type), str(tensor.type)))
        return reshaped_like(tensor, like)

    wanted = list(trees.leaves(model, (name,)))
    given = [None] * len(wanted) if tree is None else trees.aligned(model, tree, (name,), complain)
    pairs = zip(wanted, given, strict=True)
    return [fitted(path, like, leaf) for (path, like), leaf in pairs if like is not None]


def _differ(a: Sequence[Any] | None, b: Sequence[Any] | None) -> bool:
    if a is None or b is None:
        return False
    fixed = (
        (m, n) for m, n in zip(a, b, strict=False) if isinstance(m, int) and isinstance(n, int)
    )
    return len(a) != len(b) or any(m != n for m, n in fixed)
