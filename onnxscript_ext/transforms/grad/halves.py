"""Cutting the derivative of a body into a forward half and a backward half.

The two halves run in different loops or branches. What the backward half reads of the forward half
are the *residuals*, which the caller carries from one to the other.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from onnxscript_ext.control.interpreting.interpreter import Bindings, Interpreter
from onnxscript_ext.dims.algebra import Dim
from onnxscript_ext.graphs import walk
from onnxscript_ext.graphs.copying import copy_node
from onnxscript_ext.graphs.dataflow import needed
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.shapes.types import TensorType, Type, as_tensor, constants, without_contents
from onnxscript_ext.tensors.engines.tracer import current_tracer
from onnxscript_ext.tensors.operands import cast, operand
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.sizes import Number, compute_size
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.transforms.grad.sequences import cotangent_type

Backward = Callable[[list[Tensor]], Sequence[Tensor | None]]
Forward = Callable[[list[Tensor]], tuple[Sequence[Tensor], Sequence[Tensor], Backward]]
"""Takes the inputs. Gives the outputs, those that get cotangents, and what takes the cotangents."""


class Halves:
    """A function and its pullback, traced together, and then run apart.

    Args:
        forward: The function.
        types: The types of its inputs.
        repeats: Whether it is a loop's body, so that what is the same at each step is not saved.
    """

    def __init__(self, forward: Forward, types: Sequence[Type], *, repeats: bool = False) -> None:
        tracer = current_tracer()
        builder = tracer.builder
        self.type_of = builder.inferencer.type_of
        with builder.inside(builder.new_scope(is_function=True)) as scope:
            inputs = [tracer.input("value", without_contents(known)) for known in types]
            outputs, seeded, backward = forward(list(inputs))
            self.outputs = [tracer.value_of(output) for output in outputs]
            primal = len(scope.nodes)
            seeds = [tracer.input("cotangent", cotangent_type(tensor.type)) for tensor in seeded]
            self.results = [r if r is None else tracer.value_of(r) for r in backward(list(seeds))]
        self.inputs = [tensor.ir_value for tensor in inputs]
        self.seeds = [tensor.ir_value for tensor in seeds]
        self._nodes = scope.nodes
        self.interpreter = Interpreter(dict(builder.opsets))
        results = [value for value in self.results if value is not None]

        own = {*scope.inputs, *(value for node in scope.nodes for value in node.outputs)}
        used = needed(scope.nodes, [*self.outputs, *results])
        read = [*(value for node in used for value in walk.reads(node)), *self.outputs, *results]
        self.outer: dict[ir.Value, Tensor] = {v: tracer.tensor_for(v) for v in read if v not in own}
        """What both halves can read where they are."""
        self.fixed = fixed_nodes(Proofs(builder.inferencer), used, scope.inputs) if repeats else []
        """The nodes that give the same at each step."""

        cheap = [*self.fixed, *(node for node in used if walk.is_standard(node, "Constant"))]
        early = self._early(used, set(scope.nodes[:primal]))
        saved = {*self.inputs, *_outputs_of(early)} - _outputs_of(cheap)
        readers = needed(used, results, saved)
        wanted = [*(value for node in readers for value in walk.reads(node)), *results]
        self.residuals = []
        for value in dict.fromkeys(value for value in wanted if value in saved):
            if (sizes := _from_symbols(self.type_of(value))) is None:
                self.residuals.append(value)
            else:
                self.outer[value] = sizes

    def _early(self, nodes: Sequence[ir.Node], primal: set[ir.Node]) -> list[ir.Node]:
        """The forward half. It has the nodes that spare saving a sequence or a whole tensor."""
        late, made = set(self.seeds), {*self.inputs, *_outputs_of(primal)}
        chosen = []
        for node in nodes:
            reads = walk.reads(node)
            if not late.isdisjoint(reads):
                late.update(node.outputs)
            elif (
                node in primal
                or (walk.is_standard(node, "Shape", "Size") and made.issuperset(reads))
                or not all(isinstance(self.type_of(value), TensorType) for value in reads)
            ):
                chosen.append(node)
        return needed(nodes, _outputs_of(chosen))

    def compute(self, wanted: Sequence[ir.Value], given: Bindings) -> list[Tensor]:
        """Add the nodes that lead from the given values to the wanted ones."""
        known = {**self.outer, **given}
        values = self.interpreter.carry_out(needed(self._nodes, wanted, known), known)
        return [values[value] for value in wanted]

    def read_for(self, wanted: Sequence[ir.Value], given: Collection[ir.Value]) -> list[ir.Value]:
        """Those of the given values that the wanted ones are computed from."""
        nodes = needed(self._nodes, wanted, {*self.outer, *given})
        read = {*wanted, *(value for node in nodes for value in walk.reads(node))}
        return [value for value in given if value in read]

    def forward(
        self, inputs: Sequence[Tensor], residuals: Sequence[ir.Value]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Run the forward half, and give the outputs and these residuals."""
        given = dict(zip(self.inputs, inputs, strict=True))
        values = self.compute([*self.outputs, *residuals], given)
        return values[: len(self.outputs)], values[len(self.outputs) :]

    def backward(
        self, seeds: Sequence[Tensor], saved: Mapping[ir.Value, Tensor]
    ) -> list[Tensor | None]:
        """Run the backward half."""
        wanted = [value for value in self.results if value is not None]
        values = iter(self.compute(wanted, {**saved, **dict(zip(self.seeds, seeds, strict=True))}))
        return [None if value is None else next(values) for value in self.results]

    def backward_graph(self, saved: Sequence[ir.Value]) -> ir.Graph:
        """A copy of the backward half that outlasts this trace. It takes these and the seeds."""
        renamed = {value: ir.Value(name="saved") for value in [*saved, *self.seeds]}
        inputs, results = list(renamed.values()), list(filter(None, self.results))
        nodes = [copy_node(node, renamed) for node in needed(self._nodes, results, set(renamed))]
        return ir.Graph(inputs, [renamed[value] for value in results], nodes=nodes)


def fixed_nodes(
    proofs: Proofs, nodes: Iterable[ir.Node], inputs: Iterable[ir.Value]
) -> list[ir.Node]:
    """The nodes that depend neither on these inputs nor on chance."""
    varying, fixed = set(inputs), []
    for node in nodes:
        if varying.isdisjoint(walk.reads(node)) and proofs.is_pure(node):
            fixed.append(node)
        else:
            varying.update(node.outputs)
    return fixed


def _outputs_of(nodes: Iterable[ir.Node]) -> set[ir.Value]:
    return {value for node in nodes for value in node.outputs}


def size_outside(size: Dim | None) -> Number | None:
    """A size of a body, computed outside it. None if that could fail when it does not run."""
    return None if _may_divide_by_zero(size) else compute_size(current_tracer(), size)


def _may_divide_by_zero(size: Any) -> bool:
    atoms = [atom for factors, _ in getattr(size, "terms", ()) for atom in factors]
    if any(atom.kind == "floor" and not isinstance(atom.args[1], int) for atom in atoms):
        return True
    return any(_may_divide_by_zero(part) for atom in atoms for part in atom.args)


def _from_symbols(known: Type) -> Tensor | None:
    """A small integer tensor, such as a shape, if the values in scope tell its contents."""
    tensor = as_tensor(known)
    shape = constants(tensor.shape)
    if tensor.data is None or shape is None or tensor.dtype is None:
        return None
    sizes = [size_outside(size) for size in tensor.data]
    if any(size is None for size in sizes):
        return None
    vector = cast(operand(sizes), tensor.dtype)
    return vector if len(shape) == 1 else apply("Reshape", vector, list(shape))
