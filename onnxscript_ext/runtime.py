"""Running models. The only importer of onnxruntime."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import onnx
import onnxruntime

from onnxscript_ext.errors import Error

MAX_OPSET = 28
"""The newest version of ONNX's operators that onnxruntime loads."""

_FATAL_ONLY = 4  # Failures reach us as exceptions; the log would print them a second time.


class RunError(Error):
    """onnxruntime refused a model, or failed while running it."""


class Session:
    """A model loaded in onnxruntime on the CPU. Several threads may run it at once."""

    def __init__(
        self,
        model: onnx.ModelProto | str | os.PathLike[str],
        *,
        threads: int | None = None,
        optimize: bool = True,
    ) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        if threads is not None:
            options.intra_op_num_threads = options.inter_op_num_threads = threads
        if not optimize:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        try:
            self._session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's exceptions share no other base.
            raise RunError(f"onnxruntime cannot load the model: {error}") from None
        self.input_names: list[str] = [value.name for value in self._session.get_inputs()]
        self.output_names: list[str] = [value.name for value in self._session.get_outputs()]

    def run(self, feeds: Mapping[str, Any]) -> list[Any]:
        """Every output: an array, a list of arrays for a sequence, None for an empty optional."""
        try:
            results: list[Any] = self._session.run(self.output_names, feeds)
        except Exception as error:
            raise RunError(f"onnxruntime failed: {error}") from None
        return results
