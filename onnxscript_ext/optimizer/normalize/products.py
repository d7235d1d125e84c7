"""Writing the sums and products of a body with the fewest and the fastest nodes."""

from __future__ import annotations

from dataclasses import dataclass

import onnx_ir as ir

from onnxscript_ext.graphs.loops import LoopView
from onnxscript_ext.graphs.producers import made_by, operands
from onnxscript_ext.graphs.walk import is_standard, reads
from onnxscript_ext.optimizer.context import Context
from onnxscript_ext.transforms.emitter import Emitter
from onnxscript_ext.transforms.fragments import Fragment

_EXACT_ENOUGH = (ir.DataType.FLOAT, ir.DataType.DOUBLE)
_SHORT_ROW = 64
_INVARIANT, _SCANNED, _CARRIED = range(3)


@dataclass(frozen=True)
class _Term:
    """A value, or ``value @ weight``."""

    value: ir.Value
    weight: ir.Value | None = None
    transposed: int = 0


def tidy_products(context: Context, view: LoopView) -> None:
    """Chain the Gemm nodes of the body, and give its outer products to MatMul."""
    chains = _Chains(context, view)
    if count := sum(map(chains.rewrite, reversed(list(view.body)))):
        context.applied("chain-gemm", f"saves {count} of its nodes")
    if count := sum(_outer_product(context, node) for node in list(view.body)):
        context.applied("outer-product", f"{count} of its Mul nodes became MatMul")


class _Chains:
    """Turns ``x @ W + h @ U + b`` into ``Gemm(h, U, Gemm(x, W, b))``.

    The terms that are known first come first, so that their partial sum can leave the loop.
    """

    def __init__(self, context: Context, view: LoopView) -> None:
        self._context, self._body = context, view.body
        self._levels = dict.fromkeys(view.body.inputs, _SCANNED)
        self._states = {state.inner for state in view.states}
        self._levels.update(dict.fromkeys(self._states, _CARRIED))
        for node in view.body:
            level = self._level(*reads(node)) if context.is_pure(node) else _CARRIED
            self._levels.update(dict.fromkeys(node.outputs, level))

    def _level(self, *values: ir.Value | None) -> int:
        return max((self._levels.get(v, _INVARIANT) for v in values if v), default=_INVARIANT)

    def rewrite(self, root: ir.Node) -> int:
        """Rewrite the sum that ends in this node, if any, and return how many nodes that saves."""
        if root.graph is None or not is_standard(root, "Add", "Sum", "Gemm"):
            return 0
        if self._context.type_of(root.outputs[0]).dtype not in _EXACT_ENOUGH:
            return 0
        terms, absorbed = self._terms(root)
        # The order of other sums may matter to their author, as in compensated summation.
        if not any(term.weight or made_by(term.value, "MatMul") for term in terms):
            return 0
        # In `h + (x @ W + h @ U)` the products may cancel, and would not once h has rounded one.
        if len(terms) > 2 and any(not t.weight and t.value in self._states for t in terms):
            return 0
        terms.sort(key=lambda term: (self._level(term.value, term.weight), bool(term.weight)))
        emit, total = Emitter(self._context), None
        for term in terms:
            total = self._add(emit, total, term)
        assert total is not None
        fragment = Fragment(emit, [total])
        saved = len(absorbed) - len(emit.keep([total]))
        if len(absorbed) < 2 or saved < 0:
            fragment.discard()
            return 0
        (result,) = fragment.replace(root)
        self._levels[result] = self._level(root.outputs[0])
        self._body.remove(absorbed[1:], safe=True)
        return saved

    def _terms(self, root: ir.Node) -> tuple[list[_Term], list[ir.Node]]:
        """The terms of a sum, and the nodes that serve only to compute it."""
        terms, absorbed, pending = [], [], [root.outputs[0]]
        while pending:
            value = pending.pop()
            node = value.producer()
            private = len(value.uses()) == 1 and not value.is_graph_output()
            if node is None or node.graph is not self._body or not (private or node is root):
                terms.append(_Term(value))
            elif is_standard(node, "Add", "Sum"):
                absorbed.append(node)
                pending += reversed(operands(node))
            elif self._is_plain_product(node):
                left, right, *bias = operands(node)
                absorbed.append(node)
                terms.append(_Term(left, right, node.attributes.get_int("transB", 0)))
                pending += bias
            else:
                terms.append(_Term(value))
        return terms, absorbed

    def _is_plain_product(self, node: ir.Node) -> bool:
        if is_standard(node, "MatMul"):
            return all(self._context.type_of(value).rank == 2 for value in operands(node))
        if not is_standard(node, "Gemm"):
            return False
        attributes = node.attributes
        unscaled = attributes.get_float("alpha", 1.0) == 1 and (
            len(operands(node)) == 2 or attributes.get_float("beta", 1.0) == 1
        )
        return unscaled and not attributes.get_int("transA", 0)

    def _add(self, emit: Emitter, total: ir.Value | None, term: _Term) -> ir.Value:
        value = term.value
        if term.weight is not None:
            flags = {"transB": 1} if term.transposed else {}
            value = emit.op("Gemm", term.value, term.weight, **flags)
            if total is not None and self._fits(total, value):
                return emit.op("Gemm", term.value, term.weight, total, **flags)
        return value if total is None else emit.op("Add", total, value)

    def _fits(self, addend: ir.Value, result: ir.Value) -> bool:
        """Whether ``addend`` surely broadcasts to the shape of ``result``, as Gemm needs."""
        shapes = (self._context.type_of(value).shape for value in (addend, result))
        return self._context.inferencer.broadcasts_into(*shapes)


def _outer_product(context: Context, node: ir.Node) -> bool:
    """Turn a Mul of a column and a short row into a MatMul, and say whether it did.

    Mul broadcasts short rows up to five times as slowly as MatMul.
    """
    if not is_standard(node, "Mul") or context.type_of(node.outputs[0]).dtype not in _EXACT_ENOUGH:
        return False
    for column, row in (operands(node), operands(node)[::-1]):
        left, right = context.type_of(column).shape or (), context.type_of(row).shape or ()
        if len(left) < 3 or left[:-2] != right[:-2] or None in left[:-2]:
            return False
        width = right[-1]
        short = isinstance(width, int) and 1 < width <= _SHORT_ROW
        if short and left[-1] == right[-2] == 1 and left[-2] != 1:
            emit = Emitter(context)
            Fragment(emit, [emit.op("MatMul", column, row)]).replace(node)
            return True
    return False
