"""Trained weights: the LSTM of silero-vad's voice detector, rebuilt and run on a whole signal."""

import importlib.util
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxscript import FLOAT
from onnxscript import opset21 as op

from onnxscript_ext import rnn, script
from onnxscript_ext.runtime.sessions import Session
from tests.support.arrays import floats
from tests.support.scripts import check_compiled

RATE, WINDOW, CONTEXT = 16000, 512, 64
PACKAGE = importlib.util.find_spec("silero_vad")  # Only its model file is needed.

pytestmark = pytest.mark.skipif(PACKAGE is None, reason="silero-vad is not installed")


def original_with_features():
    """The published model, with the input of its LSTM as one more output, and its weights."""
    model = onnx.load(Path(PACKAGE.origin).parent / "data" / "silero_vad.onnx")
    choice = model.graph.node[-1]
    branches = {attribute.name: attribute.g for attribute in choice.attribute}
    assert choice.op_type == "If", "this test knows the layout of silero-vad 6.3"
    for branch in branches.values():  # One for each sampling rate.
        (gemm,) = (n for n in branch.node if n.input[1:] and n.input[1].endswith("rnn.weight_ih"))
        branch.output.append(onnx.helper.make_empty_tensor_value_info(gemm.input[0]))
    choice.output.append("features")
    model.graph.output.append(onnx.helper.make_empty_tensor_value_info("features"))
    weights = {
        tensor.name.partition("/")[2]: onnx.numpy_helper.to_array(tensor)
        for tensor in branches["then_branch"].initializer
    }
    return Session(model), weights


def vowel_and_noise(samples):
    """A batch of two: bursts of a sung vowel, and a hiss."""
    time = np.arange(samples) / RATE
    phase = 2 * np.pi * np.cumsum(130 + 25 * np.sin(9 * time)) / RATE
    formants = np.array([700, 1200, 2600])
    vowel = sum(
        np.sin(k * phase) * np.exp(-(((130 * k - formants) / 200) ** 2)).sum() for k in range(1, 30)
    )
    bursts = 0.1 * vowel * np.sin(6 * time).clip(0)
    return np.stack([bursts, 0.01 * floats(samples)]).astype(np.float32)


def test_the_rebuilt_lstm_matches_the_original():
    original, weights = original_with_features()
    signal, state, steps = vowel_and_noise(2 * RATE), np.zeros((2, 2, 128), np.float32), []
    for start in range(0, signal.shape[1] - WINDOW - CONTEXT, WINDOW):
        chunk = signal[:, start : start + WINDOW + CONTEXT]
        speech, state, features = original.run(
            {"input": chunk, "state": state, "sr": np.array(RATE)}
        )
        steps.append((speech, features))
    speech, features = map(np.stack, zip(*steps, strict=True))
    assert speech.min() < 0.1 and speech.max() > 0.5  # Or the comparison would say little.

    names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    lstm = rnn.RNN(rnn.LSTMCell(*(weights[f"decoder.rnn.{name}"] for name in names)))
    readout, bias = weights["decoder.decoder.2.weight"][0], weights["decoder.decoder.2.bias"]

    @script()
    def detector(features: FLOAT["T", "B", 128]):
        state, hidden = lstm(features)
        return tuple(state), op.Sigmoid(op.Relu(hidden) @ readout + bias)

    check_compiled(detector, [features], (tuple(state), speech))
