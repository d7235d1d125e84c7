"""A graph as DOT text."""

from __future__ import annotations

import html
import itertools
import textwrap
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import graphviz
import onnx_ir as ir

from onnxscript_ext.graphs.constants import constant_of, is_constant
from onnxscript_ext.graphs.loops import LoopView, ScannedInput, StackedOutput, view_loop
from onnxscript_ext.graphs.producers import original
from onnxscript_ext.graphs.tensors import is_readable
from onnxscript_ext.graphs.walk import (
    all_nodes,
    bodies,
    defined_values,
    has_body,
    is_standard,
    reads,
)
from onnxscript_ext.reports.drawing.nesting import Group, Nesting, named_bodies
from onnxscript_ext.reports.subject import Shapes
from onnxscript_ext.reports.text import counted, operator_of, shortened, trip_count
from onnxscript_ext.shapes.types import UNKNOWN, TensorType

_WIDTH = 44  # Characters of a name or a shape.
_MAX_DETAILS = 6  # Lines of weights and attributes in one box.
_MAX_ELEMENTS = 4  # A constant of more shows its shape, not its contents.
_FONT = "Helvetica,Arial,sans-serif"
_GREY, _CAPTURE = "#57606a", "#8250df"
_OPERAND_NAMES = {
    "Clip": ("", "min", "max"),
    "Range": ("start", "limit", "delta"),
    "Slice": ("", "starts", "ends", "axes", "steps"),
}
"""For the operators whose operands look alike."""


class _Look(NamedTuple):
    fill: str
    line: str
    style: str = "filled"
    shape: str = "box"


_OPERATOR = _Look("#ffffff", _GREY)
_SHAPE_ONLY = _Look("#f6f8fa", "#afb8c1")
_FOLDED = _Look("#eaeef2", _GREY, shape="box3d")
_FAILING = _Look("#ffebe9", "#cf222e")
_INTERFACE = _Look("#dafbe1", "#1a7f37", "filled,rounded")
_STATE = _Look("#ffe8cc", "#bc4c00", "filled,rounded")
_PER_TRIP = _Look("#ddf4ff", "#0969da", "filled,rounded")
_PORT = _Look("#eaeef2", _GREY, "filled,rounded")
_SHADES = ("#f6f8fa", "#ffffff")


def to_dot(
    graph: ir.Graph, shapes: Shapes, depth: int | None, shape_nodes: bool
) -> tuple[str, int]:
    """Write the drawing as DOT text. Also gives the number of nodes that are folded away."""
    formulas = {} if shape_nodes else _formulas(shapes)
    nesting = Nesting(graph, formulas.keys())
    diagram = _Diagram(
        shapes, formulas, nesting, nesting.readable_depth() if depth is None else depth
    )
    return diagram.source(graph), diagram.folded


def _formulas(shapes: Shapes) -> dict[ir.Value, str]:
    """The computed shape tensors whose contents follow from the sizes of the model's inputs."""
    found = {}
    for value in shapes.shape_tensors:
        known = shapes.readable_type(value)
        if value.producer() is None or not isinstance(known, TensorType) or not known.data:
            continue
        if not any(d is None or shapes.inferencer.invented_since(0, d) for d in known.data):
            found[value] = _literal(known.data if known.shape else known.data[0])
    return found


def _text(text: object, *, size: int = 0, colour: str = "") -> str:
    """Write one line of text as markup. Backslashes are escaped too, as Graphviz reads them."""
    safe = html.escape(shortened(text, _WIDTH)).replace("\\", "\\\\") or " "
    return f'<font point-size="{size or 9}" color="{colour or _GREY}">{safe}</font>'


def _title(text: str) -> str:
    return _text(text, size=12, colour="#1f2328")


class _Diagram:
    def __init__(
        self, shapes: Shapes, formulas: dict[ir.Value, str], nesting: Nesting, depth: int
    ) -> None:
        self._formulas = formulas
        self._nesting = nesting
        self._shapes = shapes
        self._depth = depth
        self._ids = itertools.count()  # Names from the model are never identifiers in DOT.
        self._homes: dict[ir.Value, str] = {}
        self._uses: dict[tuple[ir.Value, str], bool] = {}
        """Each value with a box that reads it, and whether that is a capture."""
        self._roles: dict[tuple[ir.Value, str], str] = {}
        """What the value is to the box, such as ``starts``."""
        self._fixed: dict[ir.Value, ir.Value] = {}
        """The value that a state which never changes is drawn as."""
        self._links: list[tuple[str, str, dict[str, str]]] = []
        self._hidden: set[ir.Node] = set()
        self._legend: dict[str, str] = {}
        self.folded = 0

    def source(self, graph: ir.Graph) -> str:
        canvas = graphviz.Digraph("model")
        canvas.attr(compound="true", newrank="true", ranksep="0.16", nodesep="0.22", pad="0.15")
        canvas.attr(fontname=_FONT, bgcolor="white")
        canvas.attr("node", fontname=_FONT, height="0.26", width="0.5", margin="0.1,0.04")
        canvas.attr("edge", fontname=_FONT, arrowsize="0.6", color=_GREY)
        for value in graph.inputs:
            if value.const_value is None:
                self._homes[value] = self._box(canvas, _INTERFACE, value.name or "")
        self._members(canvas, self._nesting.members(graph), 0)
        for value in graph.outputs:
            self._box(canvas, _INTERFACE, value.name or "", [value], graph)

        for (value, reader), captured in self._uses.items():
            if (home := self._homes.get(value, reader)) != reader:
                self._edge(canvas, home, reader, value, captured)
        for tail, head, attributes in self._links:
            canvas.edge(tail, head, **attributes)
        if self._legend:
            lines = (_text(text, colour=colour) for text, colour in sorted(self._legend.items()))
            canvas.attr(label=f"<<br/>{'<br/>'.join(lines)}>")
        return str(canvas.source)

    def _edge(
        self, canvas: graphviz.Digraph, tail: str, head: str, value: ir.Value, captured: bool
    ) -> None:
        known = self._shapes.readable_type(value)
        label = "" if known == UNKNOWN else str(known)
        if label.startswith("FLOAT["):
            label = label.removeprefix("FLOAT")
            self._legend["a shape with no element type is FLOAT"] = _GREY
        label = f"{self._roles.get((value, head), '')} {label}".strip()
        text = _text(f" {label}", colour=_CAPTURE if captured else "")
        look = {"color": _CAPTURE, "style": "dashed"} if captured else {}
        canvas.edge(tail, head, f"<{text}>" if label else "", **look)

    def _box(
        self,
        canvas: graphviz.Digraph,
        look: _Look,
        title: str,
        inputs: Iterable[ir.Value | None] = (),
        graph: ir.Graph | None = None,
        details: Sequence[str] = (),
        roles: Sequence[str] = (),
    ) -> str:
        """A box in ``graph`` that reads ``inputs``. Those that are constants are written in it."""
        name = f"n{next(self._ids)}"
        lines = []
        for operand, role in dict.fromkeys(itertools.zip_longest(inputs, roles)):
            if operand is None:
                continue
            value, prefix = self._fixed.get(operand, operand), f"{role}=" if role else ""
            if value in self._formulas:
                lines.append(_text(prefix + self._formulas[value]))
                continue
            tensor = constant_of(value)
            is_literal = tensor is not None and tensor.size <= _MAX_ELEMENTS and is_readable(tensor)
            captured = value.graph is not graph and not is_literal
            if captured:
                self._legend["purple: captured from an outer graph"] = _CAPTURE
            if tensor is None:
                self._uses[value, name] = captured
                self._roles[value, name] = f"{self._roles.get((value, name), '')} {role or ''}"
            else:
                weight = f"{shortened(value.name, _WIDTH // 2)} {_literal(tensor.shape.numpy())}"
                text = _literal(tensor.numpy().tolist()) if is_literal else weight
                lines.append(_text(prefix + text, colour=_CAPTURE if captured else ""))
        lines += map(_text, details)
        if len(lines) > _MAX_DETAILS:
            lines[_MAX_DETAILS - 1 :] = [_text(f"and {len(lines) - _MAX_DETAILS + 1} more")]
        label = "<br/>".join([_title(title), *lines])
        canvas.node(
            name,
            f"<{label}>",
            fillcolor=look.fill,
            color=look.line,
            style=look.style,
            shape=look.shape,
        )
        return name

    def _frame(self, title: str, level: int, note: str = "") -> graphviz.Digraph:
        frame = graphviz.Digraph(f"cluster_{next(self._ids)}")
        lines = [_title(title), _text(note)] if note else [_title(title)]
        label = "".join(f'{line}<br align="left"/>' for line in lines)
        frame.attr(label=f"<{label}>", labeljust="l", labelloc="t", margin="10")
        frame.attr(style="filled,rounded", fillcolor=_SHADES[level % 2], color="#8c959f")
        return frame

    def _members(
        self, canvas: graphviz.Digraph, members: list[ir.Node | Group], level: int
    ) -> None:
        for member in members:
            if isinstance(member, ir.Node):
                self._node(canvas, member, level)
            elif level >= self._depth:
                self._fold(canvas, member.title, list(member.nodes()))
            else:
                frame = self._frame(member.title, level)
                self._members(frame, member.members, level + 1)
                canvas.subgraph(frame)

    def _node(self, canvas: graphviz.Digraph, node: ir.Node, level: int) -> None:
        if not has_body(node):
            if node not in self._hidden:
                self._homes.update(dict.fromkeys(node.outputs, self._operator(canvas, node)))
            return
        trips = self._shapes.trips(node)
        note = "" if trips is None else trip_count(trips)
        if level >= self._depth:
            self._fold(canvas, operator_of(node), [node], note)
            return
        frame = self._frame(operator_of(node), level, note)
        if (loop := view_loop(node)) is not None:
            self._loop(frame, loop, level + 1)
        else:
            self._node_with_bodies(frame, node, level + 1)
        canvas.subgraph(frame)

    def _operator(self, canvas: graphviz.Digraph, node: ir.Node) -> str:
        look = _SHAPE_ONLY if self._shapes.is_shape(node) else _OPERATOR
        details = [text for text in map(_attribute, node.attributes.values()) if text]
        if (failure := self._shapes.failure) is not None and failure.node is node:
            look, details = _FAILING, textwrap.wrap(failure.reason, _WIDTH)
        roles = _OPERAND_NAMES.get(operator_of(node), ())
        return self._box(canvas, look, operator_of(node), node.inputs, node.graph, details, roles)

    def _fold(
        self, canvas: graphviz.Digraph, title: str, nodes: list[ir.Node], note: str = ""
    ) -> None:
        hidden = [n for node in nodes for body in bodies(node) for n in all_nodes(body)]
        hidden += nodes if len(nodes) > 1 or not hidden else []
        count = sum(not is_constant(node) for node in hidden)
        self.folded += count
        detail = ", ".join(filter(None, [counted(count, "node"), note]))
        name = self._box(canvas, _FOLDED, title, details=[detail])
        for node in nodes:
            self._homes.update(dict.fromkeys(node.outputs, name))
            for operand in reads(node):
                value = self._fixed.get(operand, operand)
                captured = operand not in node.inputs or value.graph is not node.graph
                self._uses.setdefault((value, name), captured)

    def _loop(self, frame: graphviz.Digraph, loop: LoopView, level: int) -> None:
        outside, body, control = loop.node.graph, loop.body, loop.control
        for state in loop.states:
            if original(state.updated) is state.inner:
                self._returned(state.updated)
                first_value = self._fixed.get(state.initial, state.initial)
                self._fixed.update({state.inner: first_value, state.final: first_value})
        if control is not None:
            limits = control.trips, control.condition
            box = self._box(frame, _PER_TRIP, f"trip {control.counter.name}", limits, outside)
            self._homes.update({control.counter: box, control.inner_condition: box})
            if (going := self._returned(control.updated_condition)) is not control.inner_condition:
                self._box(frame, _PER_TRIP, "go on?", [going], body)
        for state in (state for state in loop.states if state.inner not in self._fixed):
            self._legend["orange: state, carried to the next trip"] = _STATE.line
            name = state.inner.name
            first = self._homes[state.inner] = self._box(
                frame, _STATE, f"{name}", [state.initial], outside
            )
            last = self._homes[state.final] = self._box(
                frame, _STATE, f"next {name}", [self._returned(state.updated)], body
            )
            back = {"color": _STATE.line, "penwidth": "1.6", "dir": "back"}
            self._links.append((first, last, back))
        for part in loop.scanned:
            self._legend["blue: read or written one slice a trip"] = _PER_TRIP.line
            self._homes[part.inner] = self._box(
                frame, _PER_TRIP, f"{part.inner.name}", [part.outer], outside, _along("slice", part)
            )
        for kept in loop.stacked:
            self._legend["blue: read or written one slice a trip"] = _PER_TRIP.line
            title, inner = f"{kept.outer.name}", [self._returned(kept.inner)]
            self._homes[kept.outer] = self._box(
                frame, _PER_TRIP, title, inner, body, _along("stacked", kept)
            )
        _align(frame, [self._homes[v] for v in body.inputs if v not in self._fixed])
        _align(frame, [self._homes[v] for v in loop.node.outputs if v not in self._fixed])
        self._members(frame, self._nesting.members(body), level)

    def _node_with_bodies(self, frame: graphviz.Digraph, node: ir.Node, level: int) -> None:
        """Draw an If, a SequenceMap, or any other node with bodies."""
        head = self._operator(frame, node)
        results = [self._box(frame, _PORT, value.name or "") for value in node.outputs]
        self._homes.update(zip(node.outputs, results, strict=True))
        taken = self._shapes.inferencer.taken_branch(node) if is_standard(node, "If") else None
        for name, body in named_bodies(node):
            never = taken is not None and taken != (name == "then_branch")
            arm = self._frame(name, level, "never taken" if never else "")
            for value in body.inputs:
                self._homes[value] = self._box(arm, _PORT, value.name or "")
                self._links.append((head, self._homes[value], {}))
            for value, result in zip(body.outputs, results, strict=False):
                source = self._returned(value)
                source = self._fixed.get(source, source)
                is_drawn = constant_of(source) is None and source not in self._formulas
                if source.graph is body and is_drawn:
                    self._uses[source, result] = False
                else:
                    self._homes[value] = self._box(arm, _PORT, value.name or "", [source], body)
                    self._uses[value, result] = False
            self._members(arm, self._nesting.members(body), level)
            frame.subgraph(arm)
            inside = [self._homes[v] for v in defined_values(body) if v in self._homes]
            if inside and not body.inputs:
                self._links.append((head, inside[0], {"lhead": arm.name, "style": "dotted"}))

    def _returned(self, output: ir.Value) -> ir.Value:
        """A body's output, less the Identity that is only there because it needs its own node."""
        node = output.producer()
        if node is None or not is_standard(node, "Identity") or output.uses():
            return output
        self._hidden.add(node)
        return node.inputs[0] or output


def _align(frame: graphviz.Digraph, boxes: list[str]) -> None:
    with frame.subgraph(graph_attr={"rank": "same"}) as row:
        for box in dict.fromkeys(boxes):
            row.node(box)


def _along(verb: str, part: ScannedInput | StackedOutput) -> list[str]:
    return [f"{verb}, axis {part.axis}" + (", reversed" if part.reverse else "")]


def _attribute(attribute: ir.Attr) -> str:
    """Write an attribute as ``name=value``, or as nothing if it is a tensor or a graph."""
    value = attribute.value
    items = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, int | float | str) for item in items):
        return ""
    if attribute.name in ("to", "dtype") and value in list(ir.DataType):
        return f"{attribute.name}={ir.DataType(value).name}"
    return f"{attribute.name}={_literal(value)}"


def _literal(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_literal, value[:_WIDTH]))}]"
    return f"{value:.4g}" if isinstance(value, float) else str(value)
