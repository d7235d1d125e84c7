"""The list of supported calls in docs/numpy.md. ``python -m tests.numpy_api.manual`` renews it."""

import collections
import inspect
import pathlib
import textwrap

import numpy as np

import onnxscript_ext.language  # noqa: F401  It installs every method.
from onnxscript_ext.numpy_api.pointwise.python_math import MATH
from onnxscript_ext.numpy_api.registry import FUNCTIONS, SPECIAL, name_of
from onnxscript_ext.tensors.tensor import Tensor

PAGE = pathlib.Path(__file__).parents[2] / "docs" / "numpy.md"
REFUSING_METHODS = {"partition", "resize", "sort"}
"""Tensors have these only to say what to write instead."""

HEADING = "## The supported calls\n"


def supported_calls():
    """The last section of the page."""
    groups = collections.defaultdict(set)
    for function in FUNCTIONS:
        module, _, name = name_of(function).rpartition(".")
        if isinstance(getattr(function, "__self__", None), np.ufunc):
            groups[f"Ufuncs that have `.{name}`"].add(module.removeprefix("np."))
        elif isinstance(function, np.ufunc):
            groups["Ufuncs"].add(name)
        else:
            groups[f"In `{module}`"].add(name)
    groups["In `math`"], groups["In `scipy.special`"] = set(MATH), set(SPECIAL)
    groups["Methods and attributes"] = {
        name
        for name in vars(Tensor)
        if name[0] != "_" and inspect.getattr_static(np.ndarray, name, None)
    }
    groups["Methods and attributes"] -= REFUSING_METHODS
    paragraphs = [
        textwrap.fill(f"**{title}:** {', '.join(f'`{n}`' for n in sorted(names))}.", 100)
        for title, names in sorted(groups.items())
    ]
    note = "`python -m tests.numpy_api.manual` writes this list from the code. Aliases work too."
    return "\n\n".join([f"{HEADING}\n{note}", *paragraphs]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text().partition(HEADING)[0] + supported_calls())
