"""Recognising the update ``h = slope * h + offset``, element by element, however it is written."""

from __future__ import annotations

import onnx_ir as ir

from onnxscript_ext.graphs.loops import StateValue
from onnxscript_ext.graphs.producers import made_by, operands
from onnxscript_ext.optimizer.recognize.ranges import ONE, ZERO, Range, range_of
from onnxscript_ext.optimizer.schedule.steps import Steps
from onnxscript_ext.optimizer.schedule.timeline import Timeline

_MAX_NODES = 64
_FAST_DECAY = 1 - 2**-6  # Rounding such a slope moves the steady state by a few millionths.


class AffineUpdate:
    """The nodes that lead from a state to its update, and bounds on the slope."""

    def __init__(self, steps: Steps, given: set[ir.Value], state: StateValue) -> None:
        self._steps, self._given, self.state = steps, given, state
        self._nodes: list[ir.Node] = []
        self._slopes: dict[ir.Value, Range] = {state.inner: ONE}
        self._budget = _MAX_NODES
        self._sums: set[ir.Value] = set()  # The values that have been through an Add or a Sub.
        self._is_multiplied_out = False
        self._units = {state.inner: 1}  # How often a value holds the state itself, unscaled.
        self.slope = self._slope(state.updated) if steps.is_steady(state.inner) else None
        """None if the update has another form."""

    @property
    def would_drift(self) -> bool:
        """Whether ``slope * h + offset`` may settle elsewhere than the update does.

        ``h + a * (x - h)`` settles at ``x``. With ``1 - a`` rounded it is off by that rounding over
        ``a``, so only a state that forgets quickly may be multiplied out.
        """
        return self._is_multiplied_out and not (self.slope and self.slope.high <= _FAST_DECAY)

    @property
    def is_increment(self) -> bool:
        """Whether the update is written as ``h + change``."""
        return self._units.get(self.state.updated) == 1

    def _is_known(self, value: ir.Value) -> bool:
        fixed = value not in self._steps.varying and self._steps.is_steady(value)
        return fixed or value in self._given

    def _slope(self, value: ir.Value) -> Range | None:
        if value in self._slopes or self._is_known(value):
            return self._slopes.get(value, ZERO)
        self._budget -= 1
        node = made_by(value, "Identity", "Add", "Sub", "Neg", "Mul", "Where")
        if node is None or self._budget < 0:
            return None
        inputs = operands(node)
        slopes = [slope for operand in inputs if (slope := self._slope(operand)) is not None]
        known = list(filter(self._is_known, inputs))
        if len(slopes) < len(inputs) or len(known) == len(inputs):
            return None
        if node.op_type == "Mul" and not known:
            return None
        # An arm without the state rids it of a NaN or an infinity, which a slope of 0 would not.
        if node.op_type == "Where" and known != inputs[:1]:
            return None
        match node.op_type:
            case "Add":
                slope = slopes[0] + slopes[1]
            case "Sub":
                slope = slopes[0] - slopes[1]
            case "Neg":
                slope = -slopes[0]
            case "Mul":
                slope = (slopes[0] + slopes[1]) * range_of(self._steps.context, known[0])
            case "Where":
                slope = slopes[1] | slopes[2]
            case _:
                slope = slopes[0]
        is_sum, holds_sum = node.op_type in ("Add", "Sub"), not self._sums.isdisjoint(inputs)
        if is_sum or holds_sum:
            self._sums.add(value)
        self._is_multiplied_out |= (is_sum and not known) or (node.op_type == "Mul" and holds_sum)
        self._units[value] = _units(node.op_type, [self._units.get(v, 0) for v in inputs])
        self._nodes.append(node)
        self._slopes[value] = slope
        return slope

    def emit(self, timeline: Timeline, *, slope: bool, less_one: bool = False) -> ir.Value:
        """The slope or the offset. It has one axis more than the state if it varies over time.

        With ``less_one``, the slope of an increment's change, computed without ever adding 1.
        """
        emit, context, like = timeline.emit, timeline.context, self.state.inner
        rank = len(context.required_shape(like))

        def known(value: ir.Value) -> ir.Value:
            if value not in self._steps.varying:
                return value
            missing = rank - len(context.required_shape(value))
            return emit.unsqueeze(timeline.get(value), range(1, 1 + missing))

        # None is 0. The offset is the update of a state of 0; the slope, that of 1 with none added.
        one, zero = emit.number(1, like), emit.number(0, like)
        found: dict[ir.Value, ir.Value | None] = {like: one if slope and not less_one else None}

        def whole(value: ir.Value) -> ir.Value | None:
            """The slope of a value, with the units that ``less_one`` keeps apart."""
            rest, units = found[value], self._units[value]
            if not units:
                return rest
            number = one if units == 1 else emit.number(units, like)
            return number if rest is None else emit.op("Add", rest, number)

        for node in self._nodes:
            inputs = operands(node)
            terms = [found[v] if v in found else None if slope else known(v) for v in inputs]
            if less_one and node.op_type in ("Mul", "Where") and not self._units[node.outputs[0]]:
                terms = [whole(v) if v in found else None for v in inputs]
            first, second = terms[0], terms[-1]
            if node.op_type == "Mul":
                factor, term = (inputs[1], first) if inputs[0] in found else (inputs[0], second)
                scale = known(factor)
                result = scale if term is one else term and emit.op("Mul", scale, term)
            elif node.op_type == "Where":
                result = emit.op("Where", known(inputs[0]), terms[1] or zero, second or zero)
            elif node.op_type == "Neg" or (node.op_type == "Sub" and first is None):
                result = second and emit.op("Neg", second)
            elif node.op_type == "Identity" or first is None or second is None:
                result = first or second
            else:
                result = emit.op(node.op_type, first, second)
            found[node.outputs[0]] = result
        return found[self.state.updated] or zero


def _units(op_type: str, units: list[int]) -> int:
    """How often a node's result holds the unscaled state, given how often its inputs do."""
    match op_type:
        case "Add" | "Identity":
            return sum(units)
        case "Sub":
            return units[0] - units[1]
        case "Neg":
            return -units[0]
        case "Where" if units[1] == units[2]:
            return units[1]
    return 0
