"""What `verify` is given: models and scripts, opened and matched with each other."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias, TypeGuard

import onnx
import onnx_ir as ir

from onnxscript_ext.errors import Error
from onnxscript_ext.files.copies import working_copy
from onnxscript_ext.files.loading import load
from onnxscript_ext.graphs.names import make_names_unique
from onnxscript_ext.graphs.source_lines import SourceLine
from onnxscript_ext.graphs.tensors import is_readable, tensor_slots

Watcher: TypeAlias = Callable[[SourceLine, str, Any], None]
"""Is told the line, the operator and the value of each result of an eager run."""


class EagerScript(Protocol):
    """A script with its keywords bound, which can be run as its model is."""

    @property
    def model(self) -> ir.Model:
        """The export that the keywords ask for."""

    @property
    def plain_model(self) -> ir.Model:
        """The export before any pass, whose nodes know their lines."""

    def run(
        self,
        values: Sequence[Any],
        *,
        seconds: float | None = None,
        wide: bool = False,
        watcher: Watcher | None = None,
    ) -> list[Any]:
        """The model's outputs for its inputs, computed eagerly. Raises RunError."""

    def line_of(self, node: ir.Node) -> SourceLine | None:
        """The user's line that made a node of the export."""


class VerifiableScript(Protocol):
    """What `verify` needs of a script."""

    def _beside_model(self, keywords: dict[str, Any]) -> EagerScript: ...


Source: TypeAlias = onnx.ModelProto | ir.Model | str | os.PathLike[str] | VerifiableScript


def is_script(source: object) -> TypeGuard[VerifiableScript]:
    return hasattr(type(source), "_beside_model")


def open_subject(source: Source, keywords: dict[str, Any]) -> tuple[ir.Model, EagerScript | None]:
    """A model that the caller may change, and the script that it comes from, if any."""
    if is_script(source):
        script = source._beside_model(keywords)
        return working_copy(script.model), script
    if isinstance(source, str | os.PathLike):
        model = load(source)
    elif isinstance(source, onnx.ModelProto | ir.Model):
        model = working_copy(source)
    else:
        advice = "; give inputs as `feeds=`" if isinstance(source, Mapping | list) else ""
        raise Error(
            "expected a script, a path, an onnx.ModelProto or an onnx_ir.Model, "
            f"got {type(source).__name__}{advice}"
        )
    if not all(is_readable(tensor) for tensor, _ in tensor_slots(model)):
        raise Error("the model does not say where its external data is: pass its path instead")
    return model, None


def adopt_names(first: ir.Graph, second: ir.Graph) -> None:
    """Give ``second`` the names and order of the inputs and outputs of ``first``.

    A script's names are only those of its variables, so where they differ, position counts.
    """
    for ours, theirs in (first.inputs, second.inputs), (first.outputs, second.outputs):
        by_name = {value.name: value for value in theirs}
        if by_name.keys() == {value.name for value in ours}:
            theirs[:] = [by_name[value.name] for value in ours]
        elif len(ours) == len(theirs):
            for old, new in zip(ours, theirs, strict=True):
                new.name = old.name
    make_names_unique(second)


def check_interface(first: ir.Graph, second: ir.Graph) -> None:
    """Raise unless both take and give values of the same names and types."""
    for side, a, b in ("in", first.inputs, second.inputs), ("out", first.outputs, second.outputs):
        before, after = ([value.name for value in values] for values in (a, b))
        if before != after:
            raise Error(f"the {side}puts differ: {before} and {after}")
        for old, new in zip(a, b, strict=True):
            if None not in (old.type, new.type) and old.type != new.type:
                raise Error(f"{side}put {old.name!r} was {old.type}, and is {new.type}")
