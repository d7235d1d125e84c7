"""Find the speech in a whole recording, with a detector that takes 32 ms at a time.

pip install silero-vad
python examples/real_models/voice_activity.py voice_activity.onnx
"""

import importlib.metadata
import sys

import numpy as np
from onnxscript import FLOAT
from onnxscript import opset21 as op

from onnxscript_ext import from_onnx, scan, script

RATE, FRAME, CONTEXT = 16000, 512, 64


@script()
def speech_probabilities(detector, sound: FLOAT["N"]):
    """One probability for each whole frame. The detector also sees the end of the frame before."""

    def step(state, frame):
        context, memory = state
        window = op.Concat(context, frame, axis=0)
        probability, memory = detector(input=window[None], state=memory, sr=RATE)
        return (frame[-CONTEXT:], memory), probability[0, 0]

    frames = op.Reshape(sound[: len(sound) // FRAME * FRAME], [-1, FRAME])
    start = np.zeros(CONTEXT, np.float32), np.zeros((2, 1, 128), np.float32)
    _, probabilities = scan(step, start, frames, allow_empty=True)
    return probabilities


def silero_file():
    package = importlib.metadata.distribution("silero-vad")
    return package.locate_file("silero_vad/data/silero_vad.onnx")


if __name__ == "__main__":
    whole = speech_probabilities.specialize(detector=from_onnx(silero_file()))
    whole.save(sys.argv[1])
    print("A second of silence:", whole.compile()(np.zeros(RATE, np.float32)).max())
