"""Sequences of saves, and saves that are killed."""

import contextlib
import os
import random
import shutil
import sys

import onnx
import onnx_ir as ir
import pytest

from onnxscript_ext import Error, load, save
from onnxscript_ext.cli import main
from tests.files.support import listing, result, weighted


def in_a_body(seed):
    """The same function as `weighted`, with its weights in the branches of an If."""
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 21]> g (float[1,32] x) => (float[1,32] z)'
        "<bool yes = {1}> { z = Identity (yes) }"
    )
    body = weighted(seed).graph
    del body.input[:]
    branches = {"then_branch": body, "else_branch": body}
    model.graph.node[0].CopyFrom(onnx.helper.make_node("If", ["yes"], ["z"], **branches))
    return model


def states_during(action, folder, copies):
    """Copies of the folder as a kill would leave it, after each call that may change it."""
    states = {}

    def look(frame, event, function):
        changes = ("open", "write", "flush", "close", "fsync", "replace", "unlink", "tofile")
        if event == "c_return" and function.__name__ in changes:
            state = tuple((name, (folder / name).read_bytes()) for name in listing(folder))
            if state not in states:
                states[state] = shutil.copytree(folder, copies / str(len(states)))

    sys.setprofile(look)
    try:
        action()
    finally:
        sys.setprofile(None)
    return list(states.values())


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.mark.parametrize("external", [True, False])
def test_a_kill_leaves_a_whole_model_and_the_next_save_clears_up(tmp_path, external):
    (folder := tmp_path / "models").mkdir()
    save(weighted(0), folder / "m.onnx", external_data=True)
    old, new = result(weighted(0)), result(weighted(1))
    states = states_during(
        lambda: save(weighted(1), folder / "m.onnx", external_data=external), folder, tmp_path
    )
    found = [result(onnx.load(state / "m.onnx")) for state in states]
    assert found == [old] * found.count(old) + [new] * found.count(new)
    assert old in found and new in found
    for state in states:
        save(load(state / "m.onnx"), state / "m.onnx", external_data=True)
        assert listing(state) == ["m.onnx", "m.onnx.data"]
        assert result(state / "m.onnx") in (old, new)


@pytest.mark.parametrize("make", [weighted, in_a_body])
@pytest.mark.parametrize("read", [load, ir.load, lambda p: onnx.load(p, load_external_data=False)])
def test_saving_in_place_again_and_again(tmp_path, make, read):
    file = tmp_path / "m.onnx"
    proto = make(0)
    proto.graph.initializer.reverse()
    onnx.save(proto, file, save_as_external_data=True, location="m.onnx.data", size_threshold=64)
    model = read(file)
    for _ in range(3):
        save(model, file)
        assert result(file) == result(weighted(0))
        assert listing(tmp_path) == ["m.onnx", "m.onnx.data"]


@pytest.mark.parametrize("seed", range(6))
def test_random_saves_give_the_right_weights_or_an_error(tmp_path, seed):
    rng = random.Random(seed)
    readers = [load, ir.load, lambda path: onnx.load(path, load_external_data=False)]
    answers = [result(weighted(n)) for n in range(3)]
    held = [(make(n), n) for n in range(3) for make in (weighted, in_a_body)]
    on_disk = {}
    for _ in range(25):
        file, step = tmp_path / rng.choice(["a.onnx", "b.onnx", "c.onnx"]), rng.random()
        if step < 0.3 and file in on_disk:
            held.append((rng.choice(readers)(file), on_disk[file]))
        elif step < 0.45 and file in on_disk:
            copy = tmp_path / "copy.onnx"
            shutil.copy(file, copy)
            on_disk[copy] = on_disk[file]
        else:
            model, number = rng.choice(held[-4:] if step < 0.8 else held)
            with contextlib.suppress(Error):  # Its data has been replaced since it was read.
                save(model, file, external_data=rng.random() < 0.8)
                on_disk[file] = number
        for path, number in on_disk.items():
            assert result(path) == answers[number]
    assert on_disk


def test_a_folder_is_not_taken_for_a_file(tmp_path, capsys):
    save(weighted(), tmp_path / "m.onnx")
    with pytest.raises(Error, match="folder"):
        save(weighted(), f"{tmp_path}/out/")
    for command in ("simplify", "draw", "source"):
        with pytest.raises(SystemExit, match="1"):
            main([command, f"{tmp_path}/m.onnx", "-o", f"{tmp_path}/out/"])
        assert "folder" in capsys.readouterr().err
    assert listing(tmp_path) == ["m.onnx"]
