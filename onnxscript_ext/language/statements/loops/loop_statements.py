"""The `for` and `while` statements: deciding whether Python or the model runs a loop.

A loop over Python values is Python's to run, and a loop over tensors is the model's. In between,
`range(1000)` and `while True` are tried as one Loop, and unrolled if that cannot be.
In an undecorated helper, Python runs every loop that it can.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from onnxscript_ext.control import conditions
from onnxscript_ext.control.rehearsal import has_empty_list
from onnxscript_ext.effects.watch import check_change
from onnxscript_ext.language.rewrite.liveness import VariableRoles
from onnxscript_ext.language.statements.loops.iterables import (
    RunTimeIterable,
    arrays_in,
    as_walk,
    is_counting,
    is_for_python,
    is_run_time,
    known_length,
    taken,
)
from onnxscript_ext.language.statements.loops.statement import LoopStatement
from onnxscript_ext.language.statements.sharing import looping_over
from onnxscript_ext.language.statements.variables import (
    Block,
)
from onnxscript_ext.tensors.engines.eager import engine
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.known import MAX_UNROLL, check_unrolling
from onnxscript_ext.tensors.tensor import Tensor


def run_for(iterable: Any, body: Block, summary: Any) -> None:
    """``for item in iterable: body(item)``."""
    with looping_over(arrays_in(iterable)):
        _run_for(iterable, body, summary)


def _run_for(iterable: Any, body: Block, summary: Any) -> None:
    statement = LoopStatement(body, None, VariableRoles(*summary))
    current = engine()
    if isinstance(current, Tracer) and isinstance(iterable, Iterator):
        check_change(current, iterable)
    if is_for_python(iterable):
        statement.unroll(iterable)
        return
    iterable = taken(iterable)
    is_range = is_counting(iterable)
    walk = as_walk(iterable) if is_range or is_run_time(iterable) else None
    if walk is None:
        statement.unroll(iterable)
    elif not isinstance(current, Tracer):
        if not is_range or not iterable:
            statement.learn_dtypes(walk, True)
        statement.unroll(iterable if is_range else walk)
        statement.learn_empty_stacks(walk)
    elif not is_range:
        statement.trace(walk, True)
    elif not statement.attempt(walk, len(iterable), on_tensor=len(iterable) > MAX_UNROLL):
        statement.unroll(iterable)


def run_while(test: Block, body: Block, summary: Any) -> None:
    """``while test(): body()``."""
    statement = LoopStatement(body, test, VariableRoles(*summary))
    condition = test()
    on_tensor = isinstance(condition, Tensor)
    may_be_loop = on_tensor or statement.roles.flag is not None
    if not isinstance(engine(), Tracer):
        if may_be_loop:
            statement.learn_dtypes(None, condition)
        while condition:
            body()
            condition = statement.going()
        statement.learn_empty_stacks(None)
        return

    # A tensor whose value happens to be known is no reason to unroll.
    starts = conditions.decided(condition)
    if starts and may_be_loop and statement.attempt(None, 1, on_tensor=on_tensor):
        return
    steps = itertools.count(1)
    while conditions.decided(condition):
        check_unrolling(next(steps))
        body()
        condition = statement.going()
    if conditions.decided(condition) is None:
        statement.trace(None, condition)
    elif starts is False and has_empty_list((body,)):
        statement.attempt(None, 0, on_tensor=True)  # For the shape of an empty stack.


def run_helpers_for(iterable: Any, body: Block, summary: Any) -> None:
    """`run_for` in an undecorated helper."""
    if is_counting(iterable) and known_length(iterable) == 0 and has_empty_list((body,)):
        run_for(iterable, body, summary)  # For the shape of an empty stack.
        return
    if is_run_time(iterable):
        steps = known_length(iterable)
        # With no step to show them, eager mode must learn the types that a model would give.
        if steps is None or (steps == 0 and not isinstance(engine(), Tracer)):
            run_for(iterable, body, summary)
            return
    with looping_over(arrays_in(iterable)):
        LoopStatement(body, None, VariableRoles(*summary)).unroll(iterable, is_limited=False)


def run_helpers_while(test: Block, body: Block, summary: Any) -> None:
    """`run_while` in an undecorated helper."""
    statement = LoopStatement(body, test, VariableRoles(*summary))
    condition = test()
    on_tensor = isinstance(condition, Tensor)
    if on_tensor and not isinstance(engine(), Tracer):
        statement.learn_dtypes(None, condition)
    starts = conditions.decided(condition)
    while going := conditions.decided(condition):
        body()
        condition = statement.going()
    if going is None:
        statement.trace(None, condition)
    elif not isinstance(engine(), Tracer):
        statement.learn_empty_stacks(None)
    elif starts is False:
        statement.trace_empty_stacks()


def run_appending(walk: RunTimeIterable, append: Block) -> None:
    """Trace a loop that only appends to a list. In eager mode, learn the shape of an empty one."""
    statement = LoopStatement(append, None, VariableRoles())
    if isinstance(engine(), Tracer):
        statement.trace(walk, True)
    else:
        statement.learn_empty_stacks(walk)
