"""The variables that a branch or loop assigns, reached through its blocks' cells."""

from __future__ import annotations

import collections
from collections.abc import Iterable
from typing import Any

import numpy as np

from onnxscript_ext import trees
from onnxscript_ext.bytecode import PREFIX
from onnxscript_ext.control.stand_ins import Missing
from onnxscript_ext.effects.aliases import Aliases
from onnxscript_ext.effects.collected import TrackedList
from onnxscript_ext.effects.open_watches import OpenWatches
from onnxscript_ext.effects.snapshots import Snapshot, read_cell, write_cell
from onnxscript_ext.errors import Refusal
from onnxscript_ext.graphs.source_lines import Frames
from onnxscript_ext.language.rewrite.liveness import VariableRoles
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.tensor import Tensor, Traced

Block = Any
"""The statements under an `if`, `for` or `while`, which the rewrite has made a function."""


class UnboundVariables(dict[str, tuple[Refusal, Frames]]):
    """Why, and where, a branch or loop left each of these variables with no value."""


def named(value: Any, variable: str) -> Any:
    """Name a value of the model after the variable that it is first assigned to."""
    if isinstance(value, Traced) and not value.ir_value.name:
        value.ir_value.name = variable
    return value


class Variables:
    """Reads and writes the variables from outside their frame."""

    def __init__(self, block: Block, names: Iterable[str]) -> None:
        cells = dict(zip(block.__code__.co_freevars, block.__closure__ or (), strict=True))
        self.cells = {  # In a class, Python has put the class's name before one like `__total`.
            name: cells.get(name) or next(cells[key] for key in cells if key.endswith(name))
            for name in names
        }

    def __getitem__(self, name: str) -> Any:
        return read_cell(self.cells[name], Missing.UNBOUND)

    def read(self, names: Iterable[str] | None = None) -> dict[str, Any]:
        return {name: self[name] for name in (self.cells if names is None else names)}

    def write(self, values: dict[str, Any]) -> None:
        """Set these variables, and unbind the others."""
        for name, cell in self.cells.items():
            write_cell(cell, values.get(name, Missing.UNBOUND), Missing.UNBOUND)
            if not name.startswith(PREFIX):
                named(values.get(name), name)

    def freeze_shared(
        self, tracer: Tracer, sources: Iterable[dict[str, Any]], items: dict[str, Any] | None = None
    ) -> list[Any]:
        """The variables and ``items`` now hold copies of the containers in one of ``sources``.

        Freeze the originals that can still be reached or occur twice, which this returns, and
        their copies.
        """
        now = _containers(self.read() | (items or {}))
        originals = [
            (now[path], original, count[id(original)])
            for found in map(_containers, sources)
            for count in [collections.Counter(map(id, found.values()))]
            for path, original in found.items()
            if now.get(path, original) is not original
        ]
        holders = [
            tracer.state(Aliases),
            *tracer.state(OpenWatches),
            Snapshot(tracer.variables()) if originals else (),
        ]
        shared = [
            (copy, old)
            for copy, old, count in originals
            if count > 1 or any(old in holder for holder in holders)
        ]
        for pair in shared:
            tracer.state(Aliases).freeze(pair, tracer.here())
        return [old for _, old in shared]


def _containers(values: dict[str, Any]) -> dict[trees.Path, Any]:
    return {path: container for path, container in trees.mutables(values) if path}


def without_lists(block: Block, roles: VariableRoles) -> VariableRoles:
    """The roles without the variables that get no other value, as they hold containers.

    `ys += [y]` appends to a list, and `xs[k] = x` gives a new value only to an array's variable.
    """
    if not roles.added_to and not roles.stored_to:
        return roles
    held = Variables(block, (*roles.added_to, *roles.stored_to)).read()
    lists = [name for name in roles.added_to if isinstance(held[name], TrackedList)]
    others = [name for name in roles.stored_to if not is_numeric_array(held[name])]
    return roles.without([*lists, *others])


def is_numeric_array(value: Any) -> bool:
    """Whether this is a tensor, or an array that could become one."""
    return isinstance(value, Tensor) or (
        isinstance(value, np.ndarray) and value.dtype.kind not in "OV"
    )
