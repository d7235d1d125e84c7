"""What it costs to put a loop round an existing model: time for silero-vad, and memory for 2.4 GB.

    python -m benchmarks.wrap_models [--layers N]

Needs silero-vad, and 5 GB in the temporary folder. Memory is read as in `simplify_large`.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnxscript import FLOAT
from onnxscript import opset21 as op

from benchmarks.simplify_large import WIDTH, measure, size_of, write_model
from examples.real_models import voice_activity
from onnxscript_ext import from_onnx, script
from tests.examples.test_real_models import babble, frame_by_frame
from tests.support.sessions import runner

PROGRAM = "from benchmarks.wrap_models import wrap; wrap(path, out)"


@script()
def iterate(model, h: FLOAT["B", WIDTH], X: FLOAT["T", "B", WIDTH]):
    for x in X:
        h = op.Tanh(model(h) + model(x))
    return h


def wrap(path, out):
    iterate.save(out, model=from_onnx(path))


def best_times(*programs, rounds=5):
    """The least CPU time of each program, which take turns."""

    def seconds(program):
        start = time.process_time()
        program()
        return time.process_time() - start

    return np.min([[seconds(program) for program in programs] for _ in range(rounds)], axis=0)


def time_silero():
    file, sound = voice_activity.silero_file(), babble(60)
    step = runner(onnx.load(file))
    whole = runner(voice_activity.speech_probabilities.to_model_proto(detector=from_onnx(file)))
    difference = np.abs(whole(sound)[0] - frame_by_frame(step, sound)).max()
    ours, python = best_times(lambda: whole(sound), lambda: frame_by_frame(step, sound))
    print(
        f"silero-vad on a minute of sound: {ours:.3f} s, {ours / python:.2f} of the Python loop's",
        f"{python:.3f} s; largest difference {difference:.1e}",
    )


def measure_large(layers):
    with tempfile.TemporaryDirectory() as source, tempfile.TemporaryDirectory() as target:
        write_model(path := Path(source, "big.onnx"), layers)
        figures = measure(PROGRAM, path, Path(target, "loop.onnx"))
        if figures is None:
            raise SystemExit("wrapping the model failed")
        print(
            f"a model of {size_of(path.parent):,} bytes, called twice in a loop:",
            f"{size_of(Path(target)):,} bytes,",
            "{:.1f} s, {:.2f} GB private, {:.2f} GB resident".format(*figures),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--layers", type=int, default=36)
    layers = parser.parse_args().layers
    time_silero()
    measure_large(layers)


if __name__ == "__main__":
    main()
