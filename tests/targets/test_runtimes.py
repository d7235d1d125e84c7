"""Every example and recurrent layer, in each runtime, plain and optimised."""

import functools
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxscript import FLOAT, INT64

from onnxscript_ext import ConversionError, optimize, rnn, script
from onnxscript_ext.language.scripts.script import Script
from tests.examples.gallery import GALLERY
from tests.support.arrays import floats
from tests.support.comparing import assert_close, leaves
from tests.support.models import operators, shape
from tests.support.recurrences import weights_for
from tests.support.sessions import runner
from tests.targets import programs
from tests.targets.support import RUNNERS

RUNTIMES = ("portable", "openvino", "tract", "static")

REFUSED = {
    "tract": {
        "greedy_decoding": "has Scan but no Loop",
        "newton": "number of steps is not known",
        "typed": "number of steps is not known",
        "appends_sometimes": "has Scan but no Loop",
        "appends_at_fixed_shapes": "has Scan but no Loop",
        "grows_from_one_row": "no tensor of a steady shape",
        "grows_at_fixed_shapes": "no tensor of a steady shape",
        "ends_early": "number of steps is not known",
    },
    "static": {
        "greedy_decoding": "number of steps depends on the data",
        "typed": "number of steps depends on the data",
        "appends_sometimes": "shape of its result depends on the data",
        "appends_at_fixed_shapes": "shape of its result depends on the data",
    },
}

CELLS = {
    "tanh": rnn.RNNCell(*weights_for(1, 3, 3)),
    "relu": rnn.RNNCell(*weights_for(1, 3, 3), nonlinearity="relu"),
    "gru": rnn.GRUCell(*weights_for(3, 3, 3)),
    "gru_reset_before": rnn.GRUCell(*weights_for(3, 3, 3), reset_after=False),
    "lstm": rnn.LSTMCell(*weights_for(4, 3, 3)),
}
LAYERS = {
    **{name: rnn.RNN(cell) for name, cell in CELLS.items()},
    **{f"{name}_reversed": rnn.RNN(CELLS[name], reverse=True) for name in ("tanh", "gru", "lstm")},
    "bidirectional": rnn.Bidirectional(CELLS["lstm"], CELLS["gru"]),
    "stacked": rnn.Stacked(CELLS["lstm"], CELLS["gru"]),
}


@script()
def whole(layer, X: FLOAT["T", "B", 3]):
    return layer(X, allow_empty=True)


@script()
def padded(layer, X: FLOAT["B", "T", 3], lengths: INT64["B"]):
    return layer(X, lengths=lengths, batch_first=True)


def _scripts(script, *arguments):
    """A script that has no other oracle than eager mode, with the arguments to try."""
    return script, arguments, script


SEQUENCES = (floats(5, 2, 3),), (floats(1, 1, 3),)
BATCHES = (floats(3, 5, 3), np.array([2, 5, 0])), (floats(1, 1, 3), np.array([1]))
GROUPS = {
    "examples": {name: (e.script, e.arguments, e.reference) for name, e in GALLERY.items()},
    "layers": {
        **{name: _scripts(whole.specialize(layer), *SEQUENCES) for name, layer in LAYERS.items()},
        **{
            f"{name}_padded": _scripts(padded.specialize(LAYERS[name]), *BATCHES)
            for name in ("tanh", "bidirectional", "stacked")
        },
    },
    "programs": {
        name: _scripts(
            program,
            *((floats(T, 3), floats(3, seed=2)) for T in ((4,) if "fixed" in name else (6, 1))),
        )
        for name, program in vars(programs).items()
        if isinstance(program, Script)
    },
}
CASES = {name: case for group in GROUPS.values() for name, case in group.items()}


@functools.cache
def expected(name):
    _, arguments, reference = CASES[name]
    return [(list(map(np.asarray, leaves(x))), leaves(reference(*x))) for x in arguments]


def check(name, runtime, **options):
    script, trials = CASES[name][0], expected(name)
    if runtime == "static":
        trials = trials[:1]
        fixed = {
            v.name: x.shape for v, x in zip(script.to_ir().graph.inputs, trials[0][0], strict=True)
        }
        model = optimize(script.to_model_proto(), runtime="static", inputs=fixed)
    else:
        model = script.to_model_proto(runtime=runtime, **options)
    onnx.checker.check_model(model, full_check=True)
    # A model for another runtime is still standard, and means the same in onnxruntime.
    for load in dict.fromkeys([runner, RUNNERS[runtime]]):
        run = load(model)
        for given, wanted in trials:
            assert_close(run(*given), wanted, 1e-4)
    return model


def check_or_expect_refusal(name, runtime, **options):
    if (reason := REFUSED.get(runtime, {}).get(name)) is None:
        return check(name, runtime, **options)
    with pytest.raises(ConversionError, match=reason):
        check(name, runtime, **options)
    return None


@pytest.mark.filterwarnings("ignore:.* computes float64 in 32 bits")
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("optimized", [False, True], ids=["plain", "optimised"])
@pytest.mark.parametrize("runtime", ["openvino", "tract"])
def test_it_is_right_or_refused(runtime, optimized, name):
    check_or_expect_refusal(name, runtime, optimize=optimized)


@pytest.mark.parametrize("name", CASES)
def test_the_portable_form_at_the_oldest_opset(name):
    model = check(name, "portable", optimize=True, opset_version=13)
    assert {(o.domain, o.version) for o in model.opset_import} == {("", 13)}
    assert model.ir_version == 7 and not model.functions


@pytest.mark.parametrize("name", CASES)
def test_the_static_form_has_fixed_shapes_and_no_control_flow(name):
    if model := check_or_expect_refusal(name, "static"):
        assert {"If", "Loop", "Scan"}.isdisjoint(operators(model))
        for value in (*model.graph.input, *model.graph.value_info, *model.graph.output):
            assert all(isinstance(size, int) for size in shape(value))


def test_the_table_in_the_manual_has_the_results_of_these_runs():
    page = (Path(__file__).parents[2] / "docs" / "runtimes.md").read_text("utf-8")
    for runtime in RUNTIMES:
        row = re.search(rf'^\| `"{runtime}"` \|.*', page, re.MULTILINE)[0]
        refused = REFUSED.get(runtime, {}).keys()
        assert f"| {'All' if refused.isdisjoint(GROUPS['layers']) else 'Some'} |" in row
        named = re.findall(r"`(\w+)`", row.split("|")[-3])
        assert sorted(named) == sorted(refused & GROUPS["examples"].keys())


@pytest.mark.parametrize(
    ("runtime", "opset"), [("openvino", None), ("openvino", 17), ("tract", None), ("portable", 17)]
)
def test_fourier_transforms_and_strides(runtime, opset):
    def spectra(x):
        return np.fft.rfft(x[1::2]).imag, np.fft.fft(x[::3, ::2], axis=1).real

    options = {"runtime": runtime, "opset_version": opset}
    run = RUNNERS[runtime](script(spectra).to_model_proto(x=FLOAT["T", 8, 6], **options))
    for x in (floats(4, 8, 6), floats(7, 8, 6)):
        for result, wanted in zip(run(x), spectra(x), strict=True):
            np.testing.assert_allclose(result, wanted, atol=1e-4)
