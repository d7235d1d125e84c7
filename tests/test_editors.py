"""mypy and pyright find nothing in correct scripts, and do find mistakes."""

import importlib.util
import re
import subprocess
import sys

import pytest

from tests.test_manual import CODE, ROOT, text_of

MISTAKES = """
from typing import assert_type

assert_type(scan(step, State(np.zeros(8), np.zeros(8)), np.zeros((2, 8)))[0], State)
smooth.to_model_protto()  # wrong
smooth.save("model.onnx", optimize="yes")  # wrong
smooth.compile(threads="2")  # wrong
scan(step, None, None, revrse=True)  # wrong


def same(state: State) -> State:
    return state


def mistaken(x: Tensor, state: State) -> None:
    x.reshap(2)  # wrong
    (x @ x).summ()  # wrong
    print(scan(step, state, x)[0].levl)  # wrong
    print(while_loop(bool, same, state).trnd)  # wrong
    print(cond(x, lambda: state, lambda: state).trnd)  # wrong
"""

COMMANDS = {"mypy": [], "pyright": ["--pythonpath", sys.executable]}


@pytest.mark.parametrize("checker", COMMANDS)
def test_a_checker_finds_the_mistakes_and_nothing_else(checker, tmp_path):
    if importlib.util.find_spec(checker) is None:
        pytest.skip(f"{checker} is not installed")
    example = ROOT / "examples/typed.py"
    page, mistaken = tmp_path / "page.py", tmp_path / "mistaken.py"
    page.write_text("\n".join(CODE.findall(text_of(ROOT / "docs/editors.md"))), "utf-8")
    mistaken.write_text(text_of(example) + MISTAKES, "utf-8")
    # From the root, so that mypy has the project's strict settings and its cache.
    command = [sys.executable, "-m", checker, *COMMANDS[checker], example, page, mistaken]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    errors = re.findall(r"(\w+\.py):(\d+)(?::\d+ -|:) (?:error|warning)", report.stdout)
    lines = enumerate(text_of(mistaken).splitlines(), 1)
    wanted = {(mistaken.name, str(number)) for number, line in lines if line.endswith("# wrong")}
    assert set(errors) == wanted, report.stdout + report.stderr
