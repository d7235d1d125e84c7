"""Every value of one run of a model, down to each step of its loops.

A body cannot hand out its values, so it is cut out as a model of its own and run step by step.
"""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from onnxscript_ext.files.copies import working_copy
from onnxscript_ext.graphs.inlining import expand_calls
from onnxscript_ext.graphs.loops import LoopView, view_loop
from onnxscript_ext.graphs.names import make_names_unique
from onnxscript_ext.graphs.producers import original
from onnxscript_ext.graphs.walk import all_nodes, has_body, is_standard, reads
from onnxscript_ext.operators.versions import PLAIN_INITIALIZERS_SINCE
from onnxscript_ext.verifier.sessions import Feeds, session_of

_MAX_STEPS = 2000
_BATCH_BYTES = 2**26
_SECONDS = 60.0


class BodyRun(NamedTuple):
    """One run of a body. The branch that an If takes is its step 0."""

    node: ir.Node
    number: int


def name(value: ir.Value) -> str:
    return value.name or ""


def flattened(model: ir.Model) -> ir.Model:
    """A copy without calls, in which a name means one value and no loop carries a weight."""
    copy = working_copy(model)
    expand_calls(copy)
    for view in filter(None, map(view_loop, all_nodes(copy.graph))):
        for state in view.states:
            source = original(state.updated)
            for user, index in list(source.uses()) if source is state.inner else ():
                user.replace_input_with(index, state.initial)
    make_names_unique(copy.graph)
    return copy


@dataclass
class Trace:
    """The values of one run of one graph, by name. What only weights decide is left out."""

    model: ir.Model
    graph: ir.Graph
    given: Feeds
    """The graph's inputs, and the values of the graphs around it."""
    computed: dict[str, Any]
    path: tuple[BodyRun, ...] = ()

    @classmethod
    def of(cls, model: ir.Model, feeds: Feeds) -> Trace:
        """Run the main graph of a `flattened` model."""
        with cut(model, _varying(model.graph, feeds), feeds) as run:
            return cls(model, model.graph, feeds, run(feeds))

    @property
    def values(self) -> Feeds:
        return collections.ChainMap(self.computed, self.given)  # type: ignore[arg-type]

    def steps(self, node: ir.Node) -> Iterator[Trace]:
        """The runs of the body of a Scan, Loop or If. There are none for another node."""
        view = view_loop(node)
        if view is None and not is_standard(node, "If"):
            return
        operands = [value for value in node.inputs if value is not None]
        with cut(self.model, operands, self.values) as run:
            known = run(self.values)
        if view is not None:
            yield from self._loop(view, known)
            return
        taken = "then_branch" if known[name(operands[0])].item() else "else_branch"
        body = node.attributes[taken].as_graph()
        with cut(self.model, _varying(body, self.values), self.values) as run:
            computed = run(self.values)
        yield Trace(self.model, body, self.values, computed, (*self.path, BodyRun(node, 0)))

    def _loop(self, view: LoopView, known: Feeds) -> Iterator[Trace]:
        control = view.control
        carried = {name(state.inner): known[name(state.initial)] for state in view.states}
        updates = {name(state.inner): name(state.updated) for state in view.states}
        rows = {}
        for part in view.scanned:
            ordered = np.moveaxis(known[name(part.outer)], part.axis, 0)
            rows[name(part.inner)] = ordered[::-1] if part.reverse else ordered
        if control is not None:
            trips = _MAX_STEPS if control.trips is None else known[name(control.trips)].item()
            rows[name(control.counter)] = np.arange(min(trips, _MAX_STEPS))
            start = True if control.condition is None else known[name(control.condition)].item()
            carried[name(control.inner_condition)] = np.array(start)
            updates[name(control.inner_condition)] = name(control.updated_condition)
        count = min(_MAX_STEPS, *map(len, rows.values()))

        def inputs_of(number: int) -> Feeds | None:
            if number >= count or (control and not carried[name(control.inner_condition)]):
                return None
            inner = carried | {key: np.array(row[number]) for key, row in rows.items()}
            return collections.ChainMap(inner, self.values)  # type: ignore[arg-type]

        # Steps run in growing batches, so that no helper process is held while the caller works.
        done = 0
        while (given := inputs_of(done)) is not None:
            batch, size = list[Trace](), 0
            with cut(self.model, _varying(view.body, given), given) as run:
                while given is not None and len(batch) < 8 + done and size < _BATCH_BYTES:
                    computed, path = run(given), (*self.path, BodyRun(view.node, done + len(batch)))
                    batch.append(Trace(self.model, view.body, given, computed, path))
                    size += sum(getattr(value, "nbytes", 0) for value in computed.values())
                    carried = {state: computed[result] for state, result in updates.items()}
                    given = inputs_of(done + len(batch))
            done += len(batch)
            yield from batch


def _varying(graph: ir.Graph, given: Feeds) -> list[ir.Value]:
    """The graph's outputs, and all that it computes from the given values or with a body."""
    found: dict[ir.Value, None] = {}
    for node in graph:
        if has_body(node) or any(v in found or v.name in given for v in reads(node)):
            found.update(dict.fromkeys(value for value in node.outputs if value.name))
    return [*found, *graph.outputs]


def ancestry(wanted: Sequence[ir.Value], stop: Callable[[ir.Value], bool]) -> list[ir.Value]:
    """The wanted values and all that they depend on, up to and with those at which to stop."""
    found = dict.fromkeys(wanted)
    pending = list(found)
    while pending:
        value = pending.pop()
        if (node := value.producer()) is not None and not stop(value):
            fresh = [source for source in reads(node) if source not in found]
            found.update(dict.fromkeys(fresh))
            pending += fresh
    return list(found)


@contextlib.contextmanager
def cut(
    model: ir.Model, wanted: Sequence[ir.Value], given: Feeds, *, optimize: bool = False
) -> Iterator[Callable[[Feeds], dict[str, Any]]]:
    """A function that computes the wanted values from values like the given ones."""
    passed = [name(value) for value in wanted if value.name in given]
    outputs = [value for value in dict.fromkeys(wanted) if value.name not in given]
    if not outputs:
        yield lambda values: {key: values[key] for key in passed}
        return
    needed = ancestry(outputs, lambda value: value.name in given)
    inputs = [value for value in needed if value.name in given]
    inner = [value for value in needed if value.name not in given]
    producers = {value.producer() for value in inner}
    graph = ir.GraphView(
        inputs,
        outputs,
        nodes=[node for node in all_nodes(model.graph) if node in producers],
        initializers=[value for value in inner if value.producer() is None],
        opset_imports=dict(model.opset_imports),
        name="part",
    ).clone()
    for value in graph.inputs:
        value.const_value = None
        if isinstance(array := given[name(value)], np.ndarray) and value.type is None:
            value.dtype = ir.DataType.from_numpy(array.dtype)
    part = ir.Model(graph, ir_version=max(model.ir_version, PLAIN_INITIALIZERS_SINCE))
    with session_of(part, optimize=optimize) as session:

        def run(values: Feeds) -> dict[str, Any]:
            results = session.run({name(v): values[name(v)] for v in inputs}, seconds=_SECONDS)
            found = dict(zip(map(name, outputs), results, strict=True))
            return found | {key: values[key] for key in passed}

        yield run
