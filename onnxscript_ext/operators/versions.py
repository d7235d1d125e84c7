"""Writing a call of one version of an operator as a call of another."""

from __future__ import annotations

from typing import Any

from onnxscript_ext.operators.schemas import Schema

DEFAULT_OPSET = 21
"""For a script that names no opset."""

OLDEST_RUNNING_OPSET = 7
"""onnxruntime runs no earlier one."""

ALLOWZERO_SINCE = 14
"""From this opset on, a 0 in the shape of a Reshape can be a size of 0."""

CAST_LIKE_SINCE = 15

DFT_AXIS_IS_INPUT_SINCE = 20
"""Before this opset it is an attribute, whose default is 1 and not -2."""

PLAIN_INITIALIZERS_SINCE = 4
"""Before this IR version, every initializer is an input too, and no caller can override it."""

# Versions at which the same inputs and attributes came to mean something else.
_MEANING_CHANGED = {
    "DFT": (20,),
    "GridSample": (20,),
    "GroupNormalization": (21,),
    "HammingWindow": (29,),
    "Hardmax": (13,),
    "LogSoftmax": (13,),
    "Resize": (11,),
    "RoiAlign": (16,),
    "Scan": (9,),
    "Softmax": (13,),
}


def adapt(
    source: Schema, target: Schema, inputs: list[Any], attributes: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]] | None:
    """The arguments that make ``target`` do what these make ``source`` do, if there are any."""
    low, high = sorted((source.since, target.since))
    if any(low < version <= high for version in _MEANING_CHANGED.get(source.name, ())):
        return None
    if target.since < source.since and any(isinstance(a, str) for a in attributes.values()):
        return None  # Schemas do not say which modes an older version knows.

    positions = {formal.name: index for index, formal in enumerate(target.inputs)}
    for name, formal in source.attributes.items():
        same = target.attributes.get(name)
        changed = same.default != formal.default if same else name in positions
        if changed and formal.default is not None:
            attributes = {name: formal.default, **attributes}

    placed: dict[int, Any] = {}
    kept = {}
    for index, value in enumerate(inputs):
        name = source.input(index).name
        if name in target.attributes and isinstance(value, list | tuple | int | float):
            kept[name] = value
        elif index < len(target.inputs) or target.variadic:
            placed[index] = value
        elif value is not None:
            return None
    for name, value in attributes.items():
        if name in target.attributes:
            kept[name] = value
        elif name in positions:
            # Until it became an input, TopK's k was a number and not a list of one.
            placed[positions[name]] = [value] if source.name == "TopK" else value
        else:
            return None
    if any(formal.required and name not in kept for name, formal in target.attributes.items()):
        return None
    return [placed.get(index) for index in range(max(placed, default=-1) + 1)], kept
