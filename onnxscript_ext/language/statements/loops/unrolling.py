"""Whether a loop that Python could run is better as a Loop, judged from a trace of its body."""

from __future__ import annotations

import functools
import traceback
from collections.abc import Sequence
from types import CodeType

import onnx_ir as ir

from onnxscript_ext import trees
from onnxscript_ext.control.loops.loop_node import Body
from onnxscript_ext.control.loops.loop_state import FirstStepDiffers, LoopState
from onnxscript_ext.effects.runs import StackedItems
from onnxscript_ext.effects.watch import Appended
from onnxscript_ext.errors import Error, LimitReached
from onnxscript_ext.graphs.walk import bodies, reads
from onnxscript_ext.language.rewrite.names import HOOKS
from onnxscript_ext.language.statements.builtins import BY_ID
from onnxscript_ext.tensors.operands import INT64
from onnxscript_ext.tensors.tensor import Kind, Tensor, Traced

_FACTORS = {"Add": 1, "Identity": 1, "Neg": 1, "Sub": 1, "Mul": 2, "Pow": 2}
_PACKAGE = "onnxscript_ext."
_ACT_FOR_THE_USER = {
    "control.api",
    "control.conditions",
    "control.entry",
    "control.graph_attributes",
    "control.interpreting.tracing",
    "effects.collected",
    "language.scripts.function",
    "language.statements.builtins",
    "language.statements.comparisons",
    "language.statements.helpers",
    "language.statements.hooks",
    "language.statements.lookups",
    "language.statements.loops.comprehensions",
    "language.statements.places",
    "language.statements.updates",
    "language.translation",
    "numpy_api.arranging.creation",
    "tensors.syntax.methods",
    "tensors.tensor",
}
"""The modules that call the user's functions, or carry out Python's operations in their place."""


class BetterUnrolled(Exception):
    """A loop that Python could run has turned out to need no Loop."""


def allows_unrolling(error: Exception) -> bool:
    """Whether the failure of a Loop's trace is a reason to unroll, and not a fault of ours."""
    if isinstance(error, LimitReached | RecursionError):
        return False
    return isinstance(error, BetterUnrolled | FirstStepDiffers | Error) or _is_the_users(error)


def _is_the_users(error: Exception) -> bool:
    """Whether the user's code caused the error.

    That is judged by the innermost frame that is either rewritten code or our own.
    """
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        module = str(frame.f_globals.get("__name__"))
        if HOOKS in frame.f_code.co_freevars or module.startswith(_PACKAGE + "rnn"):
            return True
        if module.startswith(_PACKAGE):
            acts_for_the_user = module.removeprefix(_PACKAGE) in _ACT_FOR_THE_USER
            return acts_for_the_user or _stands_for_a_builtin(frame.f_code)
    return False


def _stands_for_a_builtin(code: CodeType) -> bool:
    return any(getattr(f, "__code__", None) is code for f in BY_ID.values())


def has_tensor_work(carried: LoopState, body: Body, appended: Appended) -> bool:
    """Whether the loop carries or collects anything but Python's own values."""
    slots = carried.slots.values()
    items = [
        part
        for _, new in appended
        for item in new
        for part in (trees.flat(item.rows) if isinstance(item, StackedItems) else [item])
    ]
    results = [*(slot.start for slot in slots), *items]
    filled = [slot.result for slot in slots if slot.start.dims]
    return (
        any(isinstance(slot.given, Traced) for slot in slots)
        or any(isinstance(result, Tensor) and result.kind is Kind.TENSOR for result in results)
        or _needs_the_run(filled, carried, body)
    )


def carries_numpys_array(carried: LoopState, body: Body) -> bool:
    """Whether the loop carries an array that it computes from Python's own values alone."""
    return any(
        slot.start.dims and not _needs_the_run([slot.result], carried, body)
        for slot in carried.slots.values()
        if not isinstance(slot.given, Traced)
    )


def tensor_can_end(carried: LoopState, body: Body) -> bool:
    """Whether the condition depends on more than the loop's own Python numbers."""
    return _needs_the_run([body.going], carried, body)


def _needs_the_run(results: Sequence[object], carried: LoopState, body: Body) -> bool:
    own = {t.ir_value for t in body.control or ()}
    updates = {
        slot.inner.ir_value: slot.result
        for slot in carried.slots.values()
        if slot.inner is not None and not isinstance(slot.given, Traced)
    }
    pending = [result.ir_value for result in results if isinstance(result, Traced)]
    seen = set(pending)
    while pending:
        value = pending.pop()
        node, update = value.producer(), updates.get(value)
        if node is None and update is None and value not in own and value.const_value is None:
            return True
        sources = reads(node) if node else [update.ir_value] if isinstance(update, Traced) else []
        pending += [source for source in sources if source not in seen]
        seen.update(sources)
    return False


def may_outgrow(carried: LoopState) -> bool:
    """Whether a Python integer can grow geometrically, and so past the 64 bits of a Loop's."""
    slots = [
        s for s in carried.slots.values() if (s.start.kind, s.start.element) == (Kind.NUMBER, INT64)
    ]
    counters = {slot.inner.ir_value for slot in slots if slot.inner is not None}

    @functools.cache
    def weight(value: ir.Value) -> int:
        """How many times the value holds the carried integers; 2 stands for more than once."""
        node = value.producer()
        if node is None:
            return int(value in counters)
        if node.op_type == "If":
            return max(weight(body.outputs[value.index() or 0]) for body in bodies(node))
        factor = _FACTORS.get(node.op_type, 0)
        return factor and min(2, factor * sum(weight(source) for source in node.inputs if source))

    return any(isinstance(s.result, Traced) and weight(s.result.ir_value) > 1 for s in slots)
