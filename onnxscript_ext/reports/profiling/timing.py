"""The time that each node takes in onnxruntime."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx_ir as ir

from onnxscript_ext.errors import Error
from onnxscript_ext.files.saving import save
from onnxscript_ext.graphs.walk import all_nodes, is_standard
from onnxscript_ext.reports.subject import Shapes
from onnxscript_ext.runtime.feeds import random_feeds
from onnxscript_ext.runtime.isolation import IsolatedSession, isolated
from onnxscript_ext.runtime.sessions import node_times
from onnxscript_ext.shapes.types import dims_of, symbols_in

MAX_RUN_SECONDS = 30
"""For a run on made-up inputs, which may keep a Loop from ever ending."""


def time_nodes(model: ir.Model, shapes: Shapes, given: Mapping[str, Any]) -> dict[ir.Node, float]:
    """Seconds per run of the model, for each node that ran. Inputs not given are random."""
    if not isinstance(given, Mapping):
        raise Error(f"measure must be True, or map input names to arrays, not {given!r:.60}")
    feeds = {**random_feeds(model.graph, _sizes(model.graph, shapes, given)), **given}
    names = {node: node.name for node in all_nodes(model.graph)}
    for index, node in enumerate(names):
        node.name = f"node{index}"
    try:
        with tempfile.TemporaryDirectory() as folder:
            save(model, path := Path(folder, "model.onnx"))
            if feeds.keys() - given.keys() and any(is_standard(node, "Loop") for node in names):
                # Without the profiler, which would fill the memory with an endless loop's events.
                with contextlib.closing(IsolatedSession(path)) as session:
                    session.run(feeds, seconds=MAX_RUN_SECONDS)
            seconds = isolated(node_times, path, feeds)
        return {node: seconds[node.name] for node in names if node.name in seconds}
    finally:
        for node, name in names.items():
            node.name = name


def _sizes(graph: ir.Graph, shapes: Shapes, given: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    types = {v.name or "": shapes.type_of(v) for v in graph.inputs if v.const_value is None}
    wanted = [type_ for name, type_ in types.items() if name not in given]
    if missing := sorted({name for type_ in wanted for name in symbols_in(type_)}):
        raise Error(f"to measure the model, give a size to {', '.join(missing)}")
    return {
        name: tuple(dim if isinstance(dim, int) else 1 for dim in dims_of(type_))
        for name, type_ in types.items()
    }
