"""What the package raises and warns."""


class Error(Exception):
    """The base of every error that this package raises on purpose."""


class ConversionError(Error):
    """A script cannot be turned into a model that means the same."""


class ShapeError(Error):
    """Types or shapes in a model cannot match, whatever its symbols stand for."""

    reason: str = ""
    """The cause in one sentence, without the node's place."""


class ModelWarning(UserWarning):
    """The model is usable, but may not be what its author or another tool expects."""
