"""A script run eagerly on its model's inputs, for `verify`."""

from __future__ import annotations

import copy
import dataclasses
import functools
import inspect
import math
import sys
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_ir as ir

from onnxscript_ext import trees
from onnxscript_ext.control.entry import run_eagerly
from onnxscript_ext.errors import ConversionError, Refusal
from onnxscript_ext.graphs.source_lines import SourceLine, lines_of, origin_of
from onnxscript_ext.language.scripts.export_model import ExportOptions, export_model
from onnxscript_ext.runtime.sessions import RunError, TooSlow
from onnxscript_ext.tensors.engines.eager import Eager, concrete
from onnxscript_ext.tensors.engines.engine import running
from onnxscript_ext.tensors.messages.locations import current_frames, is_users, located
from onnxscript_ext.tensors.tensor import Concrete, Tensor

if TYPE_CHECKING:
    from onnxscript_ext.language.scripts.definition import Definition
    from onnxscript_ext.verifier.subjects import Watcher

_HALF = ir.DataType.FLOAT16


class BesideModel:
    """A script and its export, with a way to run the script as the model is run."""

    def __init__(self, definition: Definition, options: ExportOptions) -> None:
        self._definition, self._options = definition, options
        self._exported = export_model(definition, options)
        self.model = self._exported.model

    @functools.cached_property
    def plain_model(self) -> ir.Model:
        """The export before any pass, whose nodes know their lines."""
        if not self._options.optimize:
            return self.model
        options = dataclasses.replace(self._options, optimize=False)
        return export_model(self._definition, options).model

    def line_of(self, node: ir.Node) -> SourceLine | None:
        """The user's line that made a node of the export."""
        return next(filter(is_users, origin_of(node)), None)

    def run(
        self,
        values: Sequence[Any],
        *,
        seconds: float | None = None,
        wide: bool = False,
        watcher: Watcher | None = None,
    ) -> list[Any]:
        """The model's outputs for its inputs, computed eagerly.

        With ``wide``, float16 results keep the precision of float32 for the next operator.
        """
        definition = self._definition
        arguments = trees.with_present(self._exported.inputs, copy.deepcopy(values))
        call = inspect.BoundArguments(definition.signature, arguments)

        def watched(*args: Any, **kwargs: Any) -> Any:
            with running(_WatchedEager(seconds, wide, watcher)):
                return definition.call_eagerly(*args, **kwargs)

        try:
            result = run_eagerly(watched, call.args, call.kwargs, definition.place)
            return list(_outputs(self._exported.outputs, result))
        except (TooSlow, MemoryError, Warning):
            raise
        except Exception as error:  # The user's code may raise anything on made-up inputs.
            is_located = isinstance(error, ConversionError)
            raise RunError(str(error if is_located else located(error, None, {}))) from None


def _outputs(nesting: Any, result: Any) -> Iterator[Any]:
    """The parts of an eager result that are the model's outputs. A list may be one of them."""
    if nesting is True:
        yield np.array(result, object) if isinstance(result, str) else result
    elif nesting is not None:
        parts = trees.matched(nesting, result)
        if parts is None:
            wanted, given = trees.outline(nesting), trees.outline(result)
            raise Refusal(f"it returns {given}, but its model returns {wanted}")
        for _, inner, part in parts:
            yield from _outputs(inner, part)


class _Rounded(Concrete):
    """A float16 result that remembers what it was before it was rounded."""

    __slots__ = ("wide",)

    def __init__(self, wide: Concrete) -> None:
        with np.errstate(over="ignore"):
            super().__init__(wide.value.astype(np.float16))
        self.wide = wide


class _WatchedEager(Eager):
    """Eager mode with a time limit, which can report each result and keep float16 wide."""

    def __init__(self, seconds: float | None, wide: bool, watcher: Watcher | None) -> None:
        super().__init__()
        self._seconds, self._wide, self._watcher = seconds, wide, watcher
        self._deadline = time.monotonic() + (seconds or math.inf)
        self._entry = sys._getframe(1)

    def run(
        self,
        operator: tuple[str, str, int],
        inputs: Sequence[Tensor | None],
        attributes: Sequence[ir.Attr],
        outputs: int,
    ) -> list[Tensor]:
        if time.monotonic() > self._deadline:
            raise TooSlow(f"it was stopped after {self._seconds:g} s; a loop may not end")
        results = super().run(operator, inputs, attributes, outputs)
        if self._wide and all(result.element for result in results):
            if operator[1] in ("Cast", "CastLike") and results[0].element == _HALF:
                attributes = [ir.AttrInt64("to", ir.DataType.FLOAT)] * (operator[1] == "Cast")
            wide = super().run(operator, list(map(_widened, inputs)), attributes, outputs)
            results = [
                _Rounded(concrete(new)) if old.element == _HALF else new
                for old, new in zip(results, wide, strict=True)
            ]
        if self._watcher is not None:
            for line in lines_of(current_frames(self._entry)[:1]):
                for result in results:
                    self._watcher(line, operator[1], concrete(result).value)
        return results


def _widened(tensor: Tensor | None) -> Tensor | None:
    if isinstance(tensor, _Rounded):
        return tensor.wide
    if tensor is None or tensor.element != _HALF:
        return tensor
    return Concrete(concrete(tensor).value.astype(np.float32))
