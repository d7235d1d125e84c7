"""Types that are registered with `trees` are walked as its own containers are."""

import dataclasses
import typing

import pytest

from onnxscript_ext import trees
from onnxscript_ext.errors import TypeMismatch


@dataclasses.dataclass
class Cache:
    keys: object
    values: object


trees.register(
    Cache,
    lambda cache: [(trees.Field(name), part) for name, part in vars(cache).items()],
    lambda _, parts: Cache(*parts),
)


def complain(where, wanted, given):
    return f"{where} is {given}, not {wanted}"


def test_a_registered_container_is_walked_and_rebuilt():
    state = {"cache": Cache(1, [2, 3])}
    labels = [trees.label(path) for path, _ in trees.leaves(state, ("state",))]
    assert labels[:2] == ['state["cache"].keys', 'state["cache"].values[0]']
    assert trees.map_leaves(lambda leaf: -leaf, state) == {"cache": Cache(-1, [-2, -3])}


def test_a_registered_container_matches_only_its_own_type():
    assert trees.aligned(Cache(0, (0, 0)), Cache(1, [2, 3]), ("state",), complain) == [1, 2, 3]
    with pytest.raises(TypeMismatch, match="state is a tuple of 2, not a Cache"):
        trees.aligned(Cache(0, 0), (1, 2), ("state",), complain)


def test_a_type_variable_holds_nothing_or_its_attributes():
    variable = typing.TypeVar("T")
    assert dict(trees.held_by(variable) or ()) == getattr(variable, "__dict__", {})
