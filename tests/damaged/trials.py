"""Gives a damaged model to every public function that takes one."""

import copy
import functools
import random
import tempfile
import traceback
import warnings
from pathlib import Path

import numpy as np
import onnx

import onnxscript_ext as ext
from onnxscript_ext.files.copies import working_copy
from onnxscript_ext.language.transformed.batch_axis import with_batch_axis
from tests.damaged.mutations import damage, damaged_bytes
from tests.shapes.judge import CASES
from tests.support import loop_models
from tests.support.drafts import Draft
from tests.support.models import node_tests, shape

_CELLS = ("gru", "gru_loop", "lstm", "lstm_native", "selective_scan", "cumulative_sum")
_NEED_A_PROTO = ("runtime", "grad", "stream")  # To choose their arguments.
_RUNTIMES = ("portable", "openvino", "tract", "static")


def _one_of(model, choices):
    """A choice that differs between models, and is the same for each run of one."""
    return random.Random(model.SerializeToString()).choice(choices)


def _stream(model, _):
    """Along T, or else along an axis of the first input."""
    shapes = {value.name: shape(value) for value in model.graph.input}
    if any("T" in sizes for sizes in shapes.values()) or not any(shapes.values()):
        return ext.stream(model)
    name, sizes = next(item for item in shapes.items() if item[1])
    sizes[_one_of(model, range(len(sizes)))] = "T"
    return ext.stream(model, inputs={name: sizes})


def _grad(model, _):
    """Of the sum of the first output, by the first input of floats."""
    summed = copy.deepcopy(model)
    graph = summed.graph
    first = [value.name for value in graph.output[:1] if isinstance(value.name, str)]
    graph.node.append(onnx.helper.make_node("ReduceSum", first, ["the sum"], keepdims=0))
    del graph.output[:]
    graph.output.add(name="the sum")
    kinds = [value.type.tensor_type.elem_type for value in graph.input]
    chosen = kinds.index(onnx.TensorProto.FLOAT) if onnx.TensorProto.FLOAT in kinds else 0
    return ext.grad(summed, chosen).to_model_proto()


def _for_runtime(model, _):
    return ext.optimize(model, runtime=_one_of(model, _RUNTIMES))


USES = {
    "infer_shapes": lambda model, _: ext.infer_shapes(model),
    "analyze_shapes": lambda model, _: str(ext.analyze_shapes(model, strict=True)),
    "simplify": lambda model, _: ext.simplify(model, report=[]),
    "optimize": lambda model, _: ext.optimize(model, report=[]),
    "runtime": _for_runtime,
    "free_length": lambda model, _: ext.optimize(model, free_length="Steps"),
    "from_onnx": lambda model, _: ext.from_onnx(model).to_model_proto(),
    "vmap": lambda model, _: ext.vmap(model).to_model_proto(),
    "batch": lambda model, _: with_batch_axis(ext.simplify(working_copy(model))),
    "grad": _grad,
    "stream": _stream,
    "profile": lambda model, _: str(ext.profile(model)),
    "draw": lambda model, _: str(ext.draw(model)),
    "to_source": lambda model, _: compile(ext.to_source(model), "<source>", "exec"),
    "save": lambda model, folder: ext.save(model, folder / "saved.onnx", external_data=True),
    "verify": lambda model, _: ext.verify(model, model),
    "measure": lambda model, _: ext.profile(model, measure=True),
}


def _unrolled():
    d = Draft()
    X, U, states = d.input("X", [8, 1, 3]), d.weight(3, 3), [d.input("h", [1, 3])]
    for t in range(8):
        states.append(d.Tanh(d.Add(d.Gather(X, t), d.MatMul(states[-1], U))))
    return d.model([d.Concat(*states[1:], axis=0)])


def _causal_convolutions():
    d = Draft()
    y = d.Relu(d.Conv(d.Pad(d.input("X", [1, 2, "T"]), [0, 0, 2, 0, 0, 0]), d.weight(2, 2, 3)))
    y = d.Conv(d.CumSum(y, 2), d.weight(2, 2, 2), strides=[2])
    return d.model([d.ConvTranspose(y, d.weight(2, 2, 2), strides=[2])])


@functools.cache
def control_flow_models():
    models = [onnx.parser.parse_model(file.read_text()) for file in sorted(CASES.glob("*.onnxtxt"))]
    cells = [getattr(loop_models, name)(2, 3) for name in _CELLS]
    return models + [*cells, _unrolled(), _causal_convolutions()] * 4


@functools.cache
def _small_node_tests():
    return [case for case in node_tests() if case.model.ByteSize() < 3000]


def operator_model(chance):
    """One of ONNX's node tests, with some of its inputs made constants."""
    case = chance.choice(_small_node_tests())
    model = copy.deepcopy(case.model)
    model.ir_version = min(model.ir_version, 13)
    for value, data in zip(case.model.graph.input, case.data_sets[0][0], strict=True):
        is_small = isinstance(data, np.ndarray) and data.size < 100
        if is_small and chance.random() < (0.8 if data.dtype.kind == "i" else 0.3):
            model.graph.initializer.append(onnx.numpy_helper.from_array(data, value.name))
            model.graph.input.remove(value)
    return model


def damaged_model(seed):
    """The model and the names of its mutations. Odd seeds start from ONNX's node tests."""
    chance = random.Random(seed)
    valid = operator_model(chance) if seed % 2 else chance.choice(control_flow_models())
    model = copy.deepcopy(valid)
    return model, damage(model, chance)


def faults(seed, uses=tuple(USES)):
    """The raw exceptions that the model of this seed causes, as it is and through damaged files."""
    model, _ = damaged_model(seed)
    chance, whole = random.Random(seed), model.SerializeToString()
    for_loaded = [use for use in uses if use not in _NEED_A_PROTO]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        found = raw_exceptions(model, folder, uses)
        files = {"whole.onnx": whole, "cut.onnx": damaged_bytes(whole or b"0", chance)}
        text = chance.choice(sorted(CASES.glob("*.onnxtxt"))).read_bytes()
        files["cut.onnxtxt"] = damaged_bytes(text, chance)
        for file, data in files.items():
            (folder / file).write_bytes(data)
            loaded = []
            found += _raw(f"load {file}", lambda: loaded.append(ext.load(folder / file)))  # noqa: B023
            if loaded and file != "whole.onnx":
                found += raw_exceptions(loaded[0], folder, [chance.choice(for_loaded or ["save"])])
    if model.SerializeToString() != whole:
        found.append("the argument was changed")
    return found


def raw_exceptions(model, folder, uses=tuple(USES)):
    return [fault for use in uses for fault in _raw(use, lambda: USES[use](model, folder))]  # noqa: B023


def _raw(name, action):
    try:
        with warnings.catch_warnings(action="ignore", category=ext.errors.ModelWarning):
            action()
    except ext.Error:
        pass
    except Exception as error:
        return [f"{name}: " + "".join(traceback.format_exception(error, limit=-6))]
    return []
