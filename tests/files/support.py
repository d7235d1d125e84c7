"""A model with weights, and what to compare after saving it."""

import numpy as np
import onnx

from onnxscript_ext.runtime.sessions import Session

TEXT = """<ir_version: 10, opset_import: ["" : 21]>
# größe
g (float[2] x) => (float[2] y) <float[2] w = {1.5, 2}> {
    y = Add (x, w)
}
"""
X = np.ones((1, 32), np.float32)


def weighted(seed=0):
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 21]> g (float[1,32] x) => (float[1,32] y)'
        "{ a = MatMul (x, W) b = MatMul (a, V) y = Add (b, c) }"
    )
    rng = np.random.default_rng(seed)
    for name, shape in {"W": (32, 32), "V": (32, 32), "c": (32,)}.items():
        array = rng.standard_normal(shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def result(model):
    return Session(model).run({"x": X})[0].tolist()


def listing(folder):
    return sorted(path.name for path in folder.iterdir())
