"""Drawings, read back through Graphviz's own parser."""

import json
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from onnxscript_ext import Error, draw
from onnxscript_ext.reports.drawing import picture as drawing
from tests.examples.gallery import GALLERY
from tests.reports.support import HOSTILE, hostile_model
from tests.support.loop_models import MODELS
from tests.support.models import parse

needs_graphviz = pytest.mark.skipif(shutil.which("dot") is None, reason="needs Graphviz")

NESTED = """
m (float[D] init, float[T,D] x, bool[T] keep, float[D] gain) => (last, y) {
    last, y = Scan <num_scan_inputs = 2, scan_input_directions = [1, 0],
                    body = step (s, row, use) => (s_next, out) {
        s_next = If <then_branch = add () => (added) { added = Sum (s, row, gain) },
                     else_branch = skip () => (same) { same = Identity (s) }> (use)
        out = Relu (s_next)
    }> (init, x, keep)
}"""


class Picture:
    """The boxes, frames and edges that Graphviz finds in a drawing, by the text that they show."""

    def __init__(self, drawn):
        output = subprocess.run(["dot", "-Tjson"], input=drawn.dot.encode(), capture_output=True)
        assert (output.returncode, output.stderr) == (0, b"")
        document = json.loads(output.stdout, strict=False)
        self.lines = {item["_gvid"]: self._lines(item) for item in document["objects"]}
        title = {key: lines[0] for key, lines in self.lines.items() if lines}
        self.frames = {
            " ".join(self.lines[item["_gvid"]]): {title[key] for key in item["nodes"]}
            for item in document["objects"]
            if item["name"].startswith("cluster")
        }
        self.edges = {
            (title[edge["tail"]], title[edge["head"]]): edge for edge in document.get("edges", ())
        }

    @staticmethod
    def _lines(item):
        return [step["text"].strip() for step in item.get("_ldraw_", ()) if step["op"] == "T"]

    def label(self, tail, head):
        return self._lines(self.edges[tail, head])


@needs_graphviz
def test_bodies_are_nested_boxes_with_shapes_on_the_edges():
    picture = Picture(draw(parse(NESTED)))
    assert picture.frames["then_branch"] == {"Sum"}
    assert picture.frames["then_branch"] < picture.frames["If"] < picture.frames["Scan T trips"]
    assert picture.label("x", "row") == ["[T,D]"]
    assert picture.label("use", "If") == ["BOOL[]"]
    assert ["row", "slice, axis 0, reversed"] in picture.lines.values()


@needs_graphviz
def test_state_and_captures_are_told_apart():
    edges = Picture(draw(parse(NESTED))).edges
    assert edges["gain", "Sum"]["style"] == "dashed"
    assert "style" not in edges["init", "s"]
    assert edges["s", "next s"]["dir"] == "back"
    assert (
        len({edges[key]["color"] for key in [("gain", "Sum"), ("init", "s"), ("s", "next s")]}) == 3
    )


@needs_graphviz
def test_state_that_never_changes_is_drawn_as_a_capture():
    model = parse("""(float[4] h, float[4] gain, int64 n) => (y, z) {
        y, kept = Loop(n, "", h, gain) <body = b (int64 i, bool c, s, g) => (go, new, same) {
            go = Identity(c)  new = Mul(s, g)  same = Identity(g) }>
        z = Neg(kept) }""")
    picture = Picture(draw(model))
    assert picture.frames["Loop trip count: trips"] == {"trip i", "s", "Mul", "next s"}
    assert picture.edges["gain", "Mul"]["style"] == "dashed"
    assert "style" not in picture.edges["gain", "Neg"]


@needs_graphviz
def test_the_operands_of_a_slice_are_labelled():
    model = parse("""(float[4,4] x, int64[1] n) => (y) <int64[1] one = {1}> {
        y = Slice(x, one, n, one) }""")
    picture = Picture(draw(model))
    assert ["Slice", "starts=[1]", "axes=[1]"] in picture.lines.values()
    assert picture.label("n", "Slice") == ["ends INT64[1]"]


@needs_graphviz
@pytest.mark.parametrize(("depth", "frames", "folded"), [(0, 0, 4), (1, 1, 2), (2, 4, 0)])
def test_folding(depth, frames, folded):
    drawn = draw(parse(NESTED), depth=depth)
    picture = Picture(drawn)
    assert (len(picture.frames), drawn.folded) == (frames, folded)
    assert picture.edges["gain", ["Scan", "If", "Sum"][depth]]["style"] == "dashed"


@needs_graphviz
def test_a_large_graph_folds_by_the_names_of_its_nodes():
    nodes = [f'["/net/layer.{k // 100}/Relu_{k}"] v{k + 1} = Relu (v{k})' for k in range(400)]
    model = parse(f"m (float[N] v0) => (v400) {{ {' '.join(nodes)} }}")
    drawn = draw(model)
    assert Picture(drawn).frames == {"net": {f"layer.{k}" for k in range(4)}}
    assert (drawn.folded, draw(model, depth=2).folded) == (400, 0)


@needs_graphviz
def test_each_call_is_a_box_with_its_own_shapes():
    picture = Picture(
        draw(
            parse("""m (float[N] a, float[M] b) => (y, z) { y = local.F (a) z = local.F (b) }
            <domain: "local", opset_import: ["" : 21]>
            F (v) => (w) { w = Concat <axis = 0> (v, v) }""")
        )
    )
    assert picture.frames == {"F": {"Concat"}}
    assert [picture.label("Concat", name) for name in "yz"] == [["[2*N]"], ["[2*M]"]]


@needs_graphviz
def test_a_computed_shape_is_written_as_a_formula():
    model = parse("""m (float[B,2,3] x) => (y) {
        size = Shape <end = 1> (x) rest = Constant <value_ints = [-1]> ()
        target = Concat <axis = 0> (size, rest) y = Reshape (x, target) }""")
    assert list(Picture(draw(model)).lines.values()) == [["x"], ["Reshape", "[B,-1]"], ["y"]]
    assert Picture(draw(model, shape_nodes=True)).label("Concat", "Reshape") == ["INT64[2]"]


def test_a_model_that_cannot_run_is_drawn_with_the_reason():
    assert "#cf222e" in draw(parse("m (float[2] a, float[3] b) => (y) { y = Add (a, b) }")).dot


@needs_graphviz
@pytest.mark.parametrize("text", HOSTILE)
def test_names_stay_text(text):
    root = ElementTree.fromstring(draw(hostile_model(text)).to_svg())
    tags = {element.tag.rpartition("}")[2] for element in root.iter()}
    assert tags <= {"svg", "g", "title", "text", "path", "polygon", "polyline"}
    shown = ["".join(element.itertext()) for element in root.findall(".//{*}text")]
    assert all(line.replace("\xa0", " ").isprintable() for line in shown)
    assert text in shown or not text.isprintable()


@needs_graphviz
@pytest.mark.parametrize(
    ("name", "start"), [("a.svg", b"<?xml"), ("a.PNG", b"\x89PNG"), ("a.gv", b"di")]
)
def test_files(tmp_path, name, start):
    draw(MODELS["lstm"](2, 3), tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(start)


@needs_graphviz
def test_a_notebook_gets_svg():
    drawn = draw(parse(NESTED))
    assert "<svg" in drawn._repr_mimebundle_()["image/svg+xml"]
    assert drawn._repr_mimebundle_(exclude=["image/svg+xml"]) == {"text/plain": drawn.dot}


@needs_graphviz
def test_a_script_shows_itself_in_a_notebook():
    svg = GALLERY["stacked_bidirectional"].script._repr_mimebundle_()["image/svg+xml"]
    assert svg.count(">T trips<") == 4


def test_without_graphviz_there_is_dot_text(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.warns(UserWarning, match="not installed"):
        drawn = draw(parse(NESTED), tmp_path / "model.svg")
    assert {file.name: file.read_text("utf-8") for file in tmp_path.iterdir()} == {
        "model.dot": drawn.dot
    }
    assert drawn._repr_mimebundle_() == {"text/plain": drawn.dot}
    with pytest.raises(Error, match="not installed"):
        drawn.to_svg()


@needs_graphviz
def test_a_layout_that_takes_too_long_leaves_the_old_file(tmp_path, monkeypatch):
    monkeypatch.setattr(drawing, "MAX_LAYOUT_SECONDS", 1e-6)
    (tmp_path / "a.svg").write_text("old")
    with pytest.raises(Error, match="smaller depth"):
        draw(parse(NESTED), tmp_path / "a.svg")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("arguments", [{"depth": -1}, {"depth": "2"}, {"path": "a.jpg"}])
def test_bad_arguments(arguments):
    with pytest.raises(Error):
        draw(parse(NESTED), **arguments)
