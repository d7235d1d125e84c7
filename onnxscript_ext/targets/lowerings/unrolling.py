"""Removing all control flow: a loop becomes a copy of its body for each step, and an If a Where."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from onnxscript_ext.errors import Declined, require
from onnxscript_ext.graphs.loops import LoopView, holds_loop
from onnxscript_ext.graphs.producers import operands
from onnxscript_ext.graphs.walk import all_graphs, all_nodes, bodies, has_body, is_standard
from onnxscript_ext.operators import traits
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.targets.fitting import Fitting
from onnxscript_ext.targets.lowerings.branches import select
from onnxscript_ext.transforms.emitter import Emitter
from onnxscript_ext.transforms.fragments import Fragment
from onnxscript_ext.transforms.loops.requirements import required_view
from onnxscript_ext.transforms.loops.zero_steps import scalar

MAX_NODES = 20_000
"""The most nodes that a model may have once its loops are unrolled."""

# Once their shapes fit, these run on any numbers. Div, Mod and Gather depend on their operands.
_NEVER_FAILING = (
    *traits.ELEMENTWISE,
    *traits.BROADCASTING - {"Div", "Mod"},
    *traits.REDUCTIONS,
    *traits.VIEWS,
    *traits.names(
        """ArgMax ArgMin Clip Concat Constant ConstantOfShape Conv CumSum Einsum Expand GRU Gemm If
        LSTM LayerNormalization LogSoftmax Loop MatMul RNN Scan Shape Slice Softmax Split Tile
        Transpose"""
    ),
)


def remove_control_flow(fitting: Fitting) -> None:
    """Work from the outside in, since the sizes in a body may be fixed only in each copy."""
    while nodes := [node for node in fitting.model.graph if has_body(node)]:
        fitting.rewrite(nodes, _flatten)
        fitting.simplify()


def keep_one_if(fitting: Fitting) -> None:
    """Run both arms of Ifs until no graph has two. One that holds a loop is the last to go."""
    while crowded := next(filter(None, map(_spare_ifs, all_graphs(fitting.model.graph))), None):
        fitting.rewrite(crowded, _flatten_spare_if)


def _spare_ifs(graph: ir.Graph) -> list[ir.Node]:
    ifs = [node for node in graph if is_standard(node, "If")]
    return sorted(ifs, key=_has_loop)[:-1]


def _has_loop(node: ir.Node) -> bool:
    return any(map(holds_loop, bodies(node)))


def _flatten_spare_if(proofs: Proofs, node: ir.Node) -> None:
    try:
        require(not _has_loop(node), "each has a loop that may not run")
        _flatten(proofs, node)
    except Declined as reason:
        raise Declined(f"that runtime takes only one If in a graph, and {reason}") from None


def _flatten(proofs: Proofs, node: ir.Node) -> None:
    require(is_standard(node, "If", "Loop", "Scan"), "it has a body")
    emit = Emitter(proofs)
    if node.op_type == "If":
        results = _both_arms(emit, node)
    else:
        view = required_view(node)
        results = _loop_steps(emit, view) if view.control else _scan_steps(emit, view)
    Fragment(emit, results).replace(node)


def _run(emit: Emitter, body: ir.Graph, inputs: Sequence[ir.Value]) -> list[ir.Value]:
    """Add a copy of the body on these inputs, and return its outputs."""
    renamed = dict(zip(body.inputs, inputs, strict=True))
    for node in body:
        copy = emit.copy(node, renamed)
        for value in copy.outputs:
            value.shape = None
        emit.proofs.inferencer.infer_node(copy)
    return [renamed.get(value, value) for value in body.outputs]


def _check_size(view: LoopView, steps: int) -> None:
    per_step = len(view.body) + len(view.scanned) + len(view.stacked)
    total = len(view.node.graph or ()) + steps * per_step
    require(
        total <= MAX_NODES,
        f"a copy for each of its {steps:,} steps would make {total:,} nodes, and the limit is "
        f"{MAX_NODES:,}. Export fewer steps, with the state as an input and an output",
    )


def _stack(emit: Emitter, view: LoopView, steps: list[list[ir.Value]]) -> list[ir.Value]:
    require(bool(steps) or not view.stacked, "it stacks the results of no step")
    stacks = []
    for index, part in enumerate(view.stacked):
        rows = [emit.unsqueeze(step[index], [part.axis]) for step in steps]
        stacks.append(emit.concat(rows[::-1] if part.reverse else rows, part.axis))
    return stacks


def _scan_steps(emit: Emitter, view: LoopView) -> list[ir.Value]:
    first = view.scanned[0]
    count = emit.proofs.required_shape(first.outer)[first.axis]
    count = require(count if isinstance(count, int) else None, "its length depends on the data")
    _check_size(view, count)
    state, steps = [part.initial for part in view.states], []
    for step in range(count):
        rows = [
            emit.op(
                "Gather", part.outer, count - 1 - step if part.reverse else step, axis=part.axis
            )
            for part in view.scanned
        ]
        results = _run(emit, view.body, [*state, *rows])
        state = results[: len(state)]
        steps.append(results[len(state) :])
    return [*state, *_stack(emit, view, steps)]


def _loop_steps(emit: Emitter, view: LoopView) -> list[ir.Value]:
    """A Loop that may end early takes all its steps, and keeps its state once it has ended."""
    proofs, control = emit.proofs, view.control
    assert control is not None
    facts = proofs.inferencer.loops.get(view.node)
    exact = facts.trips if facts and isinstance(facts.trips, int) else None
    most = proofs.type_of(control.trips).scalar if exact is None else exact
    unbounded = "its number of steps depends on the data. Give it a constant `max_steps`"
    count = max(require(most if isinstance(most, int) else None, unbounded), 0)
    _check_size(view, count)
    if exact is None:
        require(not view.stacked, "how many rows it stacks depends on the data")

    def shaped(number: np.generic, like: ir.Value) -> ir.Value:
        return emit.constant(np.full([1] * len(proofs.required_shape(like)), number))

    going = emit.constant(np.array(True))
    if exact is None and control.condition is not None:
        going = scalar(emit, control.condition)
    state, steps = [part.initial for part in view.states], []
    for step in range(count):
        given = shaped(np.int64(step), control.counter), shaped(np.True_, control.inner_condition)
        more, *results = _run(emit, view.body, [*given, *state])
        updated = results[: len(state)]
        if exact is None:
            updated = [_select(emit, going, *pair) for pair in zip(updated, state, strict=True)]
            going = emit.op("And", going, scalar(emit, more))
        state = updated
        steps.append(results[len(state) :])
    if exact is None:
        _require_harmless(emit, "a step after its end")
    return [*state, *_stack(emit, view, steps)]


def _both_arms(emit: Emitter, node: ir.Node) -> list[ir.Value]:
    arms = [node.attributes[f"{side}_branch"].as_graph() for side in ("then", "else")]
    condition = scalar(emit, operands(node)[0])
    results = zip(*(_run(emit, arm, []) for arm in arms), strict=True)
    _require_harmless(emit, "the arm that is not taken")
    return [_select(emit, condition, *pair) for pair in results]


def _select(emit: Emitter, condition: ir.Value, chosen: ir.Value, other: ir.Value) -> ir.Value:
    proofs = emit.proofs
    require(proofs.same_shape(chosen, other), "the shape of its result depends on the data")
    return select(emit, condition, chosen, other)


def _require_harmless(emit: Emitter, what: str) -> None:
    """Check that the emitted nodes may run where the original would have skipped them."""
    proofs = emit.proofs
    inner = [n for node in emit.nodes for body in bodies(node) for n in all_nodes(body)]
    for node in (*emit.nodes, *inner):
        if is_standard(node, "Div", "Mod", "Gather"):
            first, second = operands(node)
            dtype = proofs.type_of(first).dtype
            is_float = node.op_type != "Gather" and dtype is not None and dtype.is_floating_point()
            harmless = is_float or proofs.is_foldable(second)
        else:
            harmless = is_standard(node, *_NEVER_FAILING)
        require(harmless, f"{what} would have to run too, and its {node.op_type} might fail there")
