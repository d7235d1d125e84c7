"""Loops as PyTorch exports them."""

import io
import warnings

import numpy as np
import onnx
import pytest

from onnxscript_ext import optimize
from onnxscript_ext.runtime.sessions import Session
from tests.support.arrays import feeds
from tests.support.sessions import operators_run

torch = pytest.importorskip("torch")


class Indexed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.of_input, self.of_state = torch.nn.Linear(3, 20), torch.nn.Linear(5, 20)

    def step(self, x, h, c):
        i, f, g, o = (self.of_input(x) + self.of_state(h)).chunk(4, 1)
        c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
        return torch.sigmoid(o) * torch.tanh(c), c

    def forward(self, x, h, c):
        ys = []
        for t in range(x.size(0)):
            h, c = self.step(x[t], h, c)
            ys.append(h)
        return torch.stack(ys), h, c


class Unbound(Indexed):
    def forward(self, x, h, c):
        rows, ys = x.unbind(0), []
        for t in range(len(rows)):
            h, c = self.step(rows[t], h, c)
            ys.append(h)
        return torch.stack(ys, 1), h, c


class WithCell(Indexed):
    def __init__(self):
        super().__init__()
        self.cell = torch.nn.LSTMCell(3, 5)

    def step(self, x, h, c):
        return self.cell(x, (h, c))


def assert_native(module, model, op_type):
    optimized = optimize(model)
    steps, batch = (dim.dim_param for dim in model.graph.input[0].type.tensor_type.shape.dim[:2])
    run = operators_run(optimized, {steps: 4, batch: 1})
    assert op_type in run
    assert not run & {"Loop", "Scan"}
    inputs = feeds(model, {steps: 7, batch: 2})
    expected = module(*map(torch.from_numpy, inputs.values()))
    for want, got in zip(expected, Session(optimized).run(inputs), strict=True):
        np.testing.assert_allclose(got, want.detach().numpy(), atol=1e-5, strict=True)


@pytest.mark.parametrize("kind", [Indexed, Unbound, WithCell])
def test_an_lstm_loop_from_torchscript(kind):
    module, file = kind(), io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            torch.jit.script(module),
            (torch.zeros(4, 2, 3), torch.zeros(2, 5), torch.zeros(2, 5)),
            file,
            dynamo=False,
            input_names=["x", "h", "c"],
            output_names=["y", "h_last", "c_last"],
            dynamic_axes={"x": {0: "T", 1: "B"}, "h": {0: "B"}, "c": {0: "B"}, "y": [0, 1]},
        )
    assert_native(module, onnx.load_from_string(file.getvalue()), "LSTM")


def test_a_gru_from_torch_scan():
    from torch._higher_order_ops.scan import scan

    class Scanned(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.cell = torch.nn.GRUCell(3, 5)

        def forward(self, x, h):
            def step(h, row):
                h = self.cell(row, h)
                return h, h.clone()

            return scan(step, h, x)

    module, free = Scanned().eval().requires_grad_(False), torch.export.Dim.DYNAMIC
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module,
            (torch.zeros(4, 2, 3), torch.zeros(2, 5)),
            dynamic_shapes=({0: free, 1: free}, {0: free}),
            verbose=False,
        )

    def by_hand(x, h):
        ys = [h := module.cell(row, h) for row in x]
        return h, torch.stack(ys)

    assert_native(by_hand, program.model_proto, "GRU")
