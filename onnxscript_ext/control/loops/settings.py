"""The numbers and arrays in a loop's dataclasses, which stay Python's until a step changes them.

So a dataclass of settings can travel in the state, and still give an axis or a size.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from onnxscript_ext import trees
from onnxscript_ext.tensors.operands import NUMERIC
from onnxscript_ext.tensors.tensor import Tensor


def settings_in(state: Any) -> Iterator[tuple[trees.Path, Any]]:
    """Each such leaf as a step gets it. An array is read-only, so that no change goes unseen."""
    for start, container in trees.mutables(state):
        for path, leaf in trees.leaves(container, start) if trees.is_record(container) else ():
            if isinstance(leaf, np.ndarray):
                view = leaf.view()
                view.flags.writeable = False
                yield path, view
            elif isinstance(leaf, NUMERIC) and not isinstance(leaf, Tensor):
                yield path, leaf
