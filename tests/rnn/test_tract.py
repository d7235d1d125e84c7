"""A second runtime, which has Scan but no local functions."""

import pytest
from onnxscript import FLOAT

from onnxscript_ext import rnn, script
from tests.examples.gallery import GALLERY
from tests.support.arrays import floats
from tests.support.comparing import assert_close, leaves
from tests.support.recurrences import weights_for

tract = pytest.importorskip("tract")


def load(script, folder):
    script.save(folder / "model.onnx", inline=True)
    runnable = tract.onnx().load(str(folder / "model.onnx")).into_model().into_runnable()
    return lambda arguments: [output.to_numpy() for output in runnable.run(leaves(arguments))]


@pytest.mark.parametrize(
    "name",
    [name for name in GALLERY if name.startswith(("general_rnn", "any_cell", "stacked", "stream"))],
)
def test_the_recurrent_examples_run_at_several_sizes(name, tmp_path):
    example = GALLERY[name]
    run = load(example.script, tmp_path)
    for arguments in example.arguments:
        assert_close(run(arguments), leaves(example.reference(*arguments)))


def test_a_script_that_calls_a_script_runs_once_it_is_inlined(tmp_path):
    layer = rnn.RNN(rnn.GRUCell(*weights_for(3, 3, 3), reset_after=False), reverse=True)

    @script()
    def block(X):
        return X + layer(X)[1]

    @script()
    def model(X: FLOAT["T", "B", 3]):
        return block(block(X))

    X = floats(5, 2, 3)
    assert_close(load(model, tmp_path)([X]), [model(X)])
