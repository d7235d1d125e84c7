"""Shapes and sizes as people type them."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnxscript_ext import Error
from onnxscript_ext.cli.options import parse_inputs, parse_sizes


@pytest.mark.parametrize(
    "sizes",
    [
        "1,3,48,218",
        "1x3x48x218",
        "1X3X48X218",
        "1 x 3 x 48 x 218",
        "1\u00d73\u00d748\u00d7218",
        "1*3*48*218",
        "1 3 48 218",
        "[1, 3, 48, 218]",
        "(1, 3, 48, 218,)",
        " 1,3,48,218 ",
    ],
)
@pytest.mark.parametrize("name", ["", "x=", "x:", "x = ", "x: "])
def test_one_shape_in_many_spellings(name, sizes):
    assert parse_inputs([name + sizes], {"x": 4}) == {"x": [1, 3, 48, 218]}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x=Bx3xHxW", {"x": ["B", 3, "H", "W"]}),
        ("x=batchx3x8x8", {"x": ["batch", 3, 8, 8]}),
        ("x=max_len,-1,?,None", {"x": ["max_len", None, None, None]}),
        ("x=['B', 2*H, Max(H, W), W + 1]", {"x": ["B", "2*H", "Max(H, W)", "W + 1"]}),
        ("x[1,2,3,4]", {"x": [1, 2, 3, 4]}),
        ("x:0:1,2", {"x:0": [1, 2]}),
        ("x:0=1x2", {"x:0": [1, 2]}),
        ("/a/b::c=d=idx2", {"/a/b::c=d": ["idx2"]}),
        ("flag=[]", {"flag": []}),
    ],
)
def test_symbols_and_odd_names(text, expected):
    assert parse_inputs([text], {"x": 4, "x:0": 2, "/a/b::c=d": 1, "flag": 0}) == expected


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["imge=1,2"], "no input 'imge'; did you mean 'image'"),
        (["1,2"], "needs the name of an input; the inputs are image, mask"),
        (["image"], "has no shape"),
        (["image=1,,2"], "cannot read the size ''"),
        (["image=1.5,2"], "cannot read the size '1.5'"),
        (["image=-2,2"], "cannot read the size '-2'"),
        (["image=[1,2"], "cannot read the size"),
        (["image=1x2x"], "cannot read the size"),
        ([f"image=1,{'9' * 30}"], "cannot read the size"),
        (["image=1,2", "image=1,2"], "twice"),
    ],
)
def test_malformed_shapes(texts, message):
    with pytest.raises(Error, match=message):
        parse_inputs(texts, {"image": 2, "mask": 2})


def test_sizes():
    texts = ["T=1_000", "a.0 = 2,b:3", "batch size==4", "T=1000"]
    assert parse_sizes(texts, "--set") == {"T": 1000, "a.0": 2, "b": 3, "batch size": 4}


@pytest.mark.parametrize("text", ["T", "T=", "=1", "T=-1", "T=1.5", "T=1,000", "T=B", "T=1,T=2"])
def test_malformed_sizes(text):
    with pytest.raises(Error, match="--set"):
        parse_sizes([text], "--set")


@settings(max_examples=300)
@given(st.text("x:=,[]() 01-*/?B_.'\n\u00b2", max_size=12))
def test_any_text_is_read_or_refused(text):
    with contextlib.suppress(Error):
        (shape,) = parse_inputs([text], {"x": None}).values()
        assert all(size is None or isinstance(size, str) or size >= 0 for size in shape)
    with contextlib.suppress(Error):
        assert min(parse_sizes([text], "--set").values()) >= 0
