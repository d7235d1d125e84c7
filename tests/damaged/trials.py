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
from tests.damaged.mutations import damage, damaged_bytes
from tests.shapes.judge import CASES
from tests.support import loop_models
from tests.support.models import node_tests

_CELLS = ("gru", "gru_loop", "lstm", "lstm_native", "selective_scan", "cumulative_sum")

USES = {
    "infer_shapes": lambda model, _: ext.infer_shapes(model),
    "analyze_shapes": lambda model, _: str(ext.analyze_shapes(model, strict=True)),
    "simplify": lambda model, _: ext.simplify(model, report=[]),
    "optimize": lambda model, _: ext.optimize(model, report=[]),
    "profile": lambda model, _: str(ext.profile(model)),
    "draw": lambda model, _: str(ext.draw(model)),
    "to_source": lambda model, _: compile(ext.to_source(model), "<source>", "exec"),
    "save": lambda model, folder: ext.save(model, folder / "saved.onnx", external_data=True),
    "verify": lambda model, _: ext.verify(model, model),
    "measure": lambda model, _: ext.profile(model, measure=True),
}


@functools.cache
def control_flow_models():
    models = [onnx.parser.parse_model(file.read_text()) for file in sorted(CASES.glob("*.onnxtxt"))]
    return models + [getattr(loop_models, name)(2, 3) for name in _CELLS] * 4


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
                found += raw_exceptions(loaded[0], folder, [chance.choice(uses)])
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
