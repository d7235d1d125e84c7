"""What a body computes, as polynomials in which the way it was written no longer shows.

A polynomial describes a range of columns of a value, alike for each row of the batch. Slices are
pushed down to the weights and products are multiplied out, so fused and separate gates, Gemm and
MatMul, and any order of operands all give the same polynomial.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import replace
from functools import reduce

import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim
from onnxscript_ext.errors import Declined, require
from onnxscript_ext.graphs.producers import made_by, operands
from onnxscript_ext.graphs.walk import is_standard
from onnxscript_ext.operators.traits import VIEWS
from onnxscript_ext.optimizer.recognize.polynomials import (
    Activation,
    Columns,
    Factor,
    Polynomial,
    Product,
    WeightBlock,
)
from onnxscript_ext.optimizer.schedule.steps import Steps

_MAX_DEPTH = 48
RESHAPES = VIEWS | {"Identity"}


def _total(terms: Iterable[Polynomial]) -> Polynomial:
    return reduce(Polynomial.__add__, terms)


def _activate(op_type: str, argument: Polynomial) -> Polynomial:
    return Polynomial.of(Activation(op_type, argument))


class Reader:
    """Turns values of a body into polynomials. ``given`` values are known for all steps."""

    def __init__(self, steps: Steps, given: Container[ir.Value]) -> None:
        self._steps, self._context, self._given = steps, steps.context, given
        self._read: dict[tuple[ir.Value, range], Polynomial | str] = {}
        self._depth = 0

    def rows(self, value: ir.Value) -> Dim:
        """The size of the batch: the one leading dimension that is not 1."""
        leading = [dim for dim in self._context.required_shape(value)[:-1] if dim != 1]
        require(len(leading) <= 1, f"`{value.name}` is neither a vector nor a matrix")
        return leading[0] if leading else 1

    def width(self, value: ir.Value) -> int:
        last = (1, *self._context.required_shape(value))[-1]
        if not isinstance(last, int) or last == 0:
            raise Declined(f"the width of `{value.name}` is not a fixed number")
        return last

    def whole(self, value: ir.Value) -> Polynomial:
        return self.read(value, range(self.width(value)))

    def read(self, value: ir.Value, columns: range) -> Polynomial:
        if (value, columns) not in self._read:
            self._depth += 1
            try:
                require(self._depth <= _MAX_DEPTH, "its formula is too deep")
                self._read[value, columns] = self._read_anew(value, columns)
            except Declined as reason:
                self._read[value, columns] = str(reason)
            self._depth -= 1
        result = self._read[value, columns]
        if isinstance(result, str):
            raise Declined(result)
        return result

    def _read_anew(self, value: ir.Value, columns: range) -> Polynomial:
        self.rows(value)
        node = value.producer()
        as_it_is = Polynomial.of(Columns(value, columns.start, columns.stop))
        if node is None or value not in self._steps.varying:
            return as_it_is
        if value not in self._given:
            return self._expand(node, value, columns)
        # Look into an input of the step only to find the weights that project it.
        try:
            expanded = self._expand(node, value, columns)
        except Declined:
            return as_it_is
        atoms = [atom for monomial, _ in expanded for atom in monomial]
        plain = all(len(monomial) <= 1 for monomial, _ in expanded) and all(map(self._fits, atoms))
        return expanded if plain and any(isinstance(a, Product) for a in atoms) else as_it_is

    def _fits(self, atom: Factor) -> bool:
        """Whether a recurrent operator can take the atom as a term of a gate."""
        if isinstance(atom, Columns):
            return atom.value in self._given or self.rows(atom.value) == 1
        return isinstance(atom, Product) and all(
            isinstance(source, Columns) and source.value in self._given for source in atom.source
        )

    def _expand(self, node: ir.Node, value: ir.Value, columns: range) -> Polynomial:
        rule = _RULES.get(node.op_type) if is_standard(node) else None
        return require(rule, f"it uses {node.op_type}")(self, node, value, columns)

    def _operand(self, operand: ir.Value, result: ir.Value, columns: range) -> Polynomial:
        """The polynomial of an input of an elementwise operator."""
        if operand not in self._steps.varying:
            number = self._context.uniform(operand)
            if number is not None and self.rows(operand) in (1, self.rows(result)):
                return Polynomial.of(times=number)
        same = self.width(operand) == self.width(result)
        require(same, f"`{operand.name}` is broadcast along the columns")
        return self.read(operand, columns)

    def _elementwise(self, node: ir.Node, value: ir.Value, columns: range) -> Polynomial:
        terms = [self._operand(operand, value, columns) for operand in operands(node)]
        match node.op_type:
            case "Add" | "Sum":
                return _total(terms)
            case "Sub":
                return terms[0] - terms[1]
            case "Neg":
                return terms[0].scaled(-1)
            case "Mul":
                return terms[0] * terms[1]
            case "Div":
                require(list(terms[1].terms) == [frozenset()], "it divides by a tensor")
                return terms[0].scaled(1 / terms[1].terms[frozenset()])
            case "Max":  # NumPy spells Relu as `np.maximum(x, 0)`.
                others = [term for term in terms if term.terms]
                require(len(others) == 1 < len(terms), "it uses Max")
                return _activate("Relu", others[0])
        return _activate(node.op_type, terms[0])

    def _reshape(self, node: ir.Node, value: ir.Value, columns: range) -> Polynomial:
        source = operands(node)[0]
        require(self.width(source) == self.width(value), "it reshapes the columns")
        return self.read(source, columns)

    def _require_last_axis(self, axes: list[int], value: ir.Value) -> None:
        last = len(self._context.required_shape(value)) - 1
        require(axes in ([-1], [last]), "it cuts or joins along the batch")

    def _split(self, node: ir.Node, value: ir.Value, columns: range) -> Polynomial:
        self._require_last_axis([node.attributes.get_int("axis", 0)], value)
        start = sum(map(self.width, node.outputs[: value.index()]))
        return self.read(operands(node)[0], _moved(columns, start))

    def _slice(self, node: ir.Node, value: ir.Value, columns: range) -> Polynomial:
        source, starts, _, axes, strides = (*node.inputs, None, None)[:5]
        assert source is not None
        rank, width = len(self._context.required_shape(source)), self.width(source)
        first = self._context.required_ints(starts)
        require(
            strides is None or set(self._context.required_ints(strides)) == {1}, "it takes strides"
        )
        require(self.rows(source) == self.rows(value), "it cuts along the batch")
        cut = range(len(first)) if axes is None else self._context.required_ints(axes)
        start = dict(zip((axis % rank for axis in cut), first, strict=False)).get(rank - 1, 0)
        return self.read(source, _moved(columns, slice(start, None).indices(width)[0]))

    def _pieces(self, node: ir.Node) -> Iterator[tuple[ir.Value, range]]:
        """The inputs of a Concat, and the columns that each fills."""
        self._require_last_axis([node.attributes.get_int("axis", 0)], node.outputs[0])
        start = 0
        for piece in operands(node):
            yield piece, range(start, start := start + self.width(piece))

    def _concat(self, node: ir.Node, value: ir.Value, columns: range) -> Polynomial:
        for piece, place in self._pieces(node):
            if columns[0] in place and columns[-1] in place:
                return self.read(piece, _moved(columns, -place.start))
        raise Declined("a gate spans several inputs of a Concat")

    def _project(self, source: ir.Value, block: WeightBlock) -> Polynomial:
        """The polynomial of ``source @ block``."""
        require(block.weight not in self._steps.varying, "it multiplies two varying matrices")
        self.rows(source)
        if source in self._given:
            inner = Polynomial.of(Columns(source, 0, self.width(source)))
        elif joined := made_by(source, "Concat"):
            return _total(
                self._project(piece, replace(block, inputs=_moved(place, block.inputs.start)))
                for piece, place in self._pieces(joined)
            )
        else:
            inner = self.whole(source)
        return Polynomial((frozenset([Product(term, block)]), factor) for term, factor in inner)

    def _matmul(self, node: ir.Node, value: ir.Value, columns: range) -> Polynomial:
        source, weight = operands(node)
        outputs_first = len(self._context.required_shape(weight)) == 1
        if outputs_first:
            source, weight = weight, source
        require(len(self._context.required_shape(weight)) == 2, "a weight is not a matrix")
        return self._project(source, WeightBlock(weight, outputs_first, self._all(source), columns))

    def _gemm(self, node: ir.Node, value: ir.Value, columns: range) -> Polynomial:
        source, weight, *bias = operands(node)
        require(not node.attributes.get_int("transA", 0), "it transposes the batch")
        if not node.attributes.get_float("beta", 1.0):
            bias = []  # It does not count, even if it is infinite.
        block = WeightBlock(
            weight, bool(node.attributes.get_int("transB", 0)), self._all(source), columns
        )
        terms = [self._project(source, block).scaled(node.attributes.get_float("alpha", 1.0))]
        beta = node.attributes.get_float("beta", 1.0)
        return _total(terms + [self._operand(term, value, columns).scaled(beta) for term in bias])

    def _einsum(self, node: ir.Node, value: ir.Value, columns: range) -> Polynomial:
        equation = node.attributes.get_string("equation", "").replace(" ", "")
        left, _, result = equation.partition("->")
        terms = list(zip(left.split(","), operands(node), strict=False))
        for (read, source), (axes, weight) in (terms, terms[::-1]) if len(terms) == 2 else ():
            batch, inner, outer = read[:-1], read[-1:], result[-1:]
            letters = batch.replace("...", "") + inner + outer
            plain = letters.isalpha() and len(set(letters)) == len(letters)
            if not plain or result != batch + outer or axes not in (inner + outer, outer + inner):
                continue
            sizes = dict(zip(axes, self._context.required_shape(weight), strict=True))
            if weight not in self._steps.varying and sizes.get(inner) == self.width(source):
                block = WeightBlock(weight, axes[0] == outer, self._all(source), columns)
                return self._project(source, block)
        raise Declined("its Einsum is not a product with a matrix")

    def _all(self, value: ir.Value) -> range:
        return range(self.width(value))

    def _one_step(self, node: ir.Node, value: ir.Value, columns: range) -> Polynomial:
        """The polynomial of an LSTM operator that runs one step.

        That is how TorchScript exports ``LSTMCell``.
        """
        x, w, r, bias, lengths, h, c, peepholes = (*node.inputs, *[None] * 5)[:8]
        plain = {"hidden_size": self.width(value), "direction": "forward"}
        usual = all(a.value == plain.get(name, 0) for name, a in node.attributes.items())
        if not (x and w and r and h and c) or lengths or peepholes or not usual:
            raise Declined("it uses an LSTM operator with options")
        require(
            self._context.required_shape(x)[0] == 1, "it uses an LSTM operator over several steps"
        )

        def gate(index: int, op_type: str) -> Polynomial:
            outputs = _moved(columns, index * self.width(value))
            terms = [
                self._project(v, WeightBlock(m, True, self._all(v), outputs)) for v, m in pairs
            ]
            if bias is not None:
                second = _moved(outputs, self.width(bias) // 2)
                terms += [self.read(bias, outputs), self.read(bias, second)]
            return _activate(op_type, _total(terms))

        pairs = (x, w), (h, r)
        cell = gate(2, "Sigmoid") * self.read(c, columns) + gate(0, "Sigmoid") * gate(3, "Tanh")
        return cell if value.index() == 2 else gate(1, "Sigmoid") * _activate("Tanh", cell)


def _moved(columns: range, offset: int) -> range:
    return range(columns.start + offset, columns.stop + offset)


_ELEMENTWISE = ("Add", "Sum", "Sub", "Neg", "Mul", "Div", "Max", "Sigmoid", "Tanh", "Relu")
_RULES: dict[str, Callable[[Reader, ir.Node, ir.Value, range], Polynomial]] = {
    **dict.fromkeys(_ELEMENTWISE, Reader._elementwise),
    **dict.fromkeys(RESHAPES, Reader._reshape),
    "Split": Reader._split,
    "Slice": Reader._slice,
    "Concat": Reader._concat,
    "MatMul": Reader._matmul,
    "Gemm": Reader._gemm,
    "Einsum": Reader._einsum,
    "LSTM": Reader._one_step,
}
