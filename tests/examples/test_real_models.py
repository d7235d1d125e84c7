"""The examples that wrap real models: on small stand-ins, and on the real ones if at hand."""

import importlib.util
import os

import numpy as np
import onnx
import pytest

from examples.real_models import generation, voice_activity
from examples.real_models.voice_activity import CONTEXT, FRAME, RATE
from onnxscript_ext import from_onnx
from tests.support.arrays import floats, i64
from tests.support.comparing import assert_same
from tests.support.models import parse
from tests.support.scripts import check, checked_model
from tests.support.sessions import runner


def frame_by_frame(run, sound):
    """What the example replaces: a Python loop that runs the detector once for each frame."""
    padded = np.concatenate([np.zeros(CONTEXT, np.float32), sound])
    state, rate, found = np.zeros((2, 1, 128), np.float32), i64(RATE), []
    for start in range(0, len(sound) - FRAME + 1, FRAME):
        probability, state = run(padded[None, start : start + CONTEXT + FRAME], state, rate)
        found.append(probability[0, 0])
    return np.array(found, np.float32)


def babble(seconds):
    """A hum with harmonics that comes and goes, over faint noise."""
    time = np.arange(seconds * RATE) / RATE
    phase = 2 * np.pi * np.cumsum(130 + 30 * np.sin(3 * time)) / RATE
    hum = sum(np.sin(k * phase) / k for k in range(1, 20)) * np.maximum(np.sin(9 * time), 0)
    return (0.2 * hum + 0.003 * floats(len(time))).astype(np.float32)


def test_a_small_detector_over_a_recording():
    detector = parse(
        """(float[B,N] input, float[2,B,128] state, int64 sr)
            => (float[B,1] p, float[2,B,128] new) {
            is_wide = Equal(sr, rate)
            x = If(is_wide) <then_branch = t () => (float[B,128] a) { a = MatMul(input, wide) },
                             else_branch = e () => (float[B,128] b) { b = MatMul(input, narrow) }>
            sum = Add(state, x)  new = Tanh(sum)
            mean = ReduceMean <axes = [0], keepdims = 0> (new)
            p = ReduceMean <axes = [1]> (mean) }""",
        16, rate=i64(RATE), wide=floats(576, 128) / 8, narrow=floats(288, 128),
    )  # fmt: skip
    whole = voice_activity.speech_probabilities.specialize(detector=from_onnx(detector))
    sounds = [babble(1)[:length] for length in (2000, 100)]
    model = check(whole, [((s,), frame_by_frame(runner(detector), s)) for s in sounds])
    assert "narrow" not in [weight.name for weight in model.graph.initializer]


@pytest.mark.skipif(not importlib.util.find_spec("silero_vad"), reason="needs silero-vad")
def test_silero_over_a_minute_of_sound():
    file, sound = voice_activity.silero_file(), babble(60)
    want = frame_by_frame(runner(onnx.load(file)), sound)
    assert want.max() - want.min() > 0.3
    model = checked_model(voice_activity.speech_probabilities, detector=from_onnx(file))
    assert_same(runner(model)(sound), want, 1e-4)


def test_a_small_decoder_in_a_greedy_loop():
    step = parse(
        """(int64[1,S] tokens, float[1,P,8] "past.0")
            => (float[1,S,12] logits, float[1,Q,8] cache) {
            x = Gather(embedding, tokens)  cache = Concat <axis = 1> ("past.0", x)
            keys = Transpose <perm = [0, 2, 1]> (cache)  scores = MatMul(x, keys)
            flipped = Neg(scores)  weights = Softmax <axis = 2> (flipped)
            mixed = MatMul(weights, cache)  logits = MatMul(mixed, readout) }""",
        11, embedding=floats(12, 8) / 2, readout=floats(8, 12, seed=1),
    )  # fmt: skip
    empty, run = np.zeros((1, 0, 8), np.float32), runner(step)

    def with_no_cache(tokens, limit, end):
        for _ in range(limit):
            tokens = [*tokens, run(i64([tokens]), empty)[0][0, -1].argmax()]
            if tokens[-1] == end:
                break
        return i64(tokens)

    for end in -1, int(with_no_cache([3, 5], 4, -1)[-1]):
        cases = [((i64(p), n), with_no_cache(p, n, end)) for p, n in (([3, 5], 9), ([1], 0))]
        check(generation.generate.specialize(step, [empty], end), cases)


@pytest.mark.skipif(not os.environ.get("DOWNLOAD_MODELS"), reason="set DOWNLOAD_MODELS=1")
def test_distilgpt2_gives_the_tokens_of_transformers(tmp_path):
    transformers = pytest.importorskip("transformers")
    model = transformers.AutoModelForCausalLM.from_pretrained(generation.NAME)
    tokenizer = transformers.AutoTokenizer.from_pretrained(generation.NAME)
    prompt = tokenizer("The best thing about a loop is", return_tensors="pt")
    want = model.generate(**prompt, max_new_tokens=40, do_sample=False)[0].numpy()
    assert len(want) == prompt.input_ids.shape[1] + 40

    generation.save_generator(model, path := tmp_path / "generation.onnx")
    assert list(tmp_path.iterdir()) == [path]
    assert_same(runner(onnx.load(path))(prompt.input_ids[0].numpy(), i64(40)), want)
