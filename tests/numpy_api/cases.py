"""The calls that are compared with NumPy, and the random inputs that they are given.

A case is an expression, or statements that end in a ``return``, over these names:

- ``x``, ``y``, ``z``: one dtype and one shape, of rank 0 to 3. ``w`` has that shape and a dtype of
  its own, ``m`` is a mask, and ``k`` holds int64 from 0 to 3.
- ``a``, ``b``: matrices of one shape. ``q`` is square and positive definite, and ``t`` has rank 3.
- ``u``, ``v``: vectors as long as a row of ``a``. ``j`` is such a vector of int64 from 0 to 3.
- ``s``: a scalar. ``i`` is an int64 scalar from 0 to 3.
- ``axis`` and ``axes``, which suit ``x`` and may be negative, and ``keepdims``: Python's values.

Inputs that NumPy refuses are passed over. Words after a ``#`` narrow the inputs: ``floats`` and
``integers`` the dtypes, ``wide`` to 32 bits or more, ``finite`` the values, ``filled`` the sizes to
1 or more, ``long`` to 2 or more, and ``fixed`` to sizes that the model knows.

Each module of this folder whose name ends in ``_cases`` adds its ``CASES``.
"""

import importlib
import pathlib
import random

import numpy as np
from hypothesis import strategies as st

CASES = [
    case
    for path in sorted(pathlib.Path(__file__).parent.glob("*_cases.py"))
    for case in importlib.import_module(f"tests.numpy_api.{path.stem}").CASES
]

_FLOATS = ["float32"] * 4 + ["float64"] * 3 + ["float16"]
_INTEGERS = ["int64", "int64", "int32", "int16", "int8", "uint8", "uint16", "uint32", "uint64"]
_EDGES = [np.nan, np.inf, -np.inf, 0.0, 1.0, -1.0]


def _values(rng, dtype, shape, has_edges):
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind != "f":
        return np.asarray(rng.integers(-9 * (dtype.kind == "i"), 10, shape), dtype)
    values = np.round(rng.normal(size=shape) * 24) / 16  # Ties and whole numbers are common.
    is_edge = rng.random(shape) < 0.4 * has_edges
    return np.asarray(np.where(is_edge, rng.choice(_EDGES, shape), values + 0.0), dtype)


@st.composite
def inputs(draw, case):
    """Arrays and the dimensions that a model declares for them, and Python's values, by name."""
    words = case.partition("#")[2].split()
    shuffler = random.Random(case)

    def pick(options):
        # Hypothesis begins with the first of each, which must not be the same for all cases.
        return draw(st.sampled_from(shuffler.sample(options, len(options))))

    dtypes = _FLOATS if "floats" in words else _INTEGERS
    dtypes = dtypes if {"floats", "integers"} & {*words} else [*_FLOATS, *_INTEGERS, "bool", "bool"]
    dtypes = [d for d in map(np.dtype, dtypes) if "wide" not in words or d.itemsize >= 4]
    dtype, other = pick(dtypes), pick(dtypes)
    least = 2 if "long" in words else int("filled" in words)
    sizes = {name: pick([n for n in (0, 1, 2, 3, 3, 4, 4, 5) if n >= least]) for name in "LMN"}
    is_fixed = "fixed" in words or pick([False, False, True])
    rank = pick([0, 1, 2, 2, 3, 3])
    rng = np.random.default_rng([shuffler.getrandbits(32), draw(st.integers(0, 255))])
    has_edges = "finite" not in words and pick([True, True, False])

    axes_of = {
        **dict.fromkeys("xyzwmk", "LMN"[3 - rank :]),
        **dict.fromkeys("ab", "MN"),
        **dict.fromkeys("uvj", "N"),
        **dict.fromkeys("si", ""),
        "q": "NN",
        "t": "LMN",
    }
    arrays = {}
    for name, symbols in axes_of.items():
        shape = tuple(sizes[symbol] for symbol in symbols)
        own = {"w": other, "m": np.dtype(bool)}.get(name, dtype)
        array = _values(rng, own, shape, has_edges)
        if name in "kji":
            array = np.asarray(rng.integers(0, 4, shape))
        elif name == "q":
            root = rng.integers(0, 3, shape)
            array = (root @ root.T + 4 * np.eye(len(root))).astype(dtype)
        arrays[name] = array, shape if is_fixed else tuple(symbols)

    signed = [axis - rank * pick([0, 1]) for axis in draw(st.permutations(range(rank)))]
    constants = {
        "axis": pick(signed or [0]),
        "axes": pick([None, *(tuple(signed[:count]) for count in range(rank + 1))]),
        "keepdims": pick([False, True]),
    }
    return arrays, constants
