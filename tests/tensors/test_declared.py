"""What `Tensor` declares to type checkers is what it has when a script runs."""

import inspect
import types
from typing import Annotated

import numpy as np
import pytest
from onnxscript import FLOAT, INT64

from onnxscript_ext import Tensor, script
from onnxscript_ext.tensors import tensor
from onnxscript_ext.tensors.syntax import declared
from tests.support.models import shapes_of


def run_again(module, old, new):
    """A module's names, from its source with one text replaced."""
    scope = {"__name__": module.__name__}
    exec(inspect.getsource(module).replace(old, new), scope)
    return types.SimpleNamespace(**scope)


DECLARED = run_again(declared, "    if TYPE_CHECKING:", "    if True:").DeclaredMethods


def test_the_same_names_are_declared_and_installed():
    written = inspect.getsource(tensor.Tensor)
    plain = {*vars(type("Plain", (), {"__slots__": ()})), "__repr__", "__format__"}
    installed = {name for name in vars(Tensor) if not is_defined(name, written)} - plain
    names = {*vars(DECLARED), *DECLARED.__annotations__} - plain
    assert {n for n in installed ^ names if not n.startswith("__annot")} == set()


def is_defined(name, source):
    return any(start in source for start in (f"def {name}(", f"    {name}: ", f"    {name} = "))


@pytest.mark.parametrize(
    "name", [n for n, member in vars(DECLARED).items() if n[0] != "_" and callable(member)]
)
def test_a_method_has_the_parameters_that_are_declared(name):
    ours, real = (
        [*inspect.signature(types.MethodType(getattr(owner, name), owner)).parameters]
        for owner in (DECLARED, Tensor)
    )
    assert ours == [parameter for parameter in real if parameter not in ("a_min", "a_max")]


def test_annotated_gives_an_input_its_type():
    @script
    def fn(
        x: Annotated[Tensor, "a note", FLOAT["T", 2]],
        pair: tuple[Annotated[Tensor, FLOAT[2]], Annotated[Tensor, INT64]],
        absent: Annotated[Tensor, FLOAT[2]] | None = None,
        scale: Annotated[float, FLOAT] = 2.0,
    ) -> Tensor:
        return x[pair[1]] * scale + pair[0]

    assert shapes_of(fn.to_model_proto().graph.input) == {"x": "T,2", "pair_0": "2", "pair_1": ""}
    assert fn.compile()(np.float32([[1, 2]]), ([1, 1], 0)).tolist() == [3, 5]
    x = fn.op_signature.inputs[0]
    assert [allowed.dtype for allowed in x.type_constraint.allowed_types] == [FLOAT.dtype]
