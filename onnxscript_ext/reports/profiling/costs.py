"""The costs of a node and of an operator, of which a profile is made."""

from __future__ import annotations

from dataclasses import dataclass

from onnxscript_ext.dims.algebra import Dim

NOT_COUNTED = "not counted"


@dataclass(frozen=True, kw_only=True)
class Cost:
    """Counts for one run of the model. Each is an ``int``, a formula, or None if not counted."""

    macs: Dim | None
    """Multiply-accumulates."""
    parameters: int
    activation_bytes: Dim | None
    """The size of all results: what is written, and not what is in memory at one time."""
    seconds: float | None = None


@dataclass(frozen=True, kw_only=True)
class OperatorCost(Cost):
    """The cost of all nodes of one operator, without that of their bodies."""

    nodes: int


@dataclass(frozen=True, kw_only=True)
class NodeCost(Cost):
    """The cost of a node over all its runs, with that of its bodies.

    An arm of an If has an entry too, whose ``operator`` is blank.
    """

    name: str
    operator: str
    path: tuple[str, ...]
    """The names of the entries around this one, outermost first."""
    runs: Dim | None
    outputs: tuple[str, ...] = ()
    is_shape: bool = False
    """Whether the node only serves to compute a shape."""
    note: str = ""
