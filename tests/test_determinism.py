"""Exporting, simplifying and optimising give the same bytes in every process."""

import hashlib

from onnxscript import INT64

from onnxscript_ext import optimize, script, simplify
from tests.language.statements import test_control_flow as programs
from tests.simplifier.random_models import random_model
from tests.support.loop_models import MODELS
from tests.support.processes import printed_by


def models():
    for function in (
        programs.jumps_in_nested_loops,
        programs.nested_state,
        programs.reversed_and_zipped,
    ):
        model = script(function).specialize(INT64["N"], INT64).to_model_proto()
        yield f"export {function.__name__}", model
        yield f"optimize {function.__name__}", optimize(model)
    for name in "gru_loop", "lstm", "selective_scan":
        yield f"optimize {name}", optimize(MODELS[name](8, 8))
    for seed in range(30):
        yield f"simplify {seed}", simplify(random_model(seed))


def print_digests():
    for name, model in models():
        print(name, hashlib.sha256(model.SerializeToString()).hexdigest())


def test_the_bytes_do_not_depend_on_the_hash_seed():
    program = "from tests.test_determinism import print_digests; print_digests()"
    first, second = (printed_by(program, PYTHONHASHSEED=seed).splitlines() for seed in "12")
    assert first and first == second
