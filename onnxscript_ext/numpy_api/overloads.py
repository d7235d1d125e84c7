"""The table of NumPy's functions that rewritten code swaps for ours."""

from collections.abc import Callable
from typing import Any

OVERLOADS: dict[Any, Callable[..., Any]] = {}
"""What to call in place of each function. Given no tensor, it calls NumPy's own.

NumPy never asks a tensor about a maker such as ``np.zeros``, and asks in the same words for
``np.divide(array, tensor)`` and ``array / tensor``. Only the call in the source shows those.
"""
