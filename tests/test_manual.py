"""The manual is true: its code runs, its links lead somewhere, and it lists the public names."""

import importlib.util
import pathlib
import re
import sys

import pytest

import onnxscript_ext

ROOT = pathlib.Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CODE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def text_of(page):
    return page.read_text("utf-8")


@pytest.mark.parametrize(
    "page", [p for p in PAGES if CODE.search(text_of(p))], ids=lambda p: p.name
)
def test_the_code_runs(page, tmp_path, monkeypatch):
    code = "\n".join(CODE.findall(text_of(page)))
    if re.search(r"^import torch", code, re.MULTILINE):
        pytest.importorskip("torch")
    path = tmp_path / "page.py"  # Scripts need their source in a file.
    path.write_text(code, "utf-8")
    spec = importlib.util.spec_from_file_location("page", path)
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, "page", module)
    monkeypatch.chdir(tmp_path)
    spec.loader.exec_module(module)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", CODE.sub("", text_of(page))
    ):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(linked), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_public_names_are_the_documented_ones():
    table = text_of(ROOT / "docs/api.md").split("##")[0]
    documented = [
        n for row in re.findall(r"^\| (`.*?) \|", table, re.MULTILINE) for n in row.split(", ")
    ]
    assert sorted(name.strip("`") for name in documented) == sorted(onnxscript_ext.__all__)
    assert all(getattr(onnxscript_ext, name).__doc__ for name in onnxscript_ext.__all__)


@pytest.mark.parametrize("page", ["architecture.md", "extending.md"])
def test_the_paths_that_guide_a_contributor_exist(page):
    paths = re.findall(r"`(\w+/(?:\w+/)*(?:\w+\.py)?)`", text_of(ROOT / "docs" / page))
    assert paths
    folders = (ROOT, ROOT / "onnxscript_ext")
    assert [path for path in paths if not any((f / path).exists() for f in folders)] == []
