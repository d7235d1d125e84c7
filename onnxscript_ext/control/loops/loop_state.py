"""Finding the types that a loop's state keeps from step to step, by tracing its body.

With ``x`` a FLOAT[1,8] and ``seen`` a FLOAT[0,8] before it, this loop takes two trials::

    total = 0
    for _ in range(n):
        total = total + op.ReduceSum(x, keepdims=0)
        seen = op.Concat(seen, x, axis=0)

The first assumes what enters: an integer, and no rows. The body gives a FLOAT and one row, so
``total`` is promoted to FLOAT and the rows of ``seen`` become a new symbol. In the second trial
the results fit what was assumed, and that trace becomes the body of the Loop.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from onnxscript_ext import trees
from onnxscript_ext.builder.scopes import Scope
from onnxscript_ext.control.loops.division import check_division
from onnxscript_ext.control.loops.remembered_state import RememberedState
from onnxscript_ext.control.loops.settings import settings_in
from onnxscript_ext.control.stand_ins import Missing, any_like, with_dtype_of
from onnxscript_ext.dims.algebra import Dim, symbols_of
from onnxscript_ext.errors import Refusal, TypeMismatch
from onnxscript_ext.graphs.source_lines import origin_of
from onnxscript_ext.shapes.control.widening import widen
from onnxscript_ext.shapes.types import (
    TensorType,
    Type,
    as_tensor,
    innermost,
    without_contents,
)
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.messages.cautions import on_trial
from onnxscript_ext.tensors.messages.locations import describe
from onnxscript_ext.tensors.operands import (
    NUMERIC,
    adapt,
    adapt_like,
    common_dtype,
    is_integer,
    is_list_of_numbers,
    operand,
)
from onnxscript_ext.tensors.tensor import Kind, Tensor, Traced

State = dict[str, Any]
"""The variables that a loop carries, by name. Each may hold any nesting of tensors."""

T = TypeVar("T")

_MAX_PROMOTIONS = 4  # bool, int, float, array, tensor: each step is one way.
_MAX_PEELED_INSIDE = 8  # A first step on its own copies the body, with the loops in it.
_MAX_SECOND_CHANCES = 64  # In one conversion: each doubles the cost of a real error.


class FirstStepDiffers(Exception):
    """The state changes its rank or stops being None, so the first step should be on its own."""


@dataclass
class Slot:
    """One tensor of the state."""

    path: trees.Path
    given: Tensor
    start: Tensor
    """``given`` with the dtype that the body turned out to need."""
    assumed: Type
    inner: Traced | None = None
    result: Tensor | None = None
    promotions: int = 0


class LoopState:
    """State whose shapes may change from step to step, as a Loop's can.

    A variable that enters as `Missing` is carried out if the body sets it.
    """

    def __init__(self, tracer: Tracer, state: State, *, can_peel: bool = False) -> None:
        self.tracer = tracer
        self.state = dict(state)
        self.slots: dict[trees.Path, Slot] = {}
        self.needs_loop = False
        self._remembered = tracer.state(RememberedState)
        self._peel_budget = self._remembered.peeled + _MAX_PEELED_INSIDE if can_peel else -1
        self._missing = {name: value for name, value in state.items() if isinstance(value, Missing)}
        self._examples: State = {}
        self._varying: set[str] = set()
        self._settings = dict(settings_in(state))
        self._add_slots(state)

    @property
    def _can_peel(self) -> bool:
        return self._remembered.peeled <= self._peel_budget

    def fits_scan(self) -> bool:
        """Whether every tensor provably keeps its shape."""
        return not self.needs_loop and all(
            isinstance(slot.assumed, TensorType)
            and slot.assumed.shape is not None
            and slot.assumed.shape == slot.start.dims
            and all(size is not None for size in slot.assumed.shape or ())
            for slot in self.slots.values()
        )

    def settle(self, trial: Callable[[State], tuple[State, T]]) -> tuple[Scope, T]:
        """Trace the body until its results fit what was assumed of its inputs."""
        with self._remembered.of_loop(self.tracer.site(), self) as earlier:
            if earlier is not None:
                self._start_from(earlier)
            while True:
                try:
                    with on_trial() as keep_warnings:
                        scope, state, extra = self._try(trial)
                except (Refusal, TypeError, ValueError) as error:
                    is_loose = isinstance(error, TypeMismatch) and self._loosen(trial, error)
                    if not is_loose and not self._carry(list(self._settings)):
                        raise
                    continue
                if self._accepts(scope, state):
                    keep_warnings()
                    return scope, extra

    def rebuilt(self, tensors: list[Tensor]) -> State:
        """The state with these tensors in its slots."""
        by_path = {
            path: tensor.of_kind(slot.start.kind)
            for (path, slot), tensor in zip(self.slots.items(), tensors, strict=True)
        }
        return {name: _replaced(tree, (name,), by_path) for name, tree in self.state.items()}

    def _add_slots(self, state: State) -> None:
        for path, leaf in trees.leaves(state):
            if isinstance(leaf, NUMERIC) and path not in self._settings:
                tensor = operand(leaf)
                slot = Slot(path, tensor, tensor, without_contents(tensor.type))
                self.slots.setdefault(path, slot)

    def _carry(self, paths: Iterable[trees.Path]) -> bool:
        """Make tensors of the settings among these leaves, and say whether there were any."""
        found = [path for path in paths if self._settings.pop(path, None) is not None]
        if found:
            self._add_slots(self.state)
        return bool(found)

    def _try(self, trial: Callable[[State], tuple[State, T]]) -> tuple[Scope, State, T]:
        builder = self.tracer.builder
        self._remembered.begin()
        with builder.inside(builder.new_scope()) as scope:
            inner: list[Tensor] = []
            for slot in self.slots.values():
                slot.inner = self.tracer.input(trees.flat_name(slot.path), slot.assumed)
                inner.append(slot.inner)
            unbound = {n: value for n, value in self._missing.items() if value is Missing.UNBOUND}
            state = _replaced(self.rebuilt(inner), (), self._settings)
            return scope, *trial(state | unbound)

    def _accepts(self, scope: Scope, state: State) -> bool:
        """Learn from one trace. False if it assumed too much, and must be done again."""
        fits = True
        for name, before in list(self.state.items()):
            after = state[name]
            if isinstance(before, Missing):
                fits &= not self._fill(name, after)
                continue
            if isinstance(after, Missing):
                raise Refusal(f"`{name}` has no value at the end of a step, but is needed later")
            if is_list_of_numbers(before) and isinstance(after, Tensor):
                self.slots = {path: slot for path, slot in self.slots.items() if path[0] != name}
                self.state[name] = operand(before)
                self._add_slots({name: self.state[name]})
                fits = False
                continue
            if before is None and after is not None and self._can_peel:
                raise FirstStepDiffers
            with self.tracer.builder.inside(scope):
                results = trees.aligned(before, after, (name,), enters_and_leaves)
            for (path, leaf), result in zip(trees.leaves(before, (name,)), results, strict=True):
                if path in self._settings:
                    fits &= result is self._settings[path] or not self._carry([path])
                elif path in self.slots and isinstance(result, NUMERIC):
                    fits &= self._fit(scope, self.slots[path], operand(result))
                else:
                    check_unchanged(path, leaf, result)
        return fits

    def _fill(self, name: str, example: Any) -> bool:
        """Start a variable with stand-ins for what the body gives it."""
        with_values = trees.present(example)
        if not all(isinstance(leaf, NUMERIC) for leaf in with_values):
            if self._missing[name] is Missing.UNSET and example is not Missing.UNSET:
                raise Refusal("only tensors and numbers can be returned from a loop over tensors")
            return False
        self._examples[name] = example
        self.state[name] = trees.map_leaves(
            lambda leaf: None if leaf is None else any_like(self.tracer, operand(leaf)), example
        )
        self._add_slots({name: self.state[name]})
        return True

    def _fit(self, scope: Scope, slot: Slot, result: Tensor) -> bool:
        fits = not self._promote(slot, result)
        if not fits and slot.start.kind is Kind.TENSOR and slot.inner is not None:
            check_division(self.tracer, slot.path, scope, slot.inner, slot.start)
        if result.kind is not Kind.TENSOR and slot.inner is not None and fits:
            with self.tracer.builder.inside(scope):
                result = adapt_like(result, slot.inner)
        slot.result = result
        if fits:
            self._check_dtype(slot, result)
        return self._fit_shape(slot, result) and fits

    def _promote(self, slot: Slot, result: Tensor) -> bool:
        """Give a number or array that starts the loop the dtype it has after a step."""
        start = slot.start
        if slot.given.kind is Kind.TENSOR or slot.promotions == _MAX_PROMOTIONS:
            return False
        if result.kind is Kind.TENSOR:
            if start.kind is Kind.TENSOR and result.element in (None, start.element):
                return False
            promoted = with_dtype_of(self.tracer, slot.given, result)
        elif start.kind is Kind.TENSOR:
            return False
        else:
            element, kind = common_dtype((start, result)), max(start.kind, result.kind)
            if (element, kind) == (start.element, start.kind):
                return False
            promoted = adapt(slot.given, element).of_kind(kind)
        slot.promotions += 1
        self._restart(slot, promoted)
        return True

    def _restart(self, slot: Slot, start: Tensor) -> None:
        slot.start = start
        if isinstance(slot.assumed, TensorType):
            slot.assumed = TensorType(start.element, slot.assumed.shape)

    def _check_dtype(self, slot: Slot, result: Tensor) -> None:
        before, after = innermost(slot.start.type).dtype, innermost(result.type).dtype
        same_form = type(slot.start.type) is type(result.type)
        if before is None or after is None or (before == after and same_form):
            return
        label = trees.label(slot.path)
        loses_fractions = is_integer(before) and after.is_floating_point()
        raise TypeMismatch(
            enters_and_leaves(label, str(slot.start.type), str(result.type)),
            *(
                f"`{label}` became {after.name} at {line}"
                for line in self._where_it_changed(result, lambda known: innermost(known).dtype)
            ),
            f"Start from a {after.name} state."
            if loses_fractions
            else f"Cast it back, or start from a {after.name} state.",
        )

    def _where_it_changed(self, result: Tensor, aspect: Callable[[Type], Any]) -> list[str]:
        """The line at which a value on the way to the result first had this aspect of its type."""
        type_of = self.tracer.builder.inferencer.type_of
        node = result.ir_value.producer() if isinstance(result, Traced) else None
        while node is not None:
            alike = (v for v in node.inputs if v and aspect(type_of(v)) == aspect(result.type))
            sources = [p for v in alike if (p := v.producer()) and p.op_type != "Constant"]
            if not sources:
                return [describe(origin_of(node))]
            node = sources[0]
        return []

    def _fit_shape(self, slot: Slot, result: Tensor) -> bool:
        assumed = slot.assumed
        produced = without_contents(result.type)
        if isinstance(assumed, TensorType) and isinstance(produced, TensorType):
            produced = TensorType(assumed.dtype, produced.shape)
            if self._can_peel and assumed.rank is not None and assumed.rank != produced.rank:
                raise FirstStepDiffers
        slot.assumed = widen(assumed, produced, self.tracer.builder.inferencer.fresh, self._varying)
        return slot.assumed is assumed

    def _vary(self, slot: Slot, axes: list[int] | None) -> None:
        """Assume nothing of these axes, or of the rank."""
        if isinstance(slot.assumed, TensorType) and slot.assumed.shape is not None:
            dims = enumerate(slot.assumed.shape)
            shape = None if axes is None else tuple(None if k in axes else d for k, d in dims)
            fresh, loose = (
                self.tracer.builder.inferencer.fresh,
                TensorType(slot.assumed.dtype, shape),
            )
            slot.assumed = widen(slot.assumed, loose, fresh, self._varying)

    def _loosen(self, trial: Callable[[State], tuple[State, T]], error: TypeMismatch) -> bool:
        """After a shape error, find sizes that change, as a history's does that starts empty."""
        narrow = {path: slot.assumed for path, slot in self.slots.items()}
        fixed = {path: _fixed_axes(assumed) for path, assumed in narrow.items()}
        if not any(fixed.values()) or self._remembered.second_chances == _MAX_SECOND_CHANCES:
            return False
        self._remembered.second_chances += 1
        for path, slot in self.slots.items():
            self._vary(slot, fixed[path])
        try:
            with on_trial():
                results = dict(trees.leaves(self._try(trial)[1]))
        except Refusal:
            return False
        found = False
        for path, slot in self.slots.items():
            sizes = (narrow[path], slot.assumed, getattr(results.get(path), "type", None))
            shapes = [getattr(known, "shape", None) or () for known in sizes]
            changing = [k for k, parts in enumerate(zip(*shapes, strict=False)) if _grows(*parts)]
            slot.assumed = narrow[path]
            self._vary(slot, changing)
            found |= bool(changing)
        return found

    def _start_from(self, earlier: LoopState) -> None:
        """Take over what the last trace of the loops around this one found out about it."""
        self.needs_loop |= earlier.needs_loop
        self._carry(earlier.slots)
        for name, example in earlier._examples.items():
            if isinstance(self.state.get(name), Missing):
                self._fill(name, example)
        for path, slot in self.slots.items():
            old = earlier.slots.get(path)
            if old is None or not isinstance(old.assumed, TensorType):
                continue
            if old.promotions and old.start.element is not None:
                self._promote(slot, old.start)
            shape = old.assumed.shape
            if shape is None:
                self._vary(slot, None)
            elif len(shape) == len(slot.start.dims or ()):
                self._vary(
                    slot, [k for k, size in enumerate(shape) if str(size) in earlier._varying]
                )


def check_unchanged(path: trees.Path, before: Any, after: Any) -> None:
    """Refuse a change in a part of the state that is no tensor or number."""
    if after is not before and not (isinstance(before, str) and before == after):
        raise Refusal(
            enters_and_leaves(trees.label(path), trees.outline(before), trees.outline(after)),
            "Only tensors and numbers can change in a loop, alone or in tuples, lists, dicts "
            "and dataclasses.",
            *(["Start it as zeros, with a flag that says whether it is set."] * (before is None)),
        )


def _replaced(tree: Any, path: trees.Path, by_path: dict[trees.Path, Any]) -> Any:
    return trees.refilled(tree, (by_path.get(at, leaf) for at, leaf in trees.leaves(tree, path)))


def _grows(first: Dim | None, assumed: Dim | None, after: Dim | None) -> bool:
    """Whether a size that was fixed is a mere start. Any other change is the mismatch itself."""
    if not isinstance(first, int) or after in (first, assumed):
        return False
    return first <= 1 or bool(symbols_of(assumed) & symbols_of(after))


def _fixed_axes(assumed: Type) -> list[int]:
    return [
        axis for axis, size in enumerate(as_tensor(assumed).shape or ()) if isinstance(size, int)
    ]


def enters_and_leaves(label: str, before: str, after: str) -> str:
    return f"the state `{label}` enters the loop as {before} but leaves it as {after}"
