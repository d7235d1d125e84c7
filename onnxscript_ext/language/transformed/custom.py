"""`stop_gradient` and `custom_vjp`: saying what a derivative is."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any

from onnxscript_ext import trees
from onnxscript_ext.control.entry import callee
from onnxscript_ext.errors import Refusal
from onnxscript_ext.graphs.source_lines import SourceLine
from onnxscript_ext.language.scripts.function import Function
from onnxscript_ext.language.transformed.arguments import by_position, fitted_to, positions
from onnxscript_ext.tensors.engines.tracer import Escaped
from onnxscript_ext.tensors.operands import settle_dtype
from onnxscript_ext.tensors.tensor import Tensor, Traced
from onnxscript_ext.transforms.grad import batching  # noqa: F401  It tells `vmap` of the marks.
from onnxscript_ext.transforms.grad.custom import is_transforming, stopped, with_rule


def stop_gradient(x: Any) -> Any:
    """``x``, which may be nested, as a constant: no derivative passes through it."""
    return trees.map_leaves(lambda leaf: stopped(leaf) if isinstance(leaf, Tensor) else leaf, x)


class custom_vjp(Function):
    """A function whose derivative you give, with `defvjp`.

    Args:
        fun: What a call computes where nothing is differentiated.
        nondiff_argnums: The positions of arguments that have no cotangent, such as functions.
    """

    def __init__(self, fun: Any, nondiff_argnums: Sequence[int] = ()) -> None:
        def stub(*args: Any, **kwargs: Any) -> None: ...

        super().__init__(functools.wraps(fun, updated=())(stub), as_it_is=True)
        self.hints, self.annotations = {}, {}
        self.fun, self.nondiff_argnums = fun, tuple(nondiff_argnums)
        self._place = SourceLine.of(sys._getframe(1))
        self.fwd: Any = None
        self.bwd: Any = None

    def defvjp(self, fwd: Any, bwd: Any) -> None:
        """Give the derivative.

        Args:
            fwd: Takes the function's arguments, and returns its result and any residuals.
            bwd: Takes the ``nondiff_argnums`` arguments, the residuals and the result's cotangent.
                It returns a tuple with a cotangent, or None for zeros, for each other argument.
        """
        self.fwd, self.bwd = fwd, bwd

    def _reachable(self) -> list[tuple[str, Any]]:
        return [("", self.fun), ("", self.fwd), ("", self.bwd)]

    @property
    def definition(self) -> SourceLine:
        return self._place

    def expand(self, /, *args: Any, **kwargs: Any) -> Any:
        if not is_transforming():
            return callee(self.fun)(*args, **kwargs)
        args = self._positional(args, kwargs)
        arguments = [leaf for leaf in trees.flat(args) if isinstance(leaf, Traced)]
        result = callee(self.fun)(*stop_gradient(args))
        results = [settle_dtype(leaf) for leaf in trees.present(result)]
        if not arguments or not results:
            return result
        rule = functools.partial(self._rule, args, result)
        return trees.with_present(result, with_rule(rule, len(results), [*results, *arguments]))

    def _positional(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """All the arguments by position, with the defaults, as ``fwd`` and ``bwd`` count them."""
        args, kwargs = by_position(self.fun, args, kwargs)
        if kwargs:
            raise Refusal(
                f"a function with a `custom_vjp` is given `{next(iter(kwargs))}`, which has no "
                "position",
                "Pass every argument up to it.",
            )
        later = list(inspect.signature(self.fun).parameters.values())[len(args) :]
        optional = [
            p for p in later if p.kind <= p.POSITIONAL_OR_KEYWORD and p.default is not p.empty
        ]
        return (*args, *(formal.default for formal in optional))

    def _rule(
        self, first_args: tuple[Any, ...], first_result: Any, tensors: Sequence[Tensor]
    ) -> tuple[list[Tensor], Callable[[list[Tensor]], list[Tensor | None]]]:
        """Call ``fwd`` as the function was called, but on these tensors."""
        if self.fwd is None:
            raise Refusal("a function with a `custom_vjp` has no derivative yet", "Call `defvjp`.")
        supply = iter(tensors)
        args = trees.map_leaves(
            lambda leaf: next(supply).of_kind(leaf.kind) if isinstance(leaf, Traced) else leaf,
            first_args,
        )
        pair = _call_part(self.fwd, *args)
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise Refusal(
                "the forward function of a `custom_vjp` must return the result and the residuals, "
                f"but gives {trees.outline(pair)}"
            )
        leaves = trees.aligned(first_result, pair[0], ("the result",), _unlike_the_function)
        static = positions(self.nondiff_argnums, len(args), "nondiff_argnums")

        def backward(cotangents: list[Tensor]) -> list[Tensor | None]:
            cotangent = trees.with_present(first_result, cotangents)
            given = _call_part(self.bwd, *(args[k] for k in sorted(static)), pair[1], cotangent)
            varied = [k for k in range(len(args)) if k not in static]
            if not isinstance(given, tuple | list) or len(given) != len(varied):
                raise Refusal(
                    "the backward function of a `custom_vjp` must return a cotangent for each "
                    f"argument, as a tuple of {len(varied)}, but gives {trees.outline(given)}"
                )
            shares = dict(zip(varied, given, strict=True))
            return [
                share
                for k, (first, now) in enumerate(zip(first_args, args, strict=True))
                for share in fitted_to(
                    _where_traced(first, now), shares.get(k), f"the cotangent of argument {k}"
                )
            ]

        return [settle_dtype(leaf) for leaf in leaves if leaf is not None], backward


def _call_part(function: Any, *args: Any) -> Any:
    """Call ``fwd`` or ``bwd``. By then the trace that defined them has ended."""
    try:
        return callee(function)(*args)
    except Escaped as error:
        raise Refusal(
            "the derivative of a `custom_vjp` captures a tensor of the differentiated function",
            "Pass the tensor as an argument, and on to the backward function as a residual.",
        ).with_traceback(error.__traceback__) from None


def _where_traced(first: Any, now: Any) -> Any:
    """An argument with None for each leaf that was a constant at the call."""
    pairs = zip(trees.flat(first), trees.flat(now), strict=True)
    return trees.refilled(now, (new if isinstance(old, Traced) else None for old, new in pairs))


def _unlike_the_function(label: str, own: str, given: str) -> str:
    return f"{label} is {own}, but the forward function of the `custom_vjp` gives {given}"
