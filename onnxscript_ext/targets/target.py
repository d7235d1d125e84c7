"""The value that describes a runtime."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeAlias

from onnxscript_ext.operators.traits import names

if TYPE_CHECKING:
    from onnxscript_ext.targets.fitting import Fitting

SEQUENCES = names(
    """ConcatFromSequence SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert
    SequenceLength SequenceMap SplitToSequence"""
)
"""The operators on sequences, which several runtimes lack."""

Lowering: TypeAlias = Callable[["Fitting"], None]
"""Rewrites in place what a runtime cannot run or gets wrong, and refuses it if there is no way."""


@dataclass(frozen=True)
class Target:
    """What a runtime lacks, and which lowerings it needs. The defaults are the portable form."""

    name: str
    functions: bool = False
    """Whether local functions may stay."""
    guards: bool = False
    """Whether an If may choose between a fast form and a general one.

    Without guards, sizes are taken to be positive and axes of one name to be equal, and a rewrite
    that would still need a condition is declined.
    """
    copies_weights: bool = False
    """Whether a weight may be copied, or a larger table made of it, to gain speed."""
    slow_on_short_rows: bool = False
    """Whether a state is worth transposing to put a long axis last. tract hangs on that form."""
    loops: bool = True
    """Whether it runs loops. If not, a form without one wins even where it is slower."""
    names_own_sizes: bool = False
    """Whether it finds the sizes inside a model itself, and refuses other names for them."""
    misreads: frozenset[str] = frozenset()
    """The inputs and attributes of LSTM, GRU and RNN that it gets wrong or refuses."""
    lowerings: tuple[Lowering, ...] = ()
    """They are applied in order, after all other rewrites."""
    lacks: Mapping[str, str] = field(default_factory=dict)
    """The operators that are refused if the lowerings leave any, each with the reason."""
