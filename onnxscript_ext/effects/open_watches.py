"""Keeping track of the tensor-controlled blocks that are being traced."""

from collections.abc import Container
from typing import Any


class OpenWatches(list[Container[Any]]):
    """For each tensor-controlled block that is open, what it must not change. Innermost last."""
