"""The tensors that a script computes with."""

from __future__ import annotations

import enum
import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_ir as ir

from onnxscript_ext import trees
from onnxscript_ext.errors import Refusal
from onnxscript_ext.shapes.types import OptionalType, SequenceType, TensorType, Type
from onnxscript_ext.tensors.engines.engine import active_engine
from onnxscript_ext.tensors.syntax.declared import DeclaredMethods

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


class Tensor(DeclaredMethods):
    """A value of a script: a tensor, or an ONNX sequence or optional.

    A `Concrete` has its value at hand, and a `Traced` stands for a value of the model that is
    being built. Both compute as NumPy's arrays do. Each operation goes to the running engine,
    which outside any conversion runs it at once:

    >>> x = Concrete(np.array([[1, 2, 3], [4, 5, 6]], np.float32))
    >>> y = x[:, 1:] * 0.5
    >>> y.value
    array([[1. , 1.5],
           [2.5, 3. ]], dtype=float32)
    >>> print(y.type, y.kind.name)
    FLOAT[2,2] TENSOR

    The 0.5 became a tensor of the `Kind` NUMBER, and so took the dtype of ``x``.

    The methods that compute are built on this class, so they are added by `install_methods`:
    Python's operators by `syntax.methods`, and NumPy's hooks by `numpy_api`.
    """

    __slots__ = ("element", "kind", "regions")
    __array_ufunc__ = None  # Until `numpy_api` answers, NumPy leaves `array + tensor` to us.

    element: ir.DataType | None
    kind: Kind
    regions: list[Any]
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
    def dtype(self) -> DType:
        if self.element is None:
            raise Refusal(
                "the dtype of this tensor is not known at conversion",
                "Use op.CastLike, or give the script's inputs types.",
            )
        return DType(self.element)

    def __setitem__(self, index: Any, value: Any) -> None:
        raise Refusal(
            "a tensor cannot be changed in place by code that is not converted",
            "Assign to its items in a script, or in a helper whose source is available.",
        )

    def __contains__(self, item: Any) -> bool:
        raise Refusal("`in` does not search a tensor", "Compare with == and reduce the result.")

    if not TYPE_CHECKING:  # A checker would take any name for an attribute.

        def __getattr__(self, name):
            raise AttributeError(
                f"a tensor has no attribute `{name}`; docs/numpy.md lists those that it has, "
                "and the rest is done with the operators of an opset"
            )


def install_methods(table: Mapping[str, Any]) -> None:
    """Give all tensors these methods and properties. Declare each in `DeclaredMethods` too."""
    for name, method in table.items():
        if vars(Tensor).get(name) is not None:
            raise ValueError(f"tensors have `{name}` already")
        setattr(Tensor, name, method)


class Traced(Tensor):
    """A value of the model that is being built."""

    __slots__ = ("_type", "ir_value", "scope")
    may_be_none = False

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

    def for_use(self) -> Tensor:
        """What a node reads. Only for a value that may be None is that another."""
        return self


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


def element_for(dtype: Any) -> ir.DataType:
    """ONNX's element type for a ``dtype`` argument, which may be NumPy's, ONNX's or Python's."""
    code = getattr(dtype, "dtype", dtype)  # onnxscript's FLOAT holds its code there.
    return ir.DataType(code) if isinstance(code, int) else element_of(np.dtype(dtype))


trees.outline.register(Tensor, lambda tensor: str(tensor.type))
