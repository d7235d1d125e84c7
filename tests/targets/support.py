"""Running a model in each runtime directly."""

import functools
import tempfile
from pathlib import Path

import numpy as np
import pytest

from tests.support.sessions import runner


@functools.cache
def _openvino():
    return pytest.importorskip("openvino").Core()


def on_openvino(model):
    """A function that runs the model on the CPU, in full precision and on one thread."""
    core = _openvino()
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    compiled = core.compile_model(core.read_model(model.SerializeToString()), "CPU", settings)
    request = compiled.create_infer_request()
    return lambda *arrays: list(request.infer(list(map(np.asarray, arrays))).to_tuple())


def on_tract(model):
    """A function that runs the model in tract, with its optimiser on."""
    tract = pytest.importorskip("tract")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes(model.SerializeToString())
        runnable = tract.onnx().load(str(path)).into_model().into_runnable()
    return lambda *arrays: [y.to_numpy() for y in runnable.run(list(map(np.asarray, arrays)))]


RUNNERS = {"portable": runner, "static": runner, "openvino": on_openvino, "tract": on_tract}
"""By the name that ``runtime=`` takes."""
