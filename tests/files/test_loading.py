"""`load`: text as people save it, bad files, and external data."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from google.protobuf import json_format, text_format

from onnxscript_ext import Error, load, save
from onnxscript_ext.graphs.models import to_proto
from onnxscript_ext.runtime.sessions import Session
from tests.files.support import TEXT, listing, result, weighted


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("name", ["a b.ONNXTXT", "é.json", "m.textproto", "m.txt"])
def test_text_as_people_save_it(tmp_path, encoding, newline, name):
    proto = onnx.parser.parse_model(TEXT)
    texts = {
        "json": json_format.MessageToJson(proto),
        "textproto": text_format.MessageToString(proto),
    }
    text = texts.get(name.split(".")[1], TEXT)
    (tmp_path / name).write_bytes(text.replace("\n", newline).encode(encoding))
    session = Session(to_proto(load(tmp_path / name)))
    assert session.run({"x": np.zeros(2, np.float32)})[0].tolist() == [1.5, 2]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("m.onnx", b"", "is empty"),
        ("m.onnx", weighted().SerializeToString()[:5000], "truncated"),
        ("m.onnx", b"\x89PNG\r\n\x1a\n" + bytes(40), "not an ONNX model"),
        ("m.onnx", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        ("m.onnxtxt", TEXT[:-9].encode(), r"not an ONNX model: .*line: 4"),
        ("m.json", b'{"name": 1}', "not an ONNX model"),
        ("m.onnxtxt", TEXT.replace("(x, w)", "(x, v)").encode(), "'v', which is not defined"),
    ],
    ids=range(7),
)
def test_bad_files(tmp_path, name, data, message, capfd):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(Error, match=message):
        load(tmp_path / name)
    assert capfd.readouterr().err == ""


def test_bad_paths(tmp_path):
    for call, message in [
        (lambda: load(tmp_path / "no.onnx"), "does not exist"),
        (lambda: load(tmp_path), "is a folder"),
        (lambda: load(weighted()), "expected the path"),
        (lambda: save(weighted(), tmp_path), "not a regular file"),
        (lambda: save(weighted(), tmp_path / "no" / "m.onnx"), "does not exist"),
        (lambda: save("m.onnx", tmp_path / "m.onnx"), "expected an onnx.ModelProto"),
    ]:
        with pytest.raises(Error, match=message):
            call()


def test_external_weights_are_not_read(external):
    model = load(external)
    assert isinstance(model.graph.initializers["W"].const_value, ir.ExternalTensor)
    assert listing(external.parent) == ["m.onnx", "m.onnx.data"]
    assert result(external) == result(weighted())


def test_missing_or_short_external_data(external):
    data = external.with_name("m.onnx.data")
    data.write_bytes(data.read_bytes()[:-1])
    with pytest.raises(Error, match="8191 bytes, not 8192: it is truncated"):
        load(external)
    data.write_bytes(b"version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(Error, match="Git LFS pointer"):
        load(external)
    data.unlink()
    with pytest.raises(Error, match="is missing"):
        load(external)


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_external_data_outside_the_folder(external, way):
    data, inner = external.with_name("m.onnx.data"), external.parent / "inner"
    inner.mkdir()
    if way == "link":
        try:
            (inner / "link").symlink_to(data)
        except OSError:
            pytest.skip("no symbolic links here")
    proto = onnx.load(external, load_external_data=False)
    for tensor in proto.graph.initializer[:2]:
        locations = {"parent": "../m.onnx.data", "absolute": str(data), "link": "link"}
        tensor.external_data[0].value = locations[way]
    (inner / "m.onnx").write_bytes(proto.SerializeToString())
    with pytest.raises(Error, match="outside the model's folder"):
        load(inner / "m.onnx")
