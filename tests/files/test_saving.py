"""`save`: formats, external data, and failures while writing."""

import os
import shutil

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from onnxscript_ext import Error, load, save
from onnxscript_ext.files import saving
from onnxscript_ext.graphs.models import to_proto
from tests.files.support import TEXT, listing, result, weighted
from tests.support.versions import is_before


@pytest.mark.parametrize("name", ["m.onnx", "M.ONNX", "m.onnxtxt", "m.json", "m.textproto", "m"])
def test_every_format_keeps_every_bit(tmp_path, name):
    if name.endswith("onnxtxt") and is_before(onnx, "1.23.0"):  # It prints six digits.
        with pytest.raises(Error, match="text syntax cannot hold"):
            save(weighted(), tmp_path / name)
        return
    save(weighted(), tmp_path / name)
    assert result(to_proto(load(tmp_path / name))) == result(weighted())
    assert listing(tmp_path) == [name]


@pytest.mark.parametrize(
    "array", [np.complex64([1j]), np.array([b"\xff"], object), np.array(["a\r\nb"], object)]
)
def test_text_that_would_not_read_back_is_not_written(tmp_path, array):
    (file := tmp_path / "m.onnxtxt").write_text(TEXT, "utf-8")
    model = weighted()
    model.graph.initializer.append(onnx.numpy_helper.from_array(array, "odd"))
    with pytest.raises(Error, match="text syntax cannot hold"):
        save(model, file)
    assert file.read_text("utf-8") == TEXT


def swapped(model):
    first, second = (model.graph.initializers.pop(name) for name in "WV")
    model.graph.initializers.add(second)
    model.graph.initializers.add(first)
    return model


def test_saving_over_the_input(external):
    model, stale = swapped(load(external)), load(external)
    for _ in range(2):
        save(model, external)
        assert result(external) == result(weighted())
        assert listing(external.parent) == ["m.onnx", "m.onnx.data"]
    with pytest.raises(Error, match="has changed since the model was loaded"):
        stale.graph.initializers["W"].const_value.numpy()


@pytest.mark.parametrize("failure", [OSError, KeyboardInterrupt])
@pytest.mark.parametrize("call", ["replace", "fsync", "link", "unlink"])
@pytest.mark.parametrize("nth", range(4))
def test_a_failure_at_any_step_leaves_a_whole_model(external, monkeypatch, failure, call, nth):
    real, calls = getattr(os, call), iter(range(99))

    def flaky(*args, **kwargs):
        if next(calls) == nth:
            raise failure("planted")
        return real(*args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(os, call, flaky)
        try:
            save(weighted(1), external, external_data=True)
            allowed = [result(weighted(1))]
        except (Error, KeyboardInterrupt):
            allowed = [result(weighted(0)), result(weighted(1))]
    assert result(external) in allowed
    assert not [name for name in listing(external.parent) if name.endswith(".tmp")]


def test_a_weight_that_cannot_be_written_changes_nothing(external):
    def fail():
        raise OSError("disk full")

    before = {path: path.read_bytes() for path in external.parent.iterdir()}
    model = load(external)
    model.graph.initializers["V"].const_value = ir.LazyTensor(
        fail, ir.DataType.FLOAT, ir.Shape([32, 32])
    )
    with pytest.raises(Error, match="disk full"):
        save(model, external)
    assert {path: path.read_bytes() for path in external.parent.iterdir()} == before


@pytest.mark.parametrize("keep", [shutil.move, shutil.copy])
def test_the_data_of_another_model_is_not_overwritten(external, keep):
    backup = keep(external, external.with_name("backup.onnx"))
    save(swapped(load(backup)), external)
    assert result(backup) == result(external) == result(weighted())


def test_a_model_is_not_saved_over_its_data(external):
    with pytest.raises(Error, match="holds the model's external data"):
        save(load(external), external.with_name("m.onnx.data"))
    assert result(external) == result(weighted())


@pytest.mark.skipif(os.name == "nt", reason="needs symbolic links")
def test_external_data_is_not_saved_through_a_link_into_another_folder(external):
    (link := external.parent / "inner" / "link.onnx").parent.mkdir()
    link.symlink_to(external)
    with pytest.raises(Error, match="link into another folder"):
        save(weighted(1), link, external_data=True)
    assert result(external) == result(weighted())


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX permissions")
def test_the_data_of_a_private_model_stays_private(external):
    external.chmod(0o600)
    save(load(external), external)
    assert {path.stat().st_mode & 0o777 for path in external.parent.iterdir()} == {0o600}


def test_large_models_go_to_external_data(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "INLINE_LIMIT", 5000)
    proto = weighted()
    save(proto, tmp_path / "m.onnx")
    assert listing(tmp_path) == ["m.onnx", "m.onnx.data"]
    assert proto == weighted()
    with pytest.raises(Error, match="without external data"):
        save(proto, tmp_path / "m.onnx", external_data=False)


def test_moving_to_another_folder_or_into_one_file(external, tmp_path_factory):
    other = tmp_path_factory.mktemp("other")
    save(load(external), other / "a.onnx")
    save(load(external), other / "b.onnx", external_data=False)
    assert listing(other) == ["a.onnx", "a.onnx.data", "b.onnx"]
    assert result(other / "a.onnx") == result(other / "b.onnx") == result(weighted())
