"""PyTorch's modules as functions, and its tensors as arrays. Each export takes about a second."""

import gc
import weakref

import pytest
from onnxscript import FLOAT

from onnxscript_ext import scan, script
from onnxscript_ext.language.torch_modules import calls
from tests.support.arrays import floats
from tests.support.comparing import assert_close
from tests.support.scripts import check_compiled, checked_model, refused, warned

torch = pytest.importorskip("torch")


class Cell(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.norm = torch.nn.LSTMCell(3, 4), torch.nn.LayerNorm(4)

    def forward(self, state, x):
        h, c = self.lstm(x, (state["h"], state["c"]))
        return {"h": self.norm(h), "c": c}, (h, None)


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.calls = function, 0
        self.register_buffer("total", torch.zeros(()))

    def forward(self, x, **options):
        return self.function(self, x, **options)


@script
def call(module, x: FLOAT["B", 3]):
    return module(x)  # <- here


@pytest.fixture
def exports(monkeypatch):
    """The modules that are exported during the test."""
    seen, export = [], calls.export_module
    monkeypatch.setattr(calls, "export_module", lambda m, use: seen.append(m) or export(m, use))
    return seen


def test_a_module_is_a_cell_and_is_exported_once(exports):
    cell = Cell().eval()

    @script
    def fn(h: FLOAT["B", 4], X: FLOAT["T", "B", 3]):
        state, (ys, _) = scan(cell, {"h": h, "c": h}, X)
        for x in X:
            state, _ = cell.forward(state, x)
        return ys, state["c"]

    for steps, batch in (5, 1), (2, 3):
        h, X = torch.randn(batch, 4), torch.randn(steps, batch, 3)
        state, ys = {"h": h, "c": h}, []
        with torch.no_grad():
            for x in [*X, *X]:
                state, (y, _) = cell(state, x)
                ys.append(y)
        check_compiled(fn, (h, X), (torch.stack(ys[:steps]).numpy(), state["c"].numpy()))
    names = [weight.name for weight in checked_model(fn).graph.initializer]
    assert sum("weight_ih" in name for name in names) == 1
    assert len(exports) == 1


def test_an_export_follows_the_weights_and_does_not_keep_the_module_alive():
    layer, x = torch.nn.Linear(3, 2).eval(), floats(2, 3)
    for _ in range(2):
        layer.weight.data += 1
        assert_close(call.compile(module=layer)(x), layer(torch.tensor(x)).detach().numpy())
    alive = weakref.ref(layer)
    del layer
    gc.collect()
    assert alive() is None


def test_python_values_stay_python_and_an_argument_is_never_changed():
    module = Calling(lambda _, x, twice: (x.mul_(2) if twice else x, "text")).eval()

    @script
    def fn(x: FLOAT["B", 3]):
        y, word = module(x, twice=True)
        assert word == "text"
        return y + x

    x = floats(2, 3)
    check_compiled(fn, (x,), 3 * x)


def test_training_mode_is_refused():
    layers = torch.nn.Sequential(torch.nn.Dropout()).eval()
    layers[0].train()
    with refused("`0` of `Sequential` is in training mode"):
        call.to_model_proto(module=layers)
    with refused("training mode"):
        call(layers, floats(2, 3))


def count(module, x):
    module.calls += 1
    return x * module.calls


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (count, "changes its `calls`"),
        (lambda module, x: x + module.total.add_(1), "changes its `total`"),
        (lambda _, x: (x, object()), "returns a object"),
        (lambda _, x: x @ torch.ones(5, 5), r"(?s)cannot export `Calling`.*FLOAT\[B,3\]"),
    ],
)
def test_what_a_model_cannot_do_is_refused(function, words):
    with refused(words):
        call.to_model_proto(module=Calling(function).eval())


def test_a_choice_by_an_open_size_warns():
    with warned("asks about a size at .*test_torch_modules.py"):
        call.to_model_proto(module=Calling(lambda _, x: x if x.shape[0] == 1 else -x).eval())


def test_tensors_are_weights_and_inputs():
    W, b = torch.nn.Parameter(torch.randn(3, 3)), torch.randn(3, dtype=torch.float64)

    @script
    def fn(x: FLOAT["B", 3], scale):
        return (b + x @ W) * scale + W[0] * x

    x, scale = torch.randn(2, 3), torch.tensor([1, 2, 3], dtype=torch.bfloat16)
    bound = fn.specialize(scale=scale)
    check_compiled(bound, (x,), ((b.float() + x @ W) * scale + W[0] * x).detach().numpy())
    assert {"W", "b", "scale"} <= {w.name for w in checked_model(bound).graph.initializer}


def test_a_tensor_that_a_loop_changes_is_refused():
    count = torch.zeros(())

    @script
    def fn(X: FLOAT["T"]):
        total = 0.0
        for x in X:  # <- here
            count.add_(1)
            total = total + x * count
        return total

    with refused("`count`"):
        fn.to_model_proto()
    assert count == 0


def test_a_loop_indexes_a_tensor_and_starts_a_cell_from_none():
    cell, scales = torch.nn.RNNCell(3, 2).eval(), torch.rand(9)

    @script
    def fn(X: FLOAT["T", "B", 3]):
        h = None
        for t in range(len(X)):
            h = cell(X[t] * scales[t], h)
        return h

    X = torch.randn(4, 2, 3)
    check_compiled(fn, (X,), fn.function(X).detach().numpy())


def test_a_model_that_holds_the_size_of_the_example_is_refused():
    def fixed(_, x):
        return x.reshape(12, -1) if torch.compiler.is_exporting() else x

    with refused("only for the sizes of one example"):
        call.to_model_proto(module=Calling(fixed).eval())
