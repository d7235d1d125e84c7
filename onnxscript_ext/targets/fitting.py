"""A model on its way to a runtime: what is assumed of it, and how lowerings edit or refuse it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import onnx
import onnx_ir as ir

from onnxscript_ext.dims.algebra import symbol
from onnxscript_ext.dims.assumptions import parse_assumptions
from onnxscript_ext.dims.facts import relate
from onnxscript_ext.errors import ConversionError, Declined
from onnxscript_ext.graphs.inlining import expand_calls
from onnxscript_ext.graphs.names import NameSupply, make_names_unique, name_of
from onnxscript_ext.graphs.source_lines import origin_of
from onnxscript_ext.graphs.walk import all_graphs, all_nodes, detach, is_standard
from onnxscript_ext.operators.versions import PLAIN_INITIALIZERS_SINCE
from onnxscript_ext.shapes.inferencer import infer_model
from onnxscript_ext.shapes.inputs import InputShapes
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.shapes.types import declared_symbols
from onnxscript_ext.simplifier.driver import simplify_in_place
from onnxscript_ext.simplifier.premises import declared_ties, read_premises
from onnxscript_ext.simplifier.workspace import is_used
from onnxscript_ext.targets.target import Lowering, Target
from onnxscript_ext.tensors.messages.locations import traceback_lines
from onnxscript_ext.transforms.emitter import Emitter

NodeRewrite: TypeAlias = Callable[[Proofs, ir.Node], None]
"""Replaces the node or leaves it. Raises ``Declined`` if the runtime can have neither."""


class Fitting:
    """A working copy of a model, on its way to one runtime.

    Making one expands the functions that the runtime lacks, and settles what is assumed of sizes.
    Other passes may then work on the model, and `driver.finish` comes last.
    """

    def __init__(
        self,
        model: ir.Model,
        target: Target,
        inputs: InputShapes | None = None,
        assume: Sequence[str] = (),
    ) -> None:
        self.model, self.target, self.assume = model, target, list(assume)
        if not target.functions:
            expand_calls(model)
        if not target.guards:
            read_premises(model, inputs, assume)
            _name_blank_sizes(model.graph)
            self.assume += [*declared_ties(model), *_positive_sizes(model.graph, assume)]

    def simplify(self) -> None:
        """Simplify the model, which removes the guards that the assumptions decide."""
        simplify_in_place(self.model, assume=self.assume)

    def remove_unused(self) -> None:
        """Remove the nodes and constants that lowerings have left unread, and change no other."""
        for graph in reversed(list(all_graphs(self.model.graph))):
            for node in reversed(list(graph)):
                if not any(map(is_used, node.outputs)):
                    graph.remove(node)
                    detach(node)
            for name, value in list(graph.initializers.items()):
                if not is_used(value) and not value.is_graph_input():
                    del graph.initializers[name]

    def proofs(self) -> Proofs:
        """What is proved of the model as it is now."""
        return Proofs(infer_model(self.model, assume=self.assume, strict=True))

    def rewrite(self, nodes: Iterable[ir.Node], rewrite: NodeRewrite) -> None:
        """Apply a rewrite to each of the nodes, and refuse the first that it declines."""
        if not (nodes := list(nodes)):
            return
        proofs = self.proofs()
        for node in nodes:
            try:
                rewrite(proofs, node)
            except Declined as reason:
                raise self.refusal(node, str(reason)) from None
        make_names_unique(self.model.graph)

    def refusal(self, node: ir.Node, reason: str) -> ConversionError:
        """An error that names the user's line, or else the node."""
        head = f'the {node.op_type} `{name_of(node)}` cannot be written for "{self.target.name}"'
        return ConversionError("\n".join([f"{head}: {reason}", *traceback_lines(origin_of(node))]))


def for_each(*op_types: str) -> Callable[[NodeRewrite], Lowering]:
    """Make a lowering of a rewrite of these standard operators. Inner nodes come first."""

    def decorate(rewrite: NodeRewrite) -> Lowering:
        @functools.wraps(rewrite)
        def lower(fitting: Fitting) -> None:
            nodes = [n for n in all_nodes(fitting.model.graph) if is_standard(n, *op_types)]
            fitting.rewrite(reversed(nodes), rewrite)

        return lower

    return decorate


def insert_before(node: ir.Node, emit: Emitter) -> None:
    """Put what was emitted in front of a node that stays."""
    assert node.graph is not None
    node.graph.insert_before(node, emit.nodes)


def drop_unused_imports(model: ir.Model) -> None:
    """Ask no more of a runtime than a model without functions needs, in domains and IR version."""
    used = {"", "ai.onnx", *(node.domain for node in all_nodes(model.graph))}
    for domain in set(model.opset_imports) - used:
        del model.opset_imports[domain]
    imports = [onnx.helper.make_opsetid(*item) for item in model.opset_imports.items()]
    lowest = onnx.helper.find_min_ir_version_for(imports, ignore_unknown=True)
    model.ir_version = max(lowest, min(model.ir_version, PLAIN_INITIALIZERS_SINCE))


def _name_blank_sizes(graph: ir.Graph) -> None:
    """Give a symbol to each size of an input that has none, so that it can be assumed positive."""
    names = NameSupply()
    for name in _symbols(graph):
        names.take(name)
    for index, value in enumerate(graph.inputs):
        if isinstance(value.type, ir.TensorType) and value.shape is not None:
            value.shape = ir.Shape(
                names.take(f"input{index}_axis{axis}") if dim == ir.SymbolicDim(None) else dim
                for axis, dim in enumerate(value.shape)
            )


def _positive_sizes(graph: ir.Graph, assume: Sequence[str]) -> list[str]:
    """That each symbol of the inputs is at least 1, unless the user has said otherwise."""
    facts = parse_assumptions(assume)[0]
    sizes = map(symbol, _symbols(graph))
    return [f"{size} >= 1" for size in sizes if facts.holds(relate(size, ">=", 1)) is not False]


def _symbols(graph: ir.Graph) -> list[str]:
    return sorted(declared_symbols(graph.inputs))
