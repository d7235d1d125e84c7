import runpy
from pathlib import Path

import numpy as np
import pytest

from examples import cumulative_sum, cumulative_sum_inline, general_rnn
from tests.examples.gallery import GALLERY
from tests.support.models import operators, shapes_of
from tests.support.scripts import check_compiled, checked_model

FILES = sorted(Path(cumulative_sum.__file__).parent.glob("*.py"))


@pytest.mark.parametrize("name", GALLERY)
def test_agrees_with_numpy_eagerly_and_exported(name):
    example = GALLERY[name]
    for arguments in example.arguments:
        check_compiled(example.script, arguments, example.reference(*arguments))


@pytest.mark.parametrize("name", GALLERY)
def test_outputs_have_their_names_and_shapes(name):
    wanted = GALLERY[name].shapes
    shapes = shapes_of(checked_model(GALLERY[name].script).graph.output)
    assert shapes == {
        output: shapes.get(output) if s is None else s for output, s in wanted.items()
    }


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_runs_as_a_program_and_is_in_the_gallery(file, capsys):
    runpy.run_path(str(file), run_name="__main__")
    assert any(character.isdigit() for character in capsys.readouterr().out)
    assert file.stem in {name.partition(".")[0] for name in GALLERY}


def test_the_body_is_an_ordinary_argument():
    X, want = np.arange(5), [0, 1, 3, 6, 10]
    assert cumulative_sum.cumulative_sum(cumulative_sum.Body, X).tolist() == want
    assert cumulative_sum_inline.cumulative_sum(cumulative_sum_inline.body_fun, X).tolist() == want


def test_each_cell_brings_only_its_own_weights():
    elman, gated = (checked_model(s).graph for s in (general_rnn.elman, general_rnn.gated))
    assert operators(elman, nested=False) == operators(gated, nested=False) == ["Scan"]
    assert {weight.name for weight in elman.initializer} == {"W", "U", "b"}
    assert {weight.name for weight in gated.initializer} == {"W", "W_gate"}
