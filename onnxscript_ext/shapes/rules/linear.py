"""Matrix products, normalisations and recurrent layers."""

from __future__ import annotations

from onnxscript_ext.dims.algebra import Dim
from onnxscript_ext.shapes.op import Op, rule
from onnxscript_ext.shapes.typed_node import Shape
from onnxscript_ext.shapes.types import TensorType, Type

_FIRST_GEMM_OF_ANY_RANK = 29
_FIRST_LAYER_NORM = 17


def matrix_product(op: Op, a: Shape, b: Shape) -> Shape:
    """The shape of ``a @ b``."""
    op.same(a[-1], b[-2] if len(b) > 1 else b[0], "the inner sizes")
    batch = op.broadcast(a[:-2], b[:-2]) if len(b) > 2 else a[:-2]
    return batch + a[-2:-1] + b[1:][-1:]


@rule("MatMul MatMulInteger")
def mat_mul(op: Op) -> Type:
    return op.tensor(matrix_product(op, op.shape(0, at_least=1), op.shape(1, at_least=1)))


@rule("Gemm", since=7)
def gemm(op: Op) -> Type:
    def matrix(index: int, transposed: str, *, any_rank: bool = False) -> Shape:
        shape = op.shape(index, at_least=1) if any_rank else op.shape_or_unknown(index, 2)
        return shape[:-2] + shape[-2:][::-1] if op.integer(transposed, 0) else shape

    a = matrix(0, "transA", any_rank=op.version >= _FIRST_GEMM_OF_ANY_RANK)
    shape = matrix_product(op, a, matrix(1, "transB"))
    if op.has(2) and op.input(2).shape is not None:
        for size, bias in zip(shape[::-1], op.shape(2, *range(len(shape) + 1))[::-1], strict=False):
            if bias not in (1, size):
                problem = f"the bias's {bias} does not broadcast to {size}"
                op.require(problem, (bias, size), (bias, 1))
    return op.tensor(shape)


@rule("GroupedMatMul")
def grouped_mat_mul(op: Op) -> Type:
    return op.tensor([*op.shape(2, 2), op.shape(1, 3)[1 if op.integer("transB", 0) else 2]])


@rule("LayerNormalization SimplifiedLayerNormalization")
def layer_normalization(op: Op) -> list[Type]:
    x = op.input(0)
    statistics = None
    if x.shape is not None:
        axis = op.axis(op.integer("axis", -1), len(x.shape))
        statistics = (*x.shape[:axis], *[1] * (len(x.shape) - axis))
    stash = op.tensor(statistics, dtype=op.element_type(op.integer("stash_type", 1)))
    # In onnxruntime's own versions the scale may have another dtype, which the result takes.
    is_standardized = op.node.op_type == "LayerNormalization" and op.version >= _FIRST_LAYER_NORM
    dtype = op.input(1).dtype or (x.dtype if is_standardized else None)
    return [TensorType(dtype, x.shape), stash, stash]


@rule("BatchNormalization", since=9)
def batch_normalization(op: Op) -> list[Type]:
    return op.tensors(op.input(0).shape, *[op.input(3).shape] * 4)


@rule("Einsum")
def einsum(op: Op) -> Type:
    equation = op.string("equation").replace(" ", "").replace("...", ".")
    left, arrow, right = equation.partition("->")
    terms = left.split(",")
    if len(terms) != len(op.inputs):
        op.fail(f"the equation has {len(terms)} operands")
    sizes: dict[str, Dim] = {}
    batch: Shape = ()
    for index, term in enumerate(terms):
        before, dots, after = term.partition(".")
        letters = before + after
        shape = op.shape(index, at_least=len(letters)) if dots else op.shape(index, len(letters))
        end = len(shape) - len(after)
        batch = op.broadcast(batch, shape[len(before) : end])
        for letter, size in zip(letters, shape[: len(before)] + shape[end:], strict=True):
            (sizes[letter],) = op.broadcast((sizes.get(letter, size),), (size,))
    if not arrow:
        right = "." + "".join(sorted(letter for letter in sizes if left.count(letter) == 1))
    if not set(right) <= {".", *sizes}:
        op.fail("the equation's result has a letter that no operand has")
    return op.tensor(
        size for letter in right for size in ([sizes[letter]] if letter != "." else batch)
    )


@rule("RNN GRU LSTM")
def recurrent(op: Op) -> list[Type]:
    batch_first = op.integer("layout", 0)
    steps, batch, width = op.shape_or_unknown(0, 3)
    if batch_first:
        steps, batch = batch, steps
    directions = 2 if op.string("direction", "forward") == "bidirectional" else 1
    hidden = op.integer("hidden_size", 0) or op.shape(2, 3)[2]
    if op.input(1).shape is not None:
        op.same(width, op.shape(1, 3)[2], "the widths of the input and of its weights,")
    for index in (5, 6):
        if op.has(index) and op.input(index).shape is not None:
            batch = op.same(batch, op.shape(index, 3)[0 if batch_first else 1], "the batch sizes")
    if batch_first:
        return op.tensors([batch, steps, directions, hidden], *[[batch, directions, hidden]] * 2)
    return op.tensors([steps, directions, batch, hidden], *[[directions, batch, hidden]] * 2)
