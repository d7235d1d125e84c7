"""What the commands print: a tree of shapes, and a table of before and after."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import onnx_ir as ir
from rich import box
from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text
from rich.tree import Tree

from onnxscript_ext.cli.terminal import plain
from onnxscript_ext.dims.algebra import product
from onnxscript_ext.graphs.constants import is_constant
from onnxscript_ext.graphs.tensors import tensor_slots
from onnxscript_ext.graphs.walk import all_nodes, root_graphs
from onnxscript_ext.reports.drawing.nesting import named_bodies
from onnxscript_ext.reports.text import counted, format_number, operator_of
from onnxscript_ext.runtime.speed import Speed
from onnxscript_ext.shapes.analysis import ShapeAnalysis
from onnxscript_ext.shapes.inferencer import Inferencer
from onnxscript_ext.shapes.types import TensorType, declared_type, format_dims, map_dims

if TYPE_CHECKING:
    from onnxscript_ext.transforms.streaming.runner import Stream

_MAX_FINDINGS = 20  # Of each kind. --json has them all.
_MAX_CONTENTS = 8


def shape_trees(model: ir.Model, inferencer: Inferencer, *, nodes: bool) -> Iterator[Tree]:
    """The type of each value, with a branch for each body; then the same for each function."""

    def line(label: str, style: str, value: ir.Value) -> Text:
        known = map_dims(inferencer.type_of(value), inferencer.facts.shorten)
        text = Text.assemble(
            plain(label, style), " ", plain(value.name), ": ", plain(known, "cyan")
        )
        if isinstance(known, TensorType) and 0 < len(known.data or ()) <= _MAX_CONTENTS:
            contents = format_dims(known.data or ())
            text.append(plain(f" = {contents if known.shape else contents[1:-1]}", "dim"))
        return text

    def fill(tree: Tree, graph: ir.Graph) -> Tree:
        for value in graph.inputs:
            if value.const_value is None:
                tree.add(line("input", "green", value))
        for node in graph if nodes else ():
            if not is_constant(node):
                add_node(tree, node)
        for value in graph.outputs:
            tree.add(line("output", "green", value))
        return tree

    def add_node(tree: Tree, node: ir.Node) -> None:
        results = [line(operator_of(node), "bold", value) for value in node.outputs if value.name]
        branch = tree.add(Text("\n").join(results) if results else plain(operator_of(node), "bold"))
        loop = inferencer.loops.get(node)
        trips = "" if loop is None or loop.trips is None else f", {counted(loop.trips, 'trip')}"
        for name, body in named_bodies(node):
            fill(branch.add(plain(name + trips, "magenta")), body)

    yield fill(Tree(plain(model.graph.name or "model", "bold"), guide_style="dim"), model.graph)
    for function in model.functions.values() if nodes else ():
        title = plain(f"function {function.name}, over all its calls", "bold")
        yield fill(Tree(title, guide_style="dim"), function.graph)


def findings(analysis: ShapeAnalysis) -> Iterator[RenderableType]:
    """What the inferencer has to say, under a heading for each kind."""
    kinds: dict[str, Sequence[object]] = {
        "Stale annotations": analysis.stale_annotations,
        "Nodes that cannot run": analysis.mismatches,
        "Constraints": analysis.constraints,
    }
    for heading, found in kinds.items():
        if found:
            yield Text(f"\n{heading} ({len(found):,})", "bold yellow")
            yield from (Padding.indent(plain(each), 2) for each in found[:_MAX_FINDINGS])
        if len(found) > _MAX_FINDINGS:
            yield Text(f"  and {len(found) - _MAX_FINDINGS:,} more, which --json lists")
    if analysis.constraints and all(each.implied_by for each in analysis.constraints):
        facts = sorted({fact for each in analysis.constraints for fact in each.implied_by})
        yield Text("\nEvery constraint holds with", "bold")
        yield from (plain(f'  --assume "{fact}"') for fact in facts)
    if not any(kinds.values()):
        yield Text("\nNo constraints and no stale annotations.")


def signature(model: ir.Model) -> Iterator[Text]:
    """The model's inputs and outputs."""
    for label, values in (("input ", model.graph.inputs), ("output", model.graph.outputs)):
        for value in values:
            yield plain(f"  {label} {value.name}: {declared_type(value)}")


def stream_summary(result: Stream) -> Iterator[Text]:
    """The size of a chunk, each signal's rate and delay, and the size of the state."""
    frames = counted(result.chunk or result.multiple, "frame")
    yield plain(f"A chunk is {frames}" if result.chunk else f"A chunk is any multiple of {frames}")
    for name, signal in result.inputs.items():
        yield plain(f"  input  {name}: axis {signal.axis}, rate {signal.rate}")
    for name, signal in result.outputs.items():
        yield plain(
            f"  output {name}: axis {signal.axis}, rate {signal.rate}, delay {signal.delay}"
        )
    states = result.interface.states.values()
    size = sum(
        product(s.known_shape or ()) * int(s.dtype.itemsize if s.dtype else 0) for s in states
    )
    growing = "".join(
        f"; {name} grows with each chunk" for name in sorted(result.interface.growing)
    )
    yield plain(f"State: {counted(len(states), 'tensor')}, {counted(size, 'byte')}{growing}")


def comparison(before: ir.Model, after: ir.Model) -> Table:
    """The operators whose counts changed, then the totals. Nodes in bodies count too."""
    old, new = _operators(before), _operators(after)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.add_column("Operator")
    for head in ("Before", "After", "Change"):
        table.add_column(head, justify="right")

    def add(rows: Iterable[tuple[str, int, int]], style: str = "") -> None:
        for label, a, b in rows:
            change = Text(f"{b - a:+,}" if a != b else "", "green" if b < a else "yellow")
            table.add_row(plain(label), format_number(a), format_number(b), change, style=style)

    add((name, old[name], new[name]) for name in sorted({*old, *new}) if old[name] != new[name])
    table.add_section()
    add([("All nodes", old.total(), new.total())], "bold")
    add([("Bytes of weights", _weight_bytes(before), _weight_bytes(after))], "bold")
    return table


def times(before: Speed, after: Speed) -> Table:
    """How long a run and a load take, before and after."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.add_column("Time")
    for head in ("Before", "After", "Speed-up"):
        table.add_column(head, justify="right")
    for label, old, new in zip(("Run", "Load"), before, after, strict=True):
        ratio = Text(f"{old / new:.2f}x", "green" if new <= old else "yellow")
        table.add_row(label, f"{1e3 * old:,.3f} ms", f"{1e3 * new:,.3f} ms", ratio)
    return table


def _operators(model: ir.Model) -> Counter[str]:
    return Counter(operator_of(node) for root in root_graphs(model) for node in all_nodes(root))


def _weight_bytes(model: ir.Model) -> int:
    return sum(t.nbytes for t, _ in tensor_slots(model) if t.dtype != ir.DataType.STRING)
