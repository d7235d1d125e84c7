"""The attribute parameters of a model-local function, as its body sees them.

Each is the Python value that this call gave, so any computation with it works, and is baked into
a variant of the function. Passed on unchanged, it stays a reference to the attribute.
"""

from __future__ import annotations

import enum
from typing import Any

import onnx_ir as ir


class Reference:
    """A value that remembers the attribute it came from, and the call that it belongs to."""

    attribute: ir.Attr
    owner: object

    def holds_in(self, call: object) -> bool:
        """Whether the value is still that of this call's attribute."""
        return self.owner is call


class AttributeParameters:
    """What a conversion knows of the attributes of the function that it is tracing."""

    def __init__(self) -> None:
        self.call: object = None
        """The call of a model-local function whose body is being traced."""
        self.without_value: dict[ir.Value, ir.Attr] = {}
        """The attribute parameters that have no value, by the tensors that stand for them."""

    def holds(self, reference: Reference) -> bool:
        """Whether the reference is to an attribute of the call that is being traced."""
        return reference.holds_in(self.call)


class _Int(Reference, int):
    pass


class _Float(Reference, float):
    pass


class _Text(Reference, str):
    pass


class _Items(Reference, tuple[Any, ...]):
    pass


class _List(Reference, list[Any]):
    def __init__(self, items: list[Any]) -> None:
        super().__init__(items)
        self._given = list(items)

    def holds_in(self, call: object) -> bool:
        return super().holds_in(call) and self == self._given


def reference_to(attribute: ir.Attr, value: Any, owner: object) -> Any:
    """``value``, which ``attribute`` holds, as a reference. A bool or an enum cannot be one."""
    kinds: dict[type, type] = {int: _Int, float: _Float, str: _Text, tuple: _Items, list: _List}
    kind = next((kinds[base] for base in kinds if isinstance(value, base)), None)
    if kind is None or isinstance(value, bool | enum.Enum) or hasattr(value, "_fields"):
        return value
    reference = kind(value)
    reference.attribute, reference.owner = attribute, owner
    return reference
