"""The command that keeps a user's onnxruntime is true."""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_manual_lists_every_dependency_but_onnxruntime():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    listed = re.findall(r'"(\S+>=\S+)"', (ROOT / "docs" / "installing.md").read_text("utf-8"))
    assert listed == [d for d in project["dependencies"] if not d.startswith("onnxruntime")]
