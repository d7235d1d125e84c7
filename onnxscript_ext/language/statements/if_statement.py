"""The `if` statement."""

from __future__ import annotations

from typing import Any

from onnxscript_ext.control import rehearsal
from onnxscript_ext.control.branches import RETURNED, Branches, Later
from onnxscript_ext.control.conditions import Arm, arm_taken
from onnxscript_ext.control.stand_ins import Missing
from onnxscript_ext.effects.watch import Watch
from onnxscript_ext.errors import Refusal
from onnxscript_ext.language.rewrite.liveness import VariableRoles
from onnxscript_ext.language.rewrite.names import RESULT, UNRETURNED
from onnxscript_ext.language.statements.variables import (
    Block,
    UnboundVariables,
    Variables,
    without_lists,
)
from onnxscript_ext.tensors.engines.eager import engine
from onnxscript_ext.tensors.engines.tracer import Tracer, current_tracer
from onnxscript_ext.tensors.tensor import Concrete, Tensor


def run_if(condition: bool | Tensor, then: Block, otherwise: Block, summary: Any) -> None:
    """Run the arm that is known to be taken, or else trace both."""
    taken = arm_taken(condition)
    if taken is None:
        assert isinstance(condition, Tensor)
        roles = without_lists(then, VariableRoles(*summary))
        trace_if(condition, (then, otherwise), Variables(then, roles.assigned), roles)
    elif isinstance(condition, Concrete) and not isinstance(engine(), Tracer):
        roles = without_lists(then, VariableRoles(*summary))
        _run_eagerly(condition, then if taken else otherwise, (then, otherwise), roles)
    else:
        (then if taken else otherwise)()


def _run_eagerly(
    condition: Tensor, taken: Block, arms: tuple[Block, Block], roles: VariableRoles
) -> None:
    variables = Variables(taken, roles.assigned)
    before = variables.read()
    taken()
    after, live = variables.read(), variables.read(roles.live)

    def trace() -> dict[str, Any]:
        variables.write(before)
        trace_if(condition, arms, variables, roles)
        return variables.read(roles.live)

    if rehearsal.has_numbers(live) or rehearsal.has_empty_list(arms):
        variables.write(after | rehearsal.learn(live, trace, arms, variables.cells.values()))


def trace_if(
    condition: Tensor, arms: tuple[Arm, Arm], variables: Variables, roles: VariableRoles
) -> None:
    """Leave each live variable with the value that the condition chooses."""
    tracer = current_tracer()
    branches = Branches(tracer, condition, Watch(tracer, arms, variables.cells.values()))
    before = variables.read()
    results = []
    for arm in arms:
        variables.write(before)
        branches.trace(arm)
        results.append(variables.read())

    merged: dict[str, Later] = {}
    for name in roles.assigned:
        try:
            merged[name] = _merge(branches, name, results, roles)
        except Refusal as refusal:
            tracer.state(UnboundVariables)[name] = (refusal, tracer.here())
            if name == RESULT:
                raise
    branches.finish()
    variables.write({name: later() for name, later in merged.items()})
    variables.freeze_shared(tracer, results)


def _merge(
    branches: Branches, name: str, results: list[dict[str, Any]], roles: VariableRoles
) -> Later:
    """A variable's value after the `if`. After a jump, some values no longer matter."""
    values = [result[name] for result in results]
    if values[0] is values[1] is not Missing.UNBOUND:
        return lambda: values[0]
    if name not in roles.live:
        raise Refusal(
            f"`{name}` is set under a tensor condition, and read later by a nested function",
            "Pass it to that function as an argument.",
        )
    returned = [result.get(UNRETURNED) is False and name != RESULT for result in results]
    for arm, result in enumerate(results):
        skipped = result.get(roles.flag or "") is False and name not in roles.after_loop
        if values[arm] is Missing.UNBOUND and (returned[arm] or skipped):
            values[arm] = Missing.UNSET
    if any(value is Missing.UNBOUND for value in values):
        raise Refusal(
            f"`{name}` is set in only one branch of a tensor condition",
            "Set it before the `if`, or in both branches.",
        )
    path = RETURNED if name == RESULT else (name,)
    if returned[0] != returned[1] and any(value is None for value in values):
        values[returned.index(True)] = Missing.UNSET
    try:
        return branches.merge(path, *values)
    except Refusal:
        if returned[0] == returned[1]:
            raise
    return branches.merge(
        path, *(Missing.UNSET if r else v for r, v in zip(returned, values, strict=True))
    )
