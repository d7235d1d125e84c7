"""Driving a model of chunks as a caller in another language does, and comparing with the whole."""

import itertools
import json
from fractions import Fraction

import numpy as np
import onnx

from tests.support.sessions import default_session, plain_session


def described(stream):
    metadata = {entry.key: entry.value for entry in stream.model.metadata_props}
    return json.loads(metadata["onnxscript_ext.stream"])


def whole_results(model, feeds):
    names = [value.name for value in model.graph.output]
    return dict(zip(names, plain_session(model).run(None, feeds), strict=True))


def frames(array, axis, start, stop):
    """A range of frames, with NaN or a huge integer for those past the end."""
    part = np.moveaxis(array, axis, 0)[start:stop]
    junk = np.nan if array.dtype.kind == "f" else 10**6
    filler = np.full((stop - start - len(part), *part.shape[1:]), junk).astype(array.dtype)
    return np.ascontiguousarray(np.moveaxis(np.concatenate([part, filler]), 0, axis))


def by_hand(stream, feeds, total, counts, lengths, **sizes):
    """The outputs, from the bare model and its metadata. The end is told as late as can be."""
    about, session = described(stream), default_session(stream.model)
    names = [value.name for value in stream.model.graph.output]
    state, parts, done = stream.initial_state(**sizes), [], 0
    rates = {name: Fraction(*s["rate"]) for name, s in (about["inputs"] | about["outputs"]).items()}
    needed = max((lengths[n] + s["delay"]) / rates[n] for n, s in about["outputs"].items())
    for count in itertools.cycle(counts):
        end = done + (about["chunk"] or count * about["multiple"])
        given = dict(feeds)
        for name, signal in about["inputs"].items():
            given[name] = frames(
                feeds[name], signal["axis"], int(done * rates[name]), int(end * rates[name])
            )
        if end > total:
            given[about["length"]] = np.array(total)
        parts.append(dict(zip(names, session.run(None, given | state), strict=True)))
        state, done = {name: parts[-1][f"new_{name}"] for name in state}, end
        if done >= needed:
            break
    results = {}
    for name, signal in about["outputs"].items():
        joined = np.concatenate([part[name] for part in parts], signal["axis"])
        assert joined.shape[signal["axis"]] == done * rates[name]
        results[name] = joined.take(signal["delay"] + np.arange(lengths[name]), signal["axis"])
    return results


def by_runner(stream, feeds, cuts):
    run = stream.start(**{name: feeds[name] for name in feeds.keys() - stream.inputs.keys()})
    pieces = {name: np.split(feeds[name], cuts, s.axis) for name, s in stream.inputs.items()}
    parts = [run.push(**{n: p[k] for n, p in pieces.items()}) for k in range(len(cuts) + 1)]
    parts.append(run.flush())
    return {n: np.concatenate([p[n] for p in parts], s.axis) for n, s in stream.outputs.items()}


def assert_streams(model, stream, feeds, total, counts=(1, 3, 2), **sizes):
    """Both ways of driving the stream give the whole model's results."""
    onnx.checker.check_model(stream.model, full_check=True)
    want = whole_results(model, feeds)
    lengths = {name: want[name].shape[signal.axis] for name, signal in stream.outputs.items()}
    for got in (
        by_hand(stream, feeds, total, counts, lengths, **sizes),
        by_runner(stream, feeds, list(itertools.accumulate(counts))),
    ):
        for name, result in want.items():
            assert np.isfinite(result).all()
            np.testing.assert_allclose(got[name], result, 1e-4, 1e-4, strict=True)
