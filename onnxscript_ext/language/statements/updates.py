"""Changes to Python's objects: `+=` and the like, and assignments to attributes."""

from __future__ import annotations

import collections
import operator
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxscript_ext.effects.open_watches import OpenWatches
from onnxscript_ext.effects.watch import check_change
from onnxscript_ext.graphs.source_lines import SourceLine
from onnxscript_ext.language.statements.sharing import RUNNING_LOOP, rewritten_frames, seen_by
from onnxscript_ext.numpy_api.algebra.complex_pairs import ComplexPair
from onnxscript_ext.shapes.types import SequenceType
from onnxscript_ext.tensors.engines.eager import engine
from onnxscript_ext.tensors.engines.engine import Engine, active_engine
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.messages.cautions import warn
from onnxscript_ext.tensors.run_time_numbers import unroll_for_arrays
from onnxscript_ext.tensors.tensor import PYTHON_KINDS, Kind, Tensor

OPERATORS = {
    "Add": "add", "BitAnd": "and", "BitOr": "or", "BitXor": "xor", "Div": "truediv",
    "FloorDiv": "floordiv", "LShift": "lshift", "MatMult": "matmul", "Mod": "mod", "Mult": "mul",
    "Pow": "pow", "RShift": "rshift", "Sub": "sub",
}  # fmt: skip

_SEARCHES = 3
"""How often one run looks for other names at one place. A loop shows them by its second step."""
_searched: weakref.WeakKeyDictionary[Engine, collections.Counter[Hashable]]
_searched = weakref.WeakKeyDictionary()


class ReboundValues(dict[int, tuple[Any, SourceLine]]):
    """By its id, each value that a `+=` in a block has replaced, with that line."""


@dataclass(frozen=True)
class Updates:
    """The changes that a decorated function makes, or those of an undecorated helper."""

    in_helper: bool

    def changed(self, owner: Any, *, appends: bool = False) -> Any:
        """Check an object that is about to be changed, and return it."""
        tracer = active_engine()
        if isinstance(tracer, Tracer):
            # A helper may change an object and put it back, so only a block's end judges it.
            check_change(tracer, owner, appends=appends or self.in_helper)
        return owner

    def variable(
        self, kind: str, left: Any, right: Any, name: str | None = None, holder: Any = None
    ) -> Any:
        """``left += right``, for the variable ``name`` or for a part of ``holder``.

        Only a helper changes an array in place, and nothing changes a tensor.
        """
        operation = OPERATORS[kind]
        if isinstance(left, np.ndarray) and self.in_helper and not isinstance(right, Tensor):
            # The copy spares a refusal, and no one can tell.
            is_copied = name and is_in_use(left) and seen_by(left, name) is None
            left = left.copy() if is_copied else self.changed(left)
        elif isinstance(left, np.ndarray | Tensor) or (isinstance(left, list) and _is_array(right)):
            if _is_mutable_in_numpy(left):
                if self.in_helper and not isinstance(right, Tensor):
                    _keep_numpys(left, name, holder)
                _check_rebinding(left, name, holder)
            return getattr(operator, f"__{operation}__")(left, right)
        elif isinstance(left, ComplexPair):
            _check_rebinding(left.real, name, holder)
        elif isinstance(left, list | dict | set):
            self.changed(left, appends=kind == "Add")
        return getattr(operator, f"__i{operation}__")(left, right)

    def attribute(self, kind: str, owner: Any, name: str) -> Callable[[Any], None]:
        """``owner.name += ...``."""
        left = getattr(owner, name)
        return lambda x: setattr(owner, name, self.variable(kind, left, x, None, owner))


def is_in_use(array: Any) -> bool:
    """Whether the model holds the array, or it is from outside the running tensor control flow."""
    tracer = active_engine()
    return isinstance(tracer, Tracer) and (
        tracer.builder.weights.overlaps(array)
        or any(array in watch for watch in tracer.state(OpenWatches))
    )


def _is_mutable_in_numpy(value: Any) -> bool:
    """Whether `+=` would change the value in place, if it were NumPy's.

    A tensor with no axes stands for one of NumPy's scalars, which `+=` rebinds too.
    """
    if isinstance(value, Tensor):
        return bool(value.dims) and value.kind not in PYTHON_KINDS
    return isinstance(value, np.ndarray)


def _keep_numpys(value: Any, name: str | None, holder: Any) -> None:
    """Unroll the loop that made a tensor of an array, if another name must see it change."""
    tracer = active_engine()
    is_array = isinstance(value, Tensor) and value.kind is Kind.ARRAY
    if is_array and isinstance(tracer, Tracer) and seen_by(value, name, holder):
        unroll_for_arrays(tracer)


def _check_rebinding(value: Any, name: str | None, holder: Any) -> None:
    current, frames = engine(), rewritten_frames()
    line = SourceLine.of(frames[0])
    if name and isinstance(current, Tracer) and current.state(OpenWatches):
        current.state(ReboundValues)[id(value)] = value, line
    counts = _searched.setdefault(current, collections.Counter())
    site = tuple((id(frame.f_code), frame.f_lasti) for frame in frames)
    counts[site] += 1
    if counts[site] <= _SEARCHES:
        warn_if_seen(value, line, name, holder)


def warn_if_seen(value: Any, line: SourceLine, name: str | None, holder: Any = None) -> None:
    """Warn if another name would show that the `+=` on this line left the value as it was."""
    if other := seen_by(value, name, holder):
        subject = "The running `for` loop" if other == RUNNING_LOOP else f"`{other}`"
        warn(
            "this assignment makes a new array, where NumPy would change the old one in place",
            f"{subject} shares the old one, and does not change.",
            "Write `a = a + b` to say so. To get NumPy's result, assign it to each name.",
            at=line,
        )


def _is_array(value: Any) -> bool:
    """Whether the value acts as an array, to which NumPy adds a list even for `+=`."""
    if isinstance(value, Tensor):
        return not isinstance(value.type, SequenceType) and value.kind is not Kind.NUMBER
    return isinstance(value, np.ndarray)
