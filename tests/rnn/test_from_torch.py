import numpy as np
import pytest
from onnxscript import FLOAT

from onnxscript_ext import Error, rnn, script
from onnxscript_ext.runtime.sessions import Session
from tests.support.arrays import floats
from tests.support.comparing import assert_close, leaves
from tests.support.models import shapes_of
from tests.support.processes import printed_by
from tests.support.scripts import check_compiled, checked_model

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")

KINDS = {
    "tanh": (torch.nn.RNN, {}),
    "relu": (torch.nn.RNN, {"nonlinearity": "relu"}),
    "gru": (torch.nn.GRU, {}),
    "lstm": (torch.nn.LSTM, {}),
    "projected": (torch.nn.LSTM, {"proj_size": 2}),
}

# Layers, bidirectional, batch_first, bias. Any two options meet in all four ways.
OPTIONS = [
    (1, False, False, True),
    (1, True, True, False),
    (2, True, False, False),
    (3, False, True, False),
    (2, True, True, True),
]


def module_of(kind, **options):
    torch.manual_seed(0)
    make, own = KINDS[kind]
    return make(3, 4, **own, **options)


def arguments_for(module, steps, batch):
    count = module.num_layers * (1 + module.bidirectional)
    h, c = floats(count, batch, module.proj_size or 4), floats(count, batch, 4, seed=1)
    X = floats(batch, steps, 3) if module.batch_first else floats(steps, batch, 3)
    lengths = np.random.default_rng(steps).integers(1, steps + 1, batch)
    return X, (h, c) if module.mode == "LSTM" else h, lengths


def nested(convert, tree):
    if isinstance(tree, tuple):
        return tuple(nested(convert, part) for part in tree)
    return None if tree is None else convert(tree)


def run_torch(module, X, state=None, lengths=None):
    given, state = nested(torch.from_numpy, (X, state))
    utils, first = torch.nn.utils.rnn, module.batch_first
    if lengths is not None:
        given = utils.pack_padded_sequence(given, lengths, first, enforce_sorted=False)
    output, state = module(given, state)
    if lengths is not None:
        output, _ = utils.pad_packed_sequence(output, first, total_length=X.shape[int(first)])
    return nested(lambda tensor: tensor.detach().numpy(), (output, state))


@pytest.mark.parametrize(
    ("kind", "num_layers", "bidirectional", "batch_first", "bias"),
    [(kind, *options) for kind in KINDS for options in OPTIONS],
)
def test_one_file_agrees_with_torch_at_several_sizes(
    kind, num_layers, bidirectional, batch_first, bias
):
    module = module_of(
        kind, num_layers=num_layers, bidirectional=bidirectional, batch_first=batch_first, bias=bias
    )
    plain = Session(rnn.from_torch(module).to_model_proto())
    full = rnn.from_torch(module, initial_state=True, lengths=True).compile()
    for size in (1, 1), (7, 3), (20, 5):
        X, state, lengths = arguments_for(module, *size)
        assert_close(plain.run({"input": X}), leaves(run_torch(module, X)))
        assert_close(full(X, state, lengths), run_torch(module, X, state, lengths))


@pytest.mark.parametrize("kind", ["gru", "projected"])
def test_each_option_alone_eagerly_and_exported(kind):
    module = module_of(kind, num_layers=2, bidirectional=True, batch_first=True)
    X, state, lengths = arguments_for(module, 4, 3)
    check_compiled(rnn.from_torch(module), [X], run_torch(module, X))
    check_compiled(
        rnn.from_torch(module, initial_state=True), [X, state], run_torch(module, X, state)
    )
    check_compiled(
        rnn.from_torch(module, lengths=True), [X, lengths], run_torch(module, X, None, lengths)
    )


def test_names_and_shapes():
    module = module_of("projected", bidirectional=True, batch_first=True)
    graph = checked_model(rnn.from_torch(module, initial_state=True, lengths=True)).graph
    inputs = {"input": "B,T,3", "state_h": "2,B,2", "state_c": "2,B,4", "lengths": "B"}
    assert list(shapes_of(graph.input).items()) == list(inputs.items())
    assert shapes_of(graph.output) == {"output": "B,T,4", "h_n": "2,B,2", "c_n": "2,B,4"}
    assert {w.name for w in graph.initializer} == {f"torch_{name}" for name in module.state_dict()}


@pytest.mark.parametrize("inline", [False, True])
def test_two_modules_serve_one_script(inline):
    modules = torch.nn.GRU(3, 3), torch.nn.GRU(3, 3)
    first, second = map(rnn.from_torch, modules)

    @script()
    def both(X: FLOAT["T", "B", 3]):
        return second(first(X)[0])

    X = floats(4, 2, 3)
    want = run_torch(modules[1], run_torch(modules[0], X)[0])
    assert_close(both.compile(inline=inline)(X), want)


def test_a_module_in_double():
    module, X = module_of("lstm").double(), floats(4, 2, 3, dtype=np.float64)
    check_compiled(rnn.from_torch(module), [X], run_torch(module, X), 1e-12)


def test_later_training_does_not_change_the_script():
    module, X = module_of("gru"), floats(4, 2, 3)
    converted, want = rnn.from_torch(module), run_torch(module, X)
    module.reset_parameters()
    check_compiled(converted, [X], want)


def test_a_parametrized_weight_is_the_one_that_torch_uses():
    module, X = module_of("gru"), floats(4, 2, 3)
    torch.nn.utils.parametrizations.weight_norm(module, "weight_hh_l0")
    module.parametrizations.weight_hh_l0.original0.data *= 2
    check_compiled(rnn.from_torch(module), [X], run_torch(module, X))


def test_dropout_is_left_out_with_a_warning_while_training():
    module, X = module_of("gru", num_layers=2, dropout=0.5), floats(4, 2, 3)
    with pytest.warns(UserWarning, match="dropout"):
        converted = rnn.from_torch(module)
    check_compiled(converted, [X], run_torch(module.eval(), X))


def test_the_weights_of_a_torch_cell_fit_ours():
    theirs, x = torch.nn.LSTMCell(3, 4), floats(2, 3)
    ours = rnn.LSTMCell(**theirs.state_dict())
    want = nested(lambda tensor: tensor.detach().numpy(), theirs(torch.from_numpy(x)))
    assert_close(ours(ours.initial_state(2), x)[0], want)


def test_what_would_differ_from_torch_is_refused():
    class Residual(torch.nn.GRU):
        def forward(self, x):
            return x + super().forward(x)[0]

    hooked = module_of("gru")
    hooked.register_forward_hook(lambda *_: 0)
    for module, message in [
        (Residual(3, 3), "own `forward`"),
        (torch.nn.GRUCell(3, 4), "takes a torch.nn.RNN, GRU or LSTM"),
        ("gru.pt", "takes a torch.nn.RNN, GRU or LSTM"),
        (hooked, "hooks"),
        (module_of("gru").bfloat16(), r"module\.float\(\)"),
        (module_of("gru", device="meta"), "weight_ih_l0"),
    ]:
        with pytest.raises(Error, match=message):
            rnn.from_torch(module)


def test_a_state_for_more_layers_is_refused():
    with pytest.raises(Error, match=r"\[1, batch, size\]"):
        rnn.from_torch(module_of("gru"), initial_state=True)(floats(4, 2, 3), floats(2, 2, 4))


def test_torchs_tensors_are_inputs_but_no_options():
    module, X = module_of("gru"), torch.ones(4, 2, 3)
    layer = rnn.from_torch(module)
    np.testing.assert_array_equal(layer(X)[1], layer(X.numpy())[1])
    with pytest.raises(Error, match="True or False"):
        rnn.from_torch(module_of("gru"), lengths=torch.tensor([4, 2]))


def test_the_package_does_not_import_torch():
    code = "import sys, onnxscript_ext.rnn; print('torch' in sys.modules)"
    assert printed_by(code) == "False\n"
