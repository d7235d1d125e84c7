"""A small denoiser, written for a whole recording, and then run on sound as it arrives."""

import numpy as np
from onnxscript import FLOAT
from onnxscript import opset21 as op

from onnxscript_ext import rnn, script, stream

rng = np.random.default_rng(0)
WIDTH, HOP = 8, 4
ANALYSIS = rng.normal(0, 0.3, (WIDTH, 1, 2 * HOP))
SYNTHESIS = rng.normal(0, 0.3, (WIDTH, 1, 2 * HOP))
gru = rnn.RNN(rnn.GRUCell(*rng.normal(0, 0.3, (2, 3 * WIDTH, WIDTH))))


@script()
def denoise(sound: FLOAT["B", 1, "T"]):
    features = op.Conv(sound, ANALYSIS, strides=[HOP], pads=[2, 2])
    _, memory = gru(features.transpose(2, 0, 1))
    kept = features * op.Sigmoid(memory.transpose(1, 2, 0))
    clean = op.ConvTranspose(kept, SYNTHESIS, strides=[HOP], pads=[2, 2])
    return clean


if __name__ == "__main__":
    live = stream(denoise, axis="T")
    print(f"chunks of any multiple of {live.multiple}, {live.outputs['clean'].delay} samples late")

    recording = rng.normal(size=(1, 1, 100)).astype(np.float32)
    run = live.start()
    parts = [run.push(sound=piece) for piece in np.array_split(recording, 7, axis=-1)]
    parts.append(run.flush())
    streamed = np.concatenate([part["clean"] for part in parts], axis=-1)
    print("largest difference from the whole:", np.abs(streamed - denoise(recording)).max())
