"""What streaming costs on the vocoder of a Piper voice, beside the whole and overlapping windows.

    python -m benchmarks.streaming FOLDER [--chunk N]

FOLDER is that of `fetch_models`. All three run on one thread, and take turns.
"""

import argparse
import math
from pathlib import Path

import numpy as np

from benchmarks.wrap_models import best_times
from onnxscript_ext import from_onnx, simplify, stream
from tests.support.sessions import default_session

LATENT, SOUND, CHANNELS = "/Mul_7_output_0", "/dec/Tanh_output_0", 192
SHAPES = {LATENT: [1, CHANNELS, "T"]}
FRAMES = 160


def in_chunks(result, z):
    """A function that streams the frames to their end, as a caller in any language would."""
    session, sound = default_session(result.model), result.outputs[SOUND]
    chunk, total = result.chunk, z.shape[-1]
    calls = math.ceil((total + sound.delay / sound.rate) / chunk)
    padded = np.pad(z, [(0, 0), (0, 0), (0, calls * chunk - total)], constant_values=np.nan)
    pieces = [np.ascontiguousarray(piece) for piece in np.split(padded, calls, -1)]

    def run():
        state, parts = result.initial_state(), []
        for piece in pieces:
            part, *new = session.run(None, {LATENT: piece, "length": np.array(total), **state})
            state = dict(zip(state, new, strict=True))
            parts.append(part)
        return np.concatenate(parts, -1)[..., sound.delay :][..., : int(total * sound.rate)]

    return run


def in_windows(whole, z, chunk, context, rate):
    """A function that recomputes ``context`` frames on each side of every chunk."""

    def run():
        parts = []
        for start in range(0, z.shape[-1], chunk):
            first = max(start - context, 0)
            part = whole(np.ascontiguousarray(z[..., first : start + chunk + context]))
            parts.append(part[..., (start - first) * rate :][..., : chunk * rate])
        return np.concatenate(parts, -1)

    return run


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--chunk", type=int, default=8)
    options = parser.parse_args()
    cut = from_onnx(options.folder / "piper.onnx", inputs=[LATENT], outputs=[SOUND])
    vocoder = simplify(cut.to_model_proto(), inputs=SHAPES)
    result, session = stream(vocoder, chunk=options.chunk), default_session(vocoder)
    sound = result.outputs[SOUND]
    z = np.random.default_rng(0).normal(size=(1, CHANNELS, FRAMES)).astype(np.float32)

    def whole(frames=z):
        return session.run(None, {LATENT: frames})[0]

    context = math.ceil(sound.delay / sound.rate)
    chunks = in_chunks(result, z)
    windows = in_windows(whole, z, options.chunk, context, int(sound.rate))
    want = whole()
    errors = [np.abs(run() - want).max() for run in (chunks, windows)]
    at_once, streamed, overlapped = best_times(whole, chunks, windows, rounds=9)
    state = sum(array.nbytes for array in result.initial_state().values())
    print(f"delay {sound.delay} samples, {sound.rate} for each frame; {state:,} bytes of state")
    print(f"{FRAMES} frames at once: {at_once:.3f} s")
    print(
        f"streamed by {options.chunk}, with the flush: {streamed / at_once:.2f} times as long;",
        f"largest difference {errors[0]:.1e}",
    )
    print(
        f"windows with {context} frames on each side: {overlapped / streamed:.2f} times as long",
        f"as the stream; largest difference {errors[1]:.1e}",
    )


if __name__ == "__main__":
    main()
