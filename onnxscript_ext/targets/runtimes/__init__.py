"""The runtimes, each in a module of its own."""

from __future__ import annotations

from onnxscript_ext.errors import Error
from onnxscript_ext.spelling import offer
from onnxscript_ext.targets.runtimes import onnxruntime, openvino, portable, static, tract
from onnxscript_ext.targets.target import Target

TARGETS: list[Target] = [
    module.TARGET for module in (onnxruntime, portable, openvino, tract, static)
]


def target_named(name: str | None) -> Target:
    """The runtime that a user's ``runtime=`` stands for."""
    for target in TARGETS:
        if target.name == ("onnxruntime" if name is None else name):
            return target
    names = [target.name for target in TARGETS]
    raise Error(f"there is no runtime {name!r}; {offer(str(name), names, 'runtimes')}")
