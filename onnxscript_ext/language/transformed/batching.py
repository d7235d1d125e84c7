"""`vmap`, with JAX's arguments."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

from onnxscript_ext import trees
from onnxscript_ext.dims.algebra import symbol
from onnxscript_ext.errors import Refusal
from onnxscript_ext.language.annotations import Declared
from onnxscript_ext.language.scripts.script import Script
from onnxscript_ext.language.transformed.wrapper import Transform, transformed
from onnxscript_ext.shapes.types import TensorType, symbols_in
from onnxscript_ext.transforms.vmap.mapping import axes_of, map_samples


def vmap(fun: Any, in_axes: Any = 0, out_axes: Any = 0) -> Any:
    """The function that runs ``fun`` on a whole batch of samples at once.

    ``vmap(f)(xs)`` gives what ``stack([f(x) for x in xs])`` gives.

    Args:
        fun: A function, a script or a model. For the last two the result is a script, whose mapped
            inputs have a new axis.
        in_axes: The axis that holds the samples, or None for an argument that they share. Give one
            for all, or a tuple with one for each positional argument, which may be nested further
            as that argument is. Keyword arguments are mapped along their first axis.
        out_axes: Where to put the samples in the result: one axis, or a nesting like the result's.
            None is for a result that does not depend on the sample.
    """
    return transformed(fun, _Mapping(_for_each_parameter(fun, in_axes), out_axes))


def _for_each_parameter(fun: Any, in_axes: Any) -> Any:
    """A script is always called with its defaults. Those are shared unless they are given axes."""
    if not isinstance(fun, Script) or not (defaults := fun._definition.defaults):
        return in_axes
    formals = fun.__signature__.parameters.values()
    names = [formal.name for formal in formals if formal.kind <= formal.POSITIONAL_OR_KEYWORD]
    if not isinstance(in_axes, tuple | list):
        return tuple(None if name in defaults else in_axes for name in names)
    return (*in_axes, *(None for name in names[len(in_axes) :] if name in defaults))


@dataclass(frozen=True)
class _Mapping(Transform):
    in_axes: Any
    out_axes: Any
    name = "vmap"

    def apply(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return map_samples(function, args, kwargs, self.in_axes, self.out_axes)

    def declared(self, parameters: dict[str, Any]) -> dict[str, Any]:
        typed = [leaf for leaf in trees.flat(parameters) if isinstance(leaf, Declared)]
        taken = {name for leaf in typed for name in symbols_in(leaf.type)}
        names = (f"batch{number if number > 1 else ''}" for number in itertools.count(1))
        size = symbol(next(name for name in names if name not in taken))

        def with_axis(leaf: Any, axis: int | None) -> Any:
            if not isinstance(leaf, Declared) or axis is None:
                return leaf
            if not isinstance(leaf.type, TensorType) or leaf.type.shape is None:
                return leaf
            shape = list(leaf.type.shape)
            shape.insert(axis + len(shape) + 1 if axis < 0 else axis, size)
            return Declared(TensorType(leaf.type.dtype, tuple(shape)))

        def with_axes(tree: Any, axes: Any) -> Any:
            if not any(isinstance(leaf, Declared) for leaf in trees.flat(tree)):
                return tree
            try:
                return trees.refilled(tree, map(with_axis, trees.flat(tree), axes_of(axes, tree)))
            except Refusal:  # A call says so, with its line.
                return tree

        is_listed = isinstance(self.in_axes, tuple | list)
        axes = (
            itertools.chain(self.in_axes, itertools.repeat(0))
            if is_listed
            else itertools.repeat(self.in_axes)
        )
        return {name: with_axes(tree, next(axes)) for name, tree in parameters.items()}
