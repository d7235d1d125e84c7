"""The tensors that a script computes with."""

from __future__ import annotations

import enum
import functools
import operator
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_ir as ir

from onnxscript_ext import _later as language
from onnxscript_ext import trees
from onnxscript_ext.errors import Refusal
from onnxscript_ext.shapes.types import OptionalType, SequenceType, TensorType, Type
from onnxscript_ext.tensors.engines import active_engine

if TYPE_CHECKING:
    from onnxscript_ext.builder.scopes import Scope


class Kind(enum.IntEnum):
    """What a tensor stands for. All kinds but the last take the dtype of a tensor they meet.

    Where two kinds meet, the result has the later one.
    """

    NUMBER = 0
    """A Python number, perhaps known only at run time: a size, a loop's index."""
    ARRAY = 1
    """A NumPy array, or a part of one that is chosen at run time."""
    CONSTANT = 2
    """A number passed to a script, which divides as a tensor does."""
    FRACTION = 3
    """Floats that come of integer tensors, as ``K * 0.5`` does. They never become integers."""
    TENSOR = 4


PYTHON_KINDS = (Kind.NUMBER, Kind.CONSTANT)
ARRAY_KINDS = (Kind.ARRAY, Kind.FRACTION)


class DType(int):
    """What ``x.dtype`` gives: equal to, and usable as, both ONNX's code and NumPy's dtype."""

    @property
    def dtype(self) -> np.dtype[Any]:
        return ir.DataType(int(self)).numpy()

    def __eq__(self, other: object) -> bool:
        code = getattr(other, "dtype", other)  # onnxscript's FLOAT holds its code there.
        return int(self) == int(code) if isinstance(code, int) else bool(self.dtype == other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = int.__hash__

    def __getattr__(self, name: str) -> Any:
        return getattr(self.dtype, name)

    def __repr__(self) -> str:
        return str(self.dtype)


def _binary(symbol: str) -> Callable[[Tensor, Any], Any]:
    return lambda self, other: language.arithmetic.binary(symbol, self, other)


def _both_orders(symbol: str) -> tuple[Callable[[Tensor, Any], Any], Callable[[Tensor, Any], Any]]:
    return _binary(symbol), lambda self, other: language.arithmetic.binary(symbol, other, self)


def _unary(symbol: str) -> Callable[[Tensor], Any]:
    return lambda self: language.arithmetic.unary(symbol, self)


def _as_python(convert: Callable[[Any], Any], use: str) -> Callable[[Tensor], Any]:
    return lambda self: convert(language.known.python_value(self, use))


class _UfuncHook:
    """``__array_ufunc__``, which NumPy reads from the class.

    Masked arrays read it from the instance, where None makes them leave operators to the tensor.
    """

    def __get__(self, tensor: Tensor | None, owner: type) -> Callable[..., Any] | None:
        return self._answer if tensor is None else None

    @staticmethod
    def _answer(_: Tensor, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return language.ufuncs.dispatch(ufunc, method, inputs, options, sys._getframe(1))


class Tensor:
    """A value of a script: a tensor, or an ONNX sequence or optional."""

    __slots__ = ("element", "kind", "regions")
    __array_ufunc__ = _UfuncHook()

    element: ir.DataType | None
    kind: Kind
    regions: list[language.views.Region]
    """Set if in NumPy this would be a view: the memory that it may share."""

    @property
    def type(self) -> Type:
        raise NotImplementedError

    def of_kind(self, kind: Kind) -> Tensor:
        """The same value, standing for another kind of thing."""
        raise NotImplementedError

    @property
    def dims(self) -> tuple[Any, ...] | None:
        """The inferred shape, if this is a tensor of known rank."""
        known = self.type
        return known.shape if isinstance(known, TensorType) else None

    @property
    def shape(self) -> Any:
        return language.sizes.shape_of(self)

    @property
    def ndim(self) -> Any:
        return language.sizes.rank_of(self)

    @property
    def size(self) -> Any:
        return language.sizes.count_of(self)

    @property
    def dtype(self) -> DType:
        if self.element is None:
            raise Refusal(
                "the dtype of this tensor is not known at conversion",
                "Use op.CastLike, or give the script's inputs types.",
            )
        return DType(self.element)

    @property
    def T(self) -> Tensor:
        flipped = language.operators.apply("Transpose", self.of_kind(Kind.TENSOR))
        return language.views.as_view(flipped.of_kind(self.kind), self, is_flipped=True)

    def astype(self, dtype: Any, *, copy: bool = True) -> Tensor:
        """The values with another dtype, as NumPy converts them."""
        result = language.ufuncs.astype(self, dtype)
        return language.views.as_copy(result, self) if copy else result

    def __pos__(self) -> Any:
        return language.views.as_copy(_unary("+")(self), self)

    __add__, __radd__ = _both_orders("+")
    __sub__, __rsub__ = _both_orders("-")
    __mul__, __rmul__ = _both_orders("*")
    __truediv__, __rtruediv__ = _both_orders("/")
    __floordiv__, __rfloordiv__ = _both_orders("//")
    __mod__, __rmod__ = _both_orders("%")
    __pow__, __rpow__ = _both_orders("**")
    __matmul__, __rmatmul__ = _both_orders("@")
    __and__, __rand__ = _both_orders("&")
    __or__, __ror__ = _both_orders("|")
    __xor__, __rxor__ = _both_orders("^")
    __lshift__, __rlshift__ = _both_orders("<<")
    __rshift__, __rrshift__ = _both_orders(">>")
    __lt__, __le__, __gt__, __ge__ = _binary("<"), _binary("<="), _binary(">"), _binary(">=")
    __eq__, __ne__ = _binary("=="), _binary("!=")
    __neg__, __invert__, __abs__ = _unary("-"), _unary("~"), _unary("abs")

    __bool__ = _as_python(bool, "a Python condition")
    __index__ = _as_python(operator.index, "a Python index")
    __int__ = _as_python(lambda value: int(value.item()), "a Python integer")
    __float__ = _as_python(lambda value: float(value.item()), "a Python float")

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __hash__(self) -> int:
        if self.kind is Kind.TENSOR and self.dims != ():
            return id(self)
        return hash(language.known.python_value(self, "a key").item())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(language.known.python_value(self, "a NumPy array"), dtype, copy=copy)

    def __getitem__(self, index: Any) -> Any:
        return language.views.as_view(language.indexing.subscript(self, index), self, index=index)

    def __setitem__(self, index: Any, value: Any) -> None:
        raise Refusal(
            "a tensor cannot be changed in place",
            "Make a new one, with op.ScatterND, op.Where or op.Concat.",
        )

    def __len__(self) -> int:
        length = language.sizes.length_of(self)
        return language.known.python_length(length)

    def __iter__(self) -> Iterator[Any]:
        length = len(self)
        language.known.check_unrolling(length)
        return (self[index] for index in range(length))

    def __contains__(self, item: Any) -> bool:
        raise Refusal("`in` does not search a tensor", "Compare with == and reduce the result.")

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise AttributeError(
                f"a tensor has no attribute `{name}`; it has shape, ndim, size, dtype, T and "
                "astype, and the rest is done with the operators of an opset"
            )


class Traced(Tensor):
    """A value of the model that is being built."""

    __slots__ = ("_type", "ir_value", "scope")

    def __init__(self, value: ir.Value, known: Type, scope: Scope, kind: Kind = Kind.TENSOR):
        self.ir_value = value
        self._type = known
        self.scope = scope
        self.kind = kind
        self.element = known.dtype if isinstance(known, TensorType) else None

    @property
    def type(self) -> Type:
        return self._type

    def of_kind(self, kind: Kind) -> Tensor:
        return self if kind is self.kind else Traced(self.ir_value, self._type, self.scope, kind)

    def __repr__(self) -> str:
        if self.kind is Kind.TENSOR:
            return f"Tensor({self._type})"
        return repr(language.known.python_value(self, "text").tolist())

    def __format__(self, spec: str) -> str:
        if self.kind is Kind.TENSOR and not spec:
            return repr(self)
        return format(language.known.python_value(self, "text").tolist(), spec)


class Concrete(Tensor):
    """A value that is at hand: any in eager mode, and a constant in a conversion.

    ``source`` is the array, number or list that it was made from, if any.
    """

    __slots__ = ("_type", "source", "value")

    def __init__(
        self, value: Any, kind: Kind = Kind.TENSOR, source: Any = None, known: Type | None = None
    ) -> None:
        self.value = value
        self.kind = kind
        self.source = source
        self._type = known
        self.element = element_of(value.dtype) if known is None else None

    @classmethod
    def sequence(cls, arrays: list[Any], element: ir.DataType | None) -> Concrete:
        """An ONNX sequence. ``element`` matters only if it is empty."""
        dtype = element_of(arrays[0].dtype) if arrays else element
        return cls(arrays, known=SequenceType(TensorType(dtype, None), len(arrays)))

    @classmethod
    def optional(cls, content: Concrete | None, content_type: Type) -> Concrete:
        """An ONNX optional."""
        return cls(None if content is None else content.value, known=OptionalType(content_type))

    @property
    def type(self) -> Type:
        if self._type is not None:
            return self._type
        shape = self.value.shape
        if 0 in shape and (engine := active_engine()) is not None:
            shape = engine.shape_of_empty(self)
        return TensorType(self.element, shape)

    def of_kind(self, kind: Kind) -> Tensor:
        return self if kind is self.kind else Concrete(self.value, kind, self.source, self._type)

    def __repr__(self) -> str:
        return f"Tensor({self.value!r})"

    def __str__(self) -> str:
        return str(self.value)

    def __format__(self, spec: str) -> str:
        return format(self.value, spec)


@functools.cache
def element_of(dtype: np.dtype[Any]) -> ir.DataType:
    """ONNX's name for a NumPy dtype."""
    try:
        return ir.DataType.STRING if dtype.kind in "OUS" else ir.DataType.from_numpy(dtype)
    except TypeError:
        raise Refusal(f"ONNX has no element type for NumPy's {dtype}") from None


trees.outline.register(Tensor, lambda tensor: str(tensor.type))
