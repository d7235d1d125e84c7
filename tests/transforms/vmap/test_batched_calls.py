"""The batching rules on tensors, with any inputs mapped, against a run for each sample."""

import numpy as np
import onnx_ir as ir
import pytest
from onnxscript import FLOAT

from onnxscript_ext import script
from onnxscript_ext.errors import Declined
from onnxscript_ext.runtime.sessions import Session
from onnxscript_ext.tensors.operators import call_operator
from onnxscript_ext.tensors.tensor import Concrete
from onnxscript_ext.transforms.vmap.call import BatchedCall
from onnxscript_ext.transforms.vmap.rules import batch
from tests.support.drafts import Draft
from tests.transforms.vmap.test_batching import CASES

SAMPLES = 3
RNG = np.random.default_rng(0)
ARRAYS = {
    "x": RNG.standard_normal((SAMPLES, 2, 4, 4), np.float32),
    "v": RNG.standard_normal((SAMPLES, 4), np.float32),
}


def one_sample(case, opset=21):
    d = Draft(opset=opset)
    return d.model([case(d, d.input("x", [2, 4, 4]), d.input("v", [4]))])


def run_mapped(model, mapped_names, x, v):
    """The model's result on tensors, and whether it is mapped."""
    graph, opset = ir.from_proto(model).graph, model.opset_import[0].version
    tensors = {name: Concrete(w.const_value.numpy()) for name, w in graph.initializers.items()}
    tensors.update(x=x, v=v)
    mapped_names = set(mapped_names)
    for node in graph:
        names = [value and value.name for value in node.inputs]
        inputs = [name and tensors[name] for name in names]
        mapped = [name in mapped_names for name in names]
        if any(mapped):
            results = batch(BatchedCall(node, opset, inputs, mapped))
            mapped_names.update(value.name for value in node.outputs)
        else:
            attributes = {name: attribute.value for name, attribute in node.attributes.items()}
            count = len(node.outputs)
            results = call_operator("", node.op_type, opset, inputs, attributes, outputs=count)
            results = results if isinstance(results, tuple) else [results]
        tensors.update(zip([value.name for value in node.outputs], results, strict=True))
    return tensors[graph.outputs[0].name], graph.outputs[0].name in mapped_names


def each_sample(session, mapped):
    feeds = ({n: a[k * (n in mapped)] for n, a in ARRAYS.items()} for k in range(SAMPLES))
    return np.stack([session.run(feed)[0] for feed in feeds])


@pytest.mark.parametrize("name", CASES)
def test_eagerly_with_each_subset_of_inputs_mapped(name):
    model = one_sample(CASES[name])
    session = Session(model, threads=1)
    for mapped in ("xv", "x", "v"):
        inputs = (Concrete(a if n in mapped else a[0]) for n, a in ARRAYS.items())
        result, is_mapped = run_mapped(model, mapped, *inputs)
        got = result.value if is_mapped else np.stack([result.value] * SAMPLES)
        np.testing.assert_allclose(got, each_sample(session, mapped), 1e-4, 1e-5, strict=True)


@pytest.mark.parametrize("name", ["conv", "gemm", "reduce all", "concat", "slice by int32"])
def test_in_a_conversion(name):
    model = one_sample(CASES[name])

    @script()
    def mapped(x: FLOAT["N", 2, 4, 4], v: FLOAT["N", 4]):
        return run_mapped(model, "xv", x, v)[0]

    (got,) = Session(mapped.to_model_proto(), threads=1).run(ARRAYS)
    expected = each_sample(Session(model, threads=1), "xv")
    np.testing.assert_allclose(got, expected, 1e-4, 1e-5, strict=True)


def test_a_node_keeps_the_meaning_of_its_own_opset():
    model = one_sample(lambda d, x, v: d.ReduceSum(d.Softmax(x), axes=[1]), opset=11)
    result, _ = run_mapped(model, "xv", *map(Concrete, ARRAYS.values()))
    np.testing.assert_allclose(result.value, each_sample(Session(model, threads=1), "xv"), 1e-5)


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (lambda d, x, v: d.CumSum(x, d.ArgMax(v, keepdims=0)), "only its first input"),
        (lambda d, x, v: d.NonZero(v), "no batching rule"),
    ],
)
def test_what_no_rule_covers_is_declined(case, reason):
    with pytest.raises(Declined, match=reason):
        run_mapped(one_sample(case), "xv", *map(Concrete, ARRAYS.values()))
