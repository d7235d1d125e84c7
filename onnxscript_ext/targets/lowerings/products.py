"""Writing products as Mul and ReduceSum, which every runtime has."""

from __future__ import annotations

import functools
import itertools

import onnx_ir as ir

from onnxscript_ext.errors import require
from onnxscript_ext.graphs.dataflow import dependents, needed
from onnxscript_ext.graphs.loops import LoopView, is_loop
from onnxscript_ext.graphs.producers import operands
from onnxscript_ext.graphs.walk import all_nodes, bodies, is_standard
from onnxscript_ext.operators.equations import equation_labels
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.targets.fitting import Fitting, for_each
from onnxscript_ext.transforms.emitter import Emitter
from onnxscript_ext.transforms.fragments import Fragment
from onnxscript_ext.transforms.gemm import split_gemm
from onnxscript_ext.transforms.loops.requirements import required_view


@for_each("MatMul")
def vectors_as_sum(proofs: Proofs, node: ir.Node) -> None:
    """Write ``vector @ vector`` as a sum."""
    if all(proofs.type_of(value).rank == 1 for value in operands(node)):
        emit = Emitter(proofs)
        Fragment(emit, [emit.sum(emit.op("Mul", *operands(node)), 0)]).replace(node)


def einsum_in_body_as_sum(fitting: Fitting) -> None:
    """Write each Einsum that is in a loop as a sum."""
    loops = filter(is_loop, all_nodes(fitting.model.graph))
    inner = dict.fromkeys(n for loop in loops for body in bodies(loop) for n in all_nodes(body))
    fitting.rewrite((node for node in inner if is_standard(node, "Einsum")), _einsum_as_sum)


@for_each("Einsum")
def lone_einsum_as_sum(proofs: Proofs, node: ir.Node) -> None:
    """Write an Einsum that adds up the items of one operand as a sum."""
    if len(node.inputs) == 1 and (rank := proofs.type_of(node.inputs[0]).rank) is not None:
        (term,), result = equation_labels(node.attributes.get_string("equation", ""), [rank])
        if len(result) < len(set(term)):
            _einsum_as_sum(proofs, node)


def _einsum_as_sum(proofs: Proofs, node: ir.Node) -> None:
    _as_sum(proofs, node, node.attributes.get_string("equation", ""))


@for_each("Scan")
def state_times_row_as_sum(proofs: Proofs, node: ir.Node) -> None:
    """Write as a sum each product of a state and a scanned row that no later step needs."""
    view = required_view(node)
    for product in _readouts(view, "Gemm"):
        split_gemm(proofs, product)
    for product in _readouts(view, "MatMul"):
        rows, columns = (
            label * (proofs.type_of(value).rank != 1)
            for label, value in zip("ik", operands(product), strict=True)
        )
        _as_sum(proofs, product, f"...{rows}j,...j{columns}->...{rows}{columns}")


def _readouts(view: LoopView, op_type: str) -> list[ir.Node]:
    of_state = dependents(view.body, (state.inner for state in view.states))
    of_rows = dependents(view.body, (part.inner for part in view.scanned)) - of_state
    recurrent = set(needed(list(view.body), [state.updated for state in view.states]))
    return [
        node
        for node in view.body
        if is_standard(node, op_type) and node not in recurrent
        if of_state.intersection(node.inputs[:2]) and of_rows.intersection(node.inputs[:2])
    ]


def _as_sum(proofs: Proofs, node: ir.Node, equation: str) -> None:
    values = operands(node)
    ranks = [require(proofs.type_of(value).rank, "a rank is not known") for value in values]
    terms, result = equation_labels(equation, ranks)
    require(all(len(set(term)) == len(term) for term in terms), "it takes a diagonal")
    order = list(dict.fromkeys(itertools.chain(result, *terms)))
    emit, factors = Emitter(proofs), []
    for value, term in zip(values, terms, strict=True):
        axes = [term.index(label) for label in order if label in term]
        ordered = value if axes == sorted(axes) else emit.op("Transpose", value, perm=axes)
        factors.append(emit.unsqueeze(ordered, [k for k, x in enumerate(order) if x not in term]))
    total = functools.reduce(lambda a, b: emit.op("Mul", a, b), factors)
    for axis in reversed(range(len(result), len(order))):
        total = emit.sum(total, axis)
    Fragment(emit, [total]).replace(node)


@for_each("Gemm")
def wide_gemm_as_matmul(proofs: Proofs, node: ir.Node) -> None:
    """Write a Gemm of anything but float32 as MatMul and Add."""
    if proofs.type_of(node.inputs[0]).dtype != ir.DataType.FLOAT:
        split_gemm(proofs, node)
