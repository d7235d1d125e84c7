"""Comparing results, which may be nested in tuples, lists and dictionaries."""

import numpy as np

from tests.support.sessions import plain_session

_TOLERANCES = {"float32": (1e-5, 1e-6), "float64": (1e-12, 0.0)}  # Relative, absolute.


def leaves(tree):
    """The values in a nesting, in order and without None."""
    if isinstance(tree, dict):
        tree = list(tree.values())
    if isinstance(tree, tuple | list):
        return [leaf for part in tree for leaf in leaves(part)]
    return [] if tree is None else [tree]


def as_array(value):
    """A Python float is float32, as it is in a script."""
    return np.asarray(value, np.float32 if type(value) is float else None)


def assert_same(got, want, tolerance=None):
    """The same nesting, dtypes, shapes and values.

    Floats may differ by ``tolerance``, or else by the rounding of float32 and float64.
    """
    for got_leaf, want_leaf in _pairs(got, want):
        actual, desired = as_array(got_leaf), as_array(want_leaf)
        if tolerance and desired.dtype.kind == "f":
            np.testing.assert_allclose(actual, desired, tolerance, tolerance, strict=True)
        elif tolerance is None and desired.dtype.name in _TOLERANCES:
            np.testing.assert_allclose(
                actual, desired, *_TOLERANCES[desired.dtype.name], strict=True
            )
        else:
            np.testing.assert_array_equal(actual, desired, strict=True)


def assert_close(got, want, tolerance=1e-5):
    """`assert_same` but for dtypes, for a reference that is computed in a higher precision."""
    for actual, desired in _pairs(got, want):
        assert actual.shape == np.shape(desired)
        np.testing.assert_allclose(actual, desired, tolerance, tolerance)


def assert_same_results(original, other, *all_inputs, tolerance=0):
    """Two models give the same for each set of inputs, in plain sessions."""
    first, second = plain_session(original), plain_session(other)
    for inputs in all_inputs:
        assert_same(second.run(None, inputs), first.run(None, inputs), tolerance)


def _pairs(got, want):
    """The leaves that correspond. A model's list of outputs has no nesting to compare."""
    if isinstance(got, list) and all(isinstance(part, np.ndarray) for part in got):
        yield from zip(got, leaves(want), strict=True)
    elif isinstance(want, dict):
        assert got.keys() == want.keys()
        for key in want:
            yield from _pairs(got[key], want[key])
    elif isinstance(want, tuple | list):
        assert isinstance(got, tuple | list)
        for parts in zip(got, want, strict=True):
            yield from _pairs(*parts)
    elif want is None:
        assert got is None
    else:
        yield got, want
