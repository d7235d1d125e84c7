import onnx

from tests.support.arrays import floats
from tests.support.models import parse, shapes_of


def write(body):
    text = f"(float[B,2,T] x) => (float[B,2,?] y) {{ {body} }}"
    onnx.save(parse(text, w=floats(2, 2, 5)), "net.onnx")


def test_it_prints_delay_rate_and_state(run):
    write("y = Conv <pads = [2, 2], strides = [2]> (x, w)")
    code, out, _ = run("stream", "net.onnx", "--chunk", "8", "--set", "B=1", "-o", "out.onnx")
    assert code == 0
    assert "rate 1/2, delay 1" in out
    assert "2 tensors, 40 bytes" in out
    assert shapes_of(onnx.load("out.onnx").graph.output)["y"] == "1,2,4"


def test_a_refusal_names_the_node_and_writes_nothing(run, folder):
    write("y = Softmax(x)")
    code, _, err = run("stream", "net.onnx", "--axis", "T", "-o", "out.onnx")
    assert code == 1
    assert "Softmax `y` cannot stream" in err
    assert not (folder / "out.onnx").exists()
