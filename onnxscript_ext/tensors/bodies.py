"""The table of operators that take functions as their graphs, which `control` fills.

Tracing a body means watching Python's state and settling a loop's types. Both are the work of
higher layers, so a call of such an operator is handed to the runner that is registered here.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import onnx
import onnx_ir as ir

from onnxscript_ext.operators.schemas import Schema
from onnxscript_ext.tensors.tensor import Tensor

Runner = Callable[[list[Any], dict[str, Any]], list[Tensor]]
"""Carries out an operator on its inputs and attributes, as the caller wrote them."""

GraphMaker = Callable[[str, Any], ir.Graph]
"""Makes a graph from the name of an attribute and the body that is given for it."""

_runners: dict[str, tuple[int, Runner]] = {}
_graph_maker: GraphMaker | None = None


def register_runner(name: str, since: int, runner: Runner) -> None:
    """Have ``runner`` carry out a standard operator, from its version ``since`` on."""
    _runners[name] = since, runner


def register_graph_maker(maker: GraphMaker) -> None:
    """Have ``maker`` make the graphs of all operators that have no runner."""
    global _graph_maker
    _graph_maker = maker


def is_body(value: Any) -> bool:
    """Whether the value can be a graph attribute."""
    is_function = callable(value) and not isinstance(value, type)
    return is_function or isinstance(value, onnx.GraphProto | ir.Graph | onnx.ModelProto | ir.Model)


def runner_for(domain: str, schema: Schema) -> Runner | None:
    """Find the runner of an operator, if we know how it calls its bodies."""
    since, runner = _runners.get(schema.name, (0, None))
    return runner if domain == "" and schema.since >= since else None


def untyped_graph(name: str, body: Any) -> ir.Graph:
    """Make a graph for an operator of which we do not know what it gives its body."""
    if _graph_maker is None:
        raise RuntimeError(f"the graph `{name}` needs onnxscript_ext.control to be imported")
    return _graph_maker(name, body)
