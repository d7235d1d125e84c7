"""The options of `compile` that set up its session."""

import inspect

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxscript import FLOAT

from onnxscript_ext import Error, Script, script
from onnxscript_ext.language.scripts.export_model import ExportOptions

X = np.float32([1, 2])


@script
def double(x: FLOAT["N"]):
    return x + x


@pytest.fixture
def sessions(monkeypatch):
    """The sessions that are made during the test."""
    made, make = [], onnxruntime.InferenceSession

    def spy(*args, **kwargs):
        made.append(make(*args, **kwargs))
        return made[-1]

    double.to_model_proto()  # The first export tries which opsets load.
    monkeypatch.setattr(onnxruntime, "InferenceSession", spy)
    return made


def test_a_session_is_reused_only_with_the_same_settings(sessions):
    for threads in 1, 1, np.int64(2), None:
        assert double.compile(threads=threads)(X).tolist() == [2, 4]
    assert [s.get_session_options().intra_op_num_threads for s in sessions] == [1, 2, 0]


def test_providers_reach_the_session_and_may_change(sessions):
    providers = [("CPUExecutionProvider", {})]
    assert double.compile(providers=providers)(X).tolist() == [2, 4]
    providers[0] = "CPUExecutionProvider"
    double.compile(providers=providers)
    assert [session.get_providers() for session in sessions] == [["CPUExecutionProvider"]] * 2


def test_session_options_are_read_at_each_compile(tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    for name in "a.onnx", "b.onnx":
        options.optimized_model_filepath = str(tmp_path / name)
        assert double.compile(session_options=options)(X).tolist() == [2, 4]
        assert onnx.load(tmp_path / name).graph.node[0].op_type == "Add"


def test_an_option_gives_way_to_a_parameter():
    @script
    def fn(x: FLOAT["N"], threads, providers, session_options):
        return x * threads + providers + session_options

    assert fn.compile(threads=-2, providers=10, session_options=100)(X).tolist() == [108, 106]
    bound = fn.specialize(threads=-2, providers=10, session_options=100)
    assert bound.compile(threads=1)(X).tolist() == [108, 106]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"threads": 0}, "whole number from 1"),
        ({"threads": "2"}, "whole number from 1"),
        ({"providers": "CPUExecutionProvider"}, "must be a list"),
        ({"providers": ["CPUExecutionprovider"]}, "did you mean 'CPUExecutionProvider'"),
        ({"session_options": {}}, "must be an onnxruntime.SessionOptions"),
        ({"threads": 1, "session_options": onnxruntime.SessionOptions()}, "both given"),
        ({"thread": 1}, "threads, providers, session_options"),
    ],
)
def test_a_wrong_option_is_refused(options, words):
    with pytest.raises(Error, match=words):
        double.compile(**options)


@pytest.mark.parametrize("method", [Script.to_model_proto, Script.to_ir, Script.save])
def test_an_export_spells_out_every_option(method):
    formals = inspect.signature(method).parameters.values()
    spelt = {formal.name for formal in formals if formal.kind is formal.KEYWORD_ONLY}
    assert spelt == set(ExportOptions.names())
