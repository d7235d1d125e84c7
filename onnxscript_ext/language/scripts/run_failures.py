"""Telling the user which of their lines a compiled model failed at."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from onnxscript_ext.graphs.source_lines import SourceLine, frames_of, lines_of
from onnxscript_ext.graphs.walk import all_nodes, root_graphs
from onnxscript_ext.runtime.sessions import RunError
from onnxscript_ext.tensors.messages.locations import traceback_lines
from onnxscript_ext.workarounds.aborts import REASONS, add_guard

# onnxruntime adds to a node's name when it inlines or fuses it.
_FAILED_NODE = re.compile(r"Name:'[^']*?(<\d+>)(guard\d+)?")


class RunFailures:
    """Numbers and guards the nodes of a model, in place, to explain its failures later."""

    def __init__(self, model: ir.Model) -> None:
        self._origins: dict[str, Callable[[], Sequence[SourceLine]]] = {}
        self._reasons: dict[str | None, str] = {}
        nodes = [node for graph in root_graphs(model) for node in all_nodes(graph)]
        for number, node in enumerate(nodes):
            node.name = name = f"<{number}>"
            self._origins[name] = functools.partial(lines_of, frames_of(node))
            if (guard := add_guard(node)) is not None:
                self._reasons[guard.name] = REASONS[node.op_type]

    def __getstate__(self) -> dict[str, Any]:
        """Look the lines up now, as code cannot be pickled."""
        known = {name: functools.partial(tuple, lines()) for name, lines in self._origins.items()}
        return vars(self) | {"_origins": known}

    def explained(self, error: RunError) -> RunError:
        """The error with the line of the innermost node that has one."""
        failed = _FAILED_NODE.findall(str(error))[::-1]  # A Loop is named before its body's node.
        reason = self._reasons.get("".join(failed[0])) if failed else None
        places = (traceback_lines(self._origins.get(name, tuple)()) for name, _ in failed)
        return RunError("\n".join([reason or str(error).strip(), *next(filter(None, places), [])]))
