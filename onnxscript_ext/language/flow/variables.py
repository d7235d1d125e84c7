"""The variables that a branch or loop assigns, reached through its blocks' cells."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from onnxscript_ext.language.flow.snapshots import read_cell, write_cell
from onnxscript_ext.language.flow.stand_ins import Missing
from onnxscript_ext.language.rewrite.names import PREFIX
from onnxscript_ext.language.tensor import Traced

Block = Any
"""A branch or loop body, as a function of the loop's item."""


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
