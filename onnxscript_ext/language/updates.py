"""Changes to Python's objects: `+=` and the like, and assignments to items and attributes."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxscript_ext.language.engines import active_engine
from onnxscript_ext.language.flow.effects import check_change
from onnxscript_ext.language.lookups import indexed
from onnxscript_ext.language.tensor import Kind, Tensor
from onnxscript_ext.language.tracer import Tracer
from onnxscript_ext.shapes.types import SequenceType

_OPERATORS = {
    "Add": "add", "BitAnd": "and", "BitOr": "or", "BitXor": "xor", "Div": "truediv",
    "FloorDiv": "floordiv", "LShift": "lshift", "MatMult": "matmul", "Mod": "mod", "Mult": "mul",
    "Pow": "pow", "RShift": "rshift", "Sub": "sub",
}  # fmt: skip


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

    def variable(self, kind: str, left: Any, right: Any) -> Any:
        """``left += right``. Only a helper changes an array in place, and nothing a tensor."""
        name = _OPERATORS[kind]
        if isinstance(left, np.ndarray):
            in_place = self.in_helper and not isinstance(right, Tensor)
        else:
            in_place = not (isinstance(left, list) and _is_array(right))
        if in_place and isinstance(left, list | dict | set | np.ndarray):
            self.changed(left, appends=kind == "Add")
        return getattr(operator, f"__i{name}__" if in_place else f"__{name}__")(left, right)

    def item(self, kind: str, owner: Any, key: Any) -> Callable[[Any], None]:
        """``owner[key] += ...``, which reads the item before the right side runs."""
        items = indexed(owner)
        left = items[key]
        return lambda right: operator.setitem(items, key, self.variable(kind, left, right))

    def attribute(self, kind: str, owner: Any, name: str) -> Callable[[Any], None]:
        """``owner.name += ...``."""
        left = getattr(owner, name)
        return lambda right: setattr(owner, name, self.variable(kind, left, right))


def _is_array(value: Any) -> bool:
    """NumPy adds a list to such a value, even for `+=`."""
    if isinstance(value, Tensor):
        return not isinstance(value.type, SequenceType) and value.kind is not Kind.NUMBER
    return isinstance(value, np.ndarray)
