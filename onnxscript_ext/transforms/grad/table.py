"""The table of derivative rules, and what a rule is given.

A rule takes the node's `Step` and the cotangent of each output, and returns that of each input::

    @rule("Mul", broadcasts=True)
    def _mul(step, g):
        a, b = step.inputs
        return g * b, g * a

Rules run while a graph is traced, so a cotangent that nobody needs costs nothing in the model.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from onnxscript_ext.control.interpreting.interpreter import NodeCall
from onnxscript_ext.errors import Refusal
from onnxscript_ext.operators.schemas import find_schema
from onnxscript_ext.tensors.engines.eager import engine
from onnxscript_ext.tensors.tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Step:
    """One node, as it was carried out on the way forwards."""

    call: NodeCall
    outputs: list[Any]
    needed: list[bool]
    """For each input, whether its cotangent is wanted."""

    @property
    def inputs(self) -> list[Any]:
        return self.call.inputs

    @property
    def output(self) -> Any:
        """The first output."""
        return self.outputs[0]

    @property
    def op_type(self) -> str:
        return self.call.node.op_type

    def input(self, index: int) -> Any:
        """An optional input, or None if it is left out."""
        return self.inputs[index] if index < len(self.inputs) else None

    def needs(self, index: int) -> bool:
        """Whether the cotangent of this input is wanted."""
        return index < len(self.needed) and self.needed[index]

    def attribute(self, name: str, default: Any = None) -> Any:
        """The attribute's value, or ``default`` if the node does not set it."""
        return self.call.attributes.get(name, default)

    def operand(self, name: str) -> Any:
        """What is an attribute in some opsets and an input in others, such as ``axes``.

        It is a Python value if that is known, else a tensor, and None if it is left out.
        """
        schema = find_schema(self.call.node.domain, self.op_type, self.call.opset)
        names = [formal.name for formal in schema.inputs] if schema else []
        if name not in names:
            return self.attribute(name)
        tensor = self.input(names.index(name))
        known = None if tensor is None else engine().known(tensor)
        return tensor if known is None else known.tolist()

    def rank(self, tensor: Tensor) -> int:
        """The tensor's rank, without which the derivative is refused."""
        if tensor.dims is None:
            raise self.refusal("the rank of a tensor is unknown", "Give the inputs shapes.")
        return len(tensor.dims)

    def refusal(self, reason: str, *advice: str) -> Refusal:
        """An error that says why this node cannot be differentiated, and names its line."""
        return self.call.refusal(f"{self.op_type} cannot be differentiated: {reason}", *advice)


@dataclass(frozen=True)
class Rule:
    """How cotangents pass through an operator."""

    pull: Callable[..., Any] | None = None
    """Gives the cotangents of the inputs."""
    expand: Callable[[Step], Any] | None = None
    """In place of ``pull``: computes the outputs with other operators, which have rules."""
    inputs: Container[int] | None = None
    """The inputs that the outputs vary smoothly with. None stands for all floats."""
    broadcasts: bool = False


RULES: dict[tuple[str, str], Rule] = {}
"""By domain and operator."""


def rule(
    op_types: str,
    *,
    inputs: Sequence[int] | None = None,
    broadcasts: bool = False,
    domain: str = "",
) -> Callable[[F], F]:
    """Register ``pull(step, *cotangents)`` for the operators, whose names are separated by spaces.

    It gets one cotangent for each output that the node has. If there are several, some may be None,
    which stands for zeros. It returns one tensor, or a sequence with a tensor or None for each
    input, of which the last may be left off. Each is given the dtype of its input.

    Args:
        op_types: The operators.
        inputs: The inputs that have a derivative, if some other input is a float too.
        broadcasts: Whether to sum each result down to the shape of its input.
        domain: The operators' domain.
    """

    def register(pull: F) -> F:
        _enter(domain, op_types, Rule(pull, None, inputs, broadcasts))
        return pull

    return register


def expansion(
    op_types: str, *, inputs: Sequence[int] | None = None, domain: str = ""
) -> Callable[[F], F]:
    """Register ``expand(step)``, which computes the outputs with other operators or with loops.

    That is differentiated in place of the node. Its step has no outputs yet. It returns one
    tensor, or a sequence with at least one for each output that the node has.
    """

    def register(expand: F) -> F:
        _enter(domain, op_types, Rule(None, expand, inputs))
        return expand

    return register


def piecewise_constant(op_types: str, *, domain: str = "") -> None:
    """Declare that the derivative of these operators is zero. Integer outputs need no such word."""
    _enter(domain, op_types, Rule(inputs=()))


def _enter(domain: str, op_types: str, entry: Rule) -> None:
    RULES.update({(domain, op_type): entry for op_type in op_types.split()})
