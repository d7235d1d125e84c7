"""What we use of other people's private or global state is still where we look for it.

Each test names the one module that relies on it. If one fails after an upgrade, adapt that module.
"""

import ast
import collections
import functools
import gc
import itertools
import linecache
import logging
import random
import re
import sys
import typing
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import onnxscript
import pytest
from onnxscript import FLOAT, evaluator, values
from onnxscript import opset18 as op

import onnxscript_ext
from onnxscript_ext import bytecode, script
from onnxscript_ext.effects import fingerprints, progress, saved_state
from onnxscript_ext.graphs.collector import collector_paused
from onnxscript_ext.language.interop import onnxscript as interop
from onnxscript_ext.reports.source import syntax
from onnxscript_ext.runtime import sessions

PACKAGE = Path(onnxscript_ext.__file__).parent

HOMES = {
    r"\bdis\.": "bytecode.py",
    r"\bctypes\b": "effects/progress.py",
    r"__flags__": "effects/saved_state.py",
    r"\bgc\.(enable|disable)": "graphs/collector.py",
    r"getLogger": "graphs/models.py",
    r"evaluator\.(set_)?default": "language/interop/onnxscript.py",
    r"\b_internal\b": "language/interop/onnxscript.py",
    r"_getlines_from_code|@pytest_ar": "language/rewrite/source.py",
    r"singledispatch\(": "language/statements/helpers.py",
    r"onnx\.defs\.": "operators/schemas.py",
    r"\bastor\.": "reports/source/syntax.py",
    r"_forward_(pre_)?hooks": "rnn/pytorch.py",
    r"\b_sess\b|_kernel_time": "runtime/sessions.py",
    r"__warningregistry__": "tensors/messages/cautions.py",
    r"__dictoffset__": "trees.py",
}


@functools.cache
def sources():
    files = PACKAGE.rglob("*.py")
    return {file.relative_to(PACKAGE).as_posix(): file.read_text("utf-8") for file in files}


@pytest.mark.parametrize(("pattern", "home"), HOMES.items())
def test_each_is_used_in_one_module(pattern, home):
    assert [name for name, text in sources().items() if re.search(pattern, text)] == [home]


# onnxruntime and onnx_ir


def negation():
    return onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 21]>
        g (float[2] x) => (float[2] y) { [minus] y = Neg (x) }""")


def test_a_session_of_onnxruntime_wraps_a_native_one():
    session = onnxruntime.InferenceSession(negation().SerializeToString())
    assert hasattr(session, "_sess"), "runtime/sessions.py: eager mode has lost its short cut"
    (y,) = session._sess.run(["y"], {"x": np.float32([1, 2])}, None)
    assert y.tolist() == [-1, -2]


def test_the_profile_of_onnxruntime_names_its_events_as_expected():
    times = sessions.node_times(negation(), {"x": np.float32([1, 2])})
    assert list(times) == ["minus"], "runtime/sessions.py: `node_times` finds no node's event"


def test_onnx_ir_logs_under_the_name_that_is_silenced():
    handlers = ir.serde.logger.handlers
    assert any(isinstance(h, logging.NullHandler) for h in handlers), "see graphs/models.py"


# onnxscript


def test_operators_of_onnxscript_go_to_its_global_evaluator():
    before = evaluator.default()
    with interop.routing():
        assert evaluator.default() is not before, "language/interop/onnxscript.py: `routing`"
    assert evaluator.default() is before

    callers = []

    class Spy:
        def eval_op(self, operator, args, kwargs):
            for depth in (1, 2, 3):
                callers.append(sys._getframe(depth).f_globals["__name__"])

    with evaluator.default_as(Spy()):
        op.Neg(np.float32(1))
    problem = "language/interop/onnxscript.py: `_Router.eval_op` counts these frames"
    assert callers[0].startswith("onnxscript._internal."), problem
    assert callers[1].startswith("onnxscript.onnx_opset"), problem
    assert callers[2] == __name__, problem


def test_the_converter_of_onnxscript_asks_a_callee_for_its_name_and_keeps_it_on_the_node():
    askers = []

    class Spy(values.OnnxFunction):
        @property
        def name(self):
            askers.append(interop.onnxscript_asks())
            return "inner"

    @onnxscript.script()
    def inner(x):
        return op.Neg(x)

    inner.__class__ = Spy

    @onnxscript.script()
    def outer(x):
        return inner(x)

    assert any(askers), "language/interop/onnxscript.py: `onnxscript_asks` misses the converter"
    (call,) = outer.function_ir
    assert call.meta.get("callee") is inner, "language/interop/onnxscript.py: `_with_own_callee`"


def test_a_script_has_all_that_a_function_of_onnxscript_has():
    def negate(x: FLOAT[2]) -> FLOAT[2]:
        return op.Neg(x)

    theirs, ours = onnxscript.script()(negate), script(negate)
    lacking = [name for name in dir(theirs) if name[0] != "_" and not hasattr(ours, name)]
    assert not lacking, "language/scripts/script.py: `Script` skips onnxscript's constructor"
    assert theirs.function_ir.meta["opset_version"] == ours.function_ir.meta["opset_version"]


# torch, NumPy and astor


def test_a_module_of_torch_lists_its_hooks():
    torch = pytest.importorskip("torch")
    module = torch.nn.GRU(1, 1)
    module.register_forward_hook(print)
    module.register_forward_pre_hook(print)
    for name in ("_forward_hooks", "_forward_pre_hooks"):
        assert len(getattr(module, name, ())) == 1, "rnn/pytorch.py: `_check` cannot see hooks"


@pytest.mark.parametrize("draw", [random.random, np.random.rand])
def test_a_global_random_function_is_a_method_of_its_generator(draw):
    access = progress.random_state(getattr(draw, "__self__", None))
    assert access, "effects/saved_state.py: `_save_modules` cannot reach the global generator"
    get, put = access
    state, first = get(), draw()
    put(state)
    assert draw() == first


def test_astor_lets_its_printer_be_replaced():
    node = ast.parse("FLOAT[2, 'T']", mode="eval").body
    assert syntax.text_of(node) == 'FLOAT[2, "T"]', "reports/source/syntax.py: `_astor`"


# CPython


@pytest.mark.parametrize(
    "make",
    [
        lambda: iter([1, 1, 1]),
        lambda: iter(range(3)),
        lambda: iter({1: 1, 2: 1, 3: 1}),
        lambda: iter(collections.deque([1, 1, 1])),
        lambda: itertools.islice(itertools.repeat(1), 3),
        lambda: (item for item in [object(), object(), object()]),
    ],
)
def test_the_position_of_an_iterator_can_be_read(make):
    iterator = make()
    next(iterator)
    before = progress.position(iterator)
    assert progress.position(iterator) == before, "effects/progress.py: reading moves it"
    next(iterator)
    assert progress.position(iterator) != before, "effects/progress.py: a step is not seen"


def test_the_collector_shows_what_containers_and_classes_hold():
    class Holder:
        shared = 1

    holder, items, table = Holder(), [1], {"key": 1}
    holder.own = 1
    for change in (
        lambda: setattr(Holder, "shared", 2),
        lambda: setattr(holder, "own", 2),
        lambda: items.append(2),
        lambda: table.update(key=2),
    ):
        fingerprint = fingerprints.Fingerprint([Holder, holder, items, table])
        assert fingerprint.matches()
        change()
        assert not fingerprint.matches(), "effects/fingerprints.py: `gc.get_referents` hides it"


def test_the_collector_is_resumed_after_an_error():
    with pytest.raises(KeyError), collector_paused():
        assert not gc.isenabled()
        raise KeyError
    assert gc.isenabled(), "graphs/collector.py"


def test_a_class_says_whether_it_is_written_in_python():
    class Plain: ...

    class Slotted:
        __slots__ = ()

    flag = saved_state._IMMUTABLE_TYPE_FLAG
    assert list.__flags__ & flag and not Plain.__flags__ & flag, "effects/saved_state.py"
    assert Plain.__dictoffset__ and not Slotted.__dictoffset__, "trees.py: `has_attribute_dict`"


def test_instructions_have_the_names_that_are_looked_for():
    count = 0

    def sample():
        nonlocal count
        count = count + 1
        first, second = unpacked()
        return PACKAGE, first, second

    def unpacked():
        caller = sys._getframe(1)
        return bytecode.unpacked_count(caller.f_code, caller.f_lasti), None

    class Operand:
        def __truediv__(self, other):
            return bytecode.is_at_operator(sys._getframe(1))

        __lt__ = __contains__ = __call__ = __truediv__

    code, problem = sample.__code__, "bytecode.py does not know this Python's instructions"
    start, x = code.co_firstlineno, Operand()
    assert sample()[1] == 2, problem
    assert bytecode.assigned_cells(code) == {"count"}, problem
    assert bytecode.lines_that_read(code, "count", True) == (start + 2,), problem
    assert bytecode.lines_that_read(code, "PACKAGE", False) == (start + 4,), problem
    assert [x / 1, x < 1, 1 in x, x(1)] == [True, True, True, False], problem


def test_single_dispatch_functions_share_their_code():
    first, second = functools.singledispatch(repr), functools.singledispatch(lambda x: x)
    assert first.__code__ is second.__code__, "language/statements/helpers.py: `_DISPATCHER`"


def test_a_forward_reference_keeps_its_text():
    assert typing.ForwardRef("T").__forward_arg__ == "T", "language/scripts/function.py: `hints`"


def test_a_module_remembers_its_warnings_in_its_globals():
    scope = {"__name__": "example", "warnings": warnings}
    with warnings.catch_warnings(record=True, action="default"):
        exec("warnings.warn('once')", scope)
    assert scope.get("__warningregistry__"), "tensors/messages/cautions.py shares this record"


def test_pytest_marks_the_functions_that_it_rewrote():
    names = sys._getframe().f_code.co_names
    assert "@pytest_ar" in names, "language/rewrite/source.py: `_PYTEST_ASSERTS`"


@pytest.mark.skipif(sys.version_info < (3, 13, 3), reason="an older prompt keeps no source")
def test_the_prompt_keeps_its_source():
    assert hasattr(linecache, "_getlines_from_code"), "language/rewrite/source.py: `find_source`"
