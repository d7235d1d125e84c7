"""onnxruntime, the default. Its faults are cured in every model, by `workarounds`."""

from onnxscript_ext.targets.target import Target

TARGET = Target(
    "onnxruntime", functions=True, guards=True, copies_weights=True, slow_on_short_rows=True
)
