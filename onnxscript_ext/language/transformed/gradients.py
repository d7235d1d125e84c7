"""`grad`, `value_and_grad`, `jacobian` and `vjp`, with JAX's arguments."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from onnxscript_ext import trees
from onnxscript_ext.errors import TypeMismatch
from onnxscript_ext.language.transformed.arguments import (
    by_position,
    fitted_to,
    of_chosen,
    positions,
)
from onnxscript_ext.language.transformed.wrapper import Transform, transformed
from onnxscript_ext.shapes.types import TensorType
from onnxscript_ext.tensors.axes import reshape_to_parts
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.sizes import count_of, scalar
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.transforms.grad.activity import may_be_float
from onnxscript_ext.transforms.grad.branches import or_zeros
from onnxscript_ext.transforms.grad.cotangents import filled_like, shape_vector
from onnxscript_ext.transforms.grad.functions import Recording, split_call
from onnxscript_ext.transforms.grad.positions import places_of
from onnxscript_ext.transforms.vmap.mapping import map_samples


def grad(fun: Any, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Any:
    """The function that gives the gradient of ``fun``, whose result is a float scalar.

    A gradient has the nesting, shapes and dtypes of its argument.

    Args:
        fun: A function, a script or a model. For the last two the result is a script.
        argnums: The position of the argument to differentiate by. For several, give a tuple, and
            the gradients come as a tuple.
        has_aux: Whether ``fun`` returns a pair, of which only the first part is differentiated.
            Then the new function returns ``(gradient, aux)``.
    """
    return transformed(fun, _Gradient("grad", argnums, has_aux))


def value_and_grad(fun: Any, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Any:
    """As `grad`, but the new function returns all that ``fun`` does, and then the gradient."""
    return transformed(fun, _ValueAndGradient("value_and_grad", argnums, has_aux))


def jacobian(fun: Any, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Any:
    """The function that gives the derivative of each element of the result of ``fun``.

    A Jacobian has the axes of the result, and then those of the argument. If they are nested, each
    leaf of the result holds a nesting like the argument's. The arguments are those of `grad`.
    """
    return transformed(fun, _Jacobian("jacobian", argnums, has_aux))


def vjp(fun: Any, *primals: Any, has_aux: bool = False) -> Any:
    """``fun(*primals)``, and the function that multiplies a vector by its Jacobian there.

    That function takes a cotangent, which is like the result, and returns a tuple with a cotangent
    for each of the primals. With ``has_aux``, the second part of what ``fun`` returns comes third.
    """
    return transformed(fun, _Product(has_aux))(*primals)


@dataclass(frozen=True)
class _Derivative(Transform):
    name: str
    argnums: int | Sequence[int]
    has_aux: bool

    def apply(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        args, kwargs = by_position(function, args, kwargs)
        chosen = positions(self.argnums, len(args))
        call = Recording(*of_chosen(function, args, kwargs, chosen, self.has_aux))
        return self.returned(call, self.derivative(call))

    def derivative(self, call: Recording) -> Any:
        raise NotImplementedError

    def returned(self, call: Recording, derivative: Any) -> Any:
        return (derivative, call.aux) if self.has_aux else derivative

    def pull(self, call: Recording, cotangents: Sequence[Tensor | None]) -> Any:
        pulled = call.pull(cotangents)
        return pulled if isinstance(self.argnums, Sequence) else pulled[0]


class _Gradient(_Derivative):
    def derivative(self, call: Recording) -> Any:
        result = call.result
        if not _is_float_tensor(result) or result.dims not in ((), None):
            raise TypeMismatch(
                f"`{self.name}` needs a function whose result is a float scalar, but this one "
                f"gives {trees.outline(result)}",
                "Sum the result, use `jacobian`, or return the rest with `has_aux=True`.",
            )
        # Where the rank is unknown, the model fails unless there is one element.
        return self.pull(call, [filled_like(scalar(result, "the result"), 1)])


class _ValueAndGradient(_Gradient):
    def returned(self, call: Recording, derivative: Any) -> Any:
        return (call.result, call.aux) if self.has_aux else call.result, derivative


class _Jacobian(_Derivative):
    def derivative(self, call: Recording) -> Any:
        results = trees.present(call.result)
        return trees.with_present(call.result, (self._of(call, k) for k in range(len(results))))

    def _of(self, call: Recording, index: int) -> Any:
        """The gradients of all the elements of one leaf, in one batch."""
        results = trees.present(call.result)
        result = results[index]
        if not _is_float_tensor(result):
            raise TypeMismatch(
                f"`jacobian` needs results that are floats, but one is {result.type}"
            )

        def row(position: Tensor) -> Any:
            unit = apply("CastLike", apply("Equal", places_of(result), position), result)
            return self.pull(call, [unit if k == index else None for k in range(len(results))])

        def unflattened(rows: Tensor | None) -> Tensor | None:
            if rows is None or (result.dims is not None and len(result.dims) == 1):
                return rows
            return reshape_to_parts(rows, [shape_vector(result), apply("Shape", rows)[1:]])

        every = apply("Range", 0, count_of(result), 1)
        return trees.map_leaves(unflattened, map_samples(row, (every,), {}, 0, 0))


def _is_float_tensor(value: Any) -> bool:
    is_tensor = isinstance(value, Tensor) and isinstance(value.type, TensorType)
    return is_tensor and may_be_float(value.type)


@dataclass(frozen=True)
class _Product(Transform):
    has_aux: bool
    name = "vjp"

    def apply(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = of_chosen(function, args, kwargs, list(range(len(args))), self.has_aux)
        (result, aux), saved, backward = split_call(*call)
        pullback = _Pullback(transformed(backward, _WayBack()), result, saved)
        return (result, pullback, aux) if self.has_aux else (result, pullback)


class _WayBack(Transform):
    name = "vjp"

    def apply(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result, saved, cotangent = args
        given = fitted_to(result, cotangent, "the cotangent")
        return function(saved, list(map(or_zeros, given, trees.present(result))))


class _Pullback(functools.partial[Any]):
    """The function that `vjp` returns. It is a container of the tensors that it has saved."""


trees.register(
    _Pullback, lambda held: enumerate([held.func, *held.args]), lambda _, parts: _Pullback(*parts)
)
