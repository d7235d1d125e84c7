"""ONNX's own node tests: `vmap` equals a loop whichever inputs are mapped, or refuses as ragged."""

import copy
import itertools
import sys
import warnings
from collections import Counter

import numpy as np

from onnxscript_ext import ConversionError, ModelWarning, from_onnx, vmap
from tests.support import workers
from tests.support.models import node_tests, operators
from tests.support.node_tests import agree, passes, variants, with_constants
from tests.support.sessions import plain_session

RANDOM = ("Bernoulli", "Multinomial", "Random")


def subsets(names):
    """Every choice of inputs; of more than four, each alone, all but each, and all."""
    count = len(names)
    sizes = range(1, count + 1) if count <= 4 else (1, count - 1, count)
    return [chosen for size in sizes for chosen in itertools.combinations(names, size)]


def other(value):
    """Another value that is likely to be valid where this one is."""
    rolled = np.roll(value, 1)
    return np.asarray(rolled * 0.75, value.dtype) if value.dtype.kind == "f" else rolled


def samples_of(session, feeds, mapped):
    """Three sets of feeds, each with its results. The middle one differs if it can."""
    first = feeds, session.run(None, feeds)
    floats = [name for name in mapped if feeds[name].dtype.kind == "f"]
    for changed in (mapped, floats):
        second = feeds | {name: other(feeds[name]) for name in changed}
        try:
            return [first, (second, session.run(None, second)), first]
        except Exception:
            continue
    return [first] * 3


def outcome(model, samples, mapped, case):
    names = [value.name for value in model.graph.input]
    try:
        batched = vmap(
            from_onnx(model), [0 if n in mapped else None for n in names]
        ).to_model_proto()
    except ConversionError as error:
        if "ragged" in str(error):
            return "ragged"
        raise
    feeds = {
        n: np.stack([f[n] for f, _ in samples]) if n in mapped else samples[0][0][n] for n in names
    }
    results = plain_session(batched).run(None, feeds)
    expected = [np.stack(column) for column in zip(*(r for _, r in samples), strict=True)]
    loose = copy.copy(case)
    loose.atol = max(case.atol, 1e-2 if expected[0].dtype == np.float16 else 1e-5)
    assert agree(results, expected, loose), "the results differ"
    return (
        "sample by sample"
        if operators(batched).count("Scan") > operators(model).count("Scan")
        else "batched"
    )


def outcomes(index):
    """What came of each choice of inputs, with the others fed and with them constant."""
    case = node_tests()[index]
    model, feeds = next(variants(case))
    is_random = "training_dropout" in case.name or any(
        o.startswith(RANDOM) for o in operators(model)
    )
    ends = (*model.graph.input, *model.graph.output)
    if (
        is_random
        or not all(v.type.HasField("tensor_type") for v in ends)
        or not passes(model, feeds, case)
    ):
        return []
    if case.name == "test_scan_sum":  # The Scan of opset 8 has no equivalent at a later opset.
        return []
    session, found = plain_session(model), []
    for mapped in subsets(list(feeds)):
        samples = samples_of(session, feeds, mapped)
        shared = {name: value for name, value in feeds.items() if name not in mapped}
        for form in [model, *([with_constants(model, shared)] if shared else [])]:
            try:
                with warnings.catch_warnings(action="ignore", category=ModelWarning):
                    found.append(outcome(form, samples, mapped, case))
            except Exception as error:
                found.append(f"FAILED {case.name} {mapped} {len(form.graph.input)}: {error!r:.300}")
    return found


def test_a_sample_of_the_node_tests():
    plain = [k for k, case in enumerate(node_tests()) if "expanded" not in case.name]
    counts = Counter(found for index in plain[::29] for found in outcomes(index))
    assert set(counts) == {"batched", "sample by sample", "ragged"}
    assert counts["batched"] > 50


if __name__ == "__main__":  # All, or those with one of the given words in their name.
    totals = Counter()
    words = sys.argv[1:] or [""]
    chosen = [k for k, case in enumerate(node_tests()) if any(word in case.name for word in words)]
    for index, result in workers.results(outcomes, chosen):
        lost = [f"FAILED {node_tests()[index].name}: {result}"]
        for line in result if isinstance(result, list) else lost:
            totals[line.partition(" test_")[0]] += 1
            if line.startswith("FAILED"):
                print(line, flush=True)
    print(dict(totals))
    raise SystemExit("FAILED" in totals)
