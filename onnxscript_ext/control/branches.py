"""Tracing both arms of a tensor condition, and merging what they leave into an If."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscript_ext import trees
from onnxscript_ext.builder.lookup import depends_on_constants_alone
from onnxscript_ext.builder.scopes import Scope
from onnxscript_ext.control.conditional_rows import chosen_row
from onnxscript_ext.control.stand_ins import Missing, any_like, no_rows, with_dtype_of
from onnxscript_ext.effects.aliases import Aliases
from onnxscript_ext.effects.collected import EmptyListRead, TrackedList
from onnxscript_ext.effects.edits import (
    Contents,
    Edit,
    check_grows,
    check_not_passed_on,
    put_contents,
)
from onnxscript_ext.effects.runs import (
    FromLists,
    StackedItems,
    has_run,
    nesting_of,
    rows_of,
    stack_items,
)
from onnxscript_ext.effects.watch import Appended, Watch
from onnxscript_ext.errors import Refusal, TypeMismatch
from onnxscript_ext.graphs.walk import is_standard
from onnxscript_ext.shapes.types import OptionalType, SequenceType, constants, innermost
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.maybe_none import Optional, is_optional, may_be_none, split
from onnxscript_ext.tensors.operands import (
    BOOL,
    NUMERIC,
    adapt,
    common_dtype,
    is_list_of_numbers,
    operand,
)
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.tensor import Concrete, Kind, Tensor, Traced
from onnxscript_ext.tensors.views import as_copy, as_view

Later = Callable[[], Any]
"""Gives a merged value, once the If exists."""

RETURNED = ("the returned value",)
"""The path of a function's result. None there is taken for a `return` that was forgotten."""

# On scalars these cannot fail and cost less than an If, so they may run on both paths.
_HARMLESS = {
    "And", "Constant", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Not", "Or",
}  # fmt: skip


class SkippedBlocks(dict[Hashable, int]):
    """By its site, the arm of a branch, or the loop, that a trial leaves out to see past it."""


class Branches:
    """One If in the making: `trace` the arms, `merge` their results, then `finish`."""

    def __init__(self, tracer: Tracer, condition: Tensor, watch: Watch, *, escapes: bool = False):
        self._tracer = tracer
        self._condition = condition
        self._watch = watch
        self._escapes = escapes
        self._scopes: list[Scope] = []
        self._appended: list[Appended] = []
        self._edits: list[dict[int, Edit]] = []
        self._copies: dict[int, Any] = {}
        self._pairs: list[tuple[Tensor, Tensor]] = []
        self._merged: list[Tensor] = []

    def trace(self, arm: Callable[[], Any]) -> Any:
        """Trace the then-arm, and on the second call the else-arm."""
        builder = self._tracer.builder
        self._scopes.append(builder.new_scope())
        watching = self._watch.over(repeats=False, escapes=self._escapes)
        with builder.inside(self._scopes[-1]), watching as appended:
            try:
                result = arm()
            except EmptyListRead as read:
                read.block = read.block or (self._tracer.site(), len(self._edits))
                raise
            self._edits.append({id(edit.owner): edit for edit in self._watch.take_edits()})
        self._appended.append(appended)
        return result

    def merge(self, path: trees.Path, a: Any, b: Any) -> Later:
        """The value that is ``a`` or ``b``, as the condition has it."""
        if a is b or (_is_plain(a) and type(a) is type(b) and repr(a) == repr(b)):
            return lambda: a
        for side, edits, appended in zip((a, b), self._edits, self._appended, strict=True):
            names = {id(rows): str(path[0]) for rows, _ in appended}
            check_not_passed_on(names | {key: edit.name for key, edit in edits.items()}, [side])
        if a is Missing.UNSET or b is Missing.UNSET:
            return self._merge_with_unset(path, a, b)
        if is_optional(a, b) and not self._escapes and (path != RETURNED or a is not None is not b):
            return self._merge_optional(path, a, b)
        if (parts := trees.matched(a, b)) is not None:
            merged = [self.merge((*path, key), part, other) for key, part, other in parts]
            return lambda: self._noted(trees.rebuilt(a, [later() for later in merged]), a, b)
        if not all(isinstance(side, NUMERIC) or is_list_of_numbers(side) for side in (a, b)):
            raise Refusal(
                _differs(path, a, b),
                "A tensor can choose only between tensors and numbers, nested alike. "
                "Move the use of the value into the branches.",
            )
        return self._merge_tensors(path, operand(a), operand(b))

    def finish(self) -> None:
        """Emit the If, and do to containers what the arms did."""
        edited = self._edits[0] | self._edits[1]
        lists = {id(rows): rows for appended in self._appended for rows, _ in appended}
        additions = [
            (rows, self._merge_appended(rows)) for key, rows in lists.items() if key not in edited
        ]
        changes = [(edit.owner, self._merge_edited(edit)) for edit in edited.values()]
        self._merged = self._emit()
        for owner, contents in changes:
            put_contents(owner, contents())
        for rows, later in additions:
            rows.replace(rows.raw() + later())

    def _noted(self, copy: Any, *originals: Any) -> Any:
        """Return the merged container, having recorded the originals that it stands for.

        A later change to a merged container would miss the one that it stands for.
        """
        aliases = self._tracer.state(Aliases)
        shared = [old for old in originals if self._watch.is_shared(old) or old in aliases]
        twins = [self._copies.setdefault(id(old), copy) for old in originals]
        shared += [twin for twin in twins if twin is not copy]
        if shared:
            aliases.freeze((copy, *shared), self._tracer.here())
        return copy

    def _within(self, arm: int, make: Callable[..., Any], *args: Any) -> Any:
        with self._tracer.builder.inside(self._scopes[arm]):
            return make(*args)

    def _merge_with_unset(self, path: trees.Path, a: Any, b: Any) -> Later:
        unset = int(b is Missing.UNSET)
        known = a if unset else b

        def merge_part(part: Any) -> Later:
            if may_be_none(part):
                later = merge_part(split(part))
                return lambda: later().joined()
            if (parts := trees.children(part)) is not None:
                merged = [merge_part(inner) for _, inner in parts]
                return lambda: trees.rebuilt(part, [later() for later in merged])
            if not isinstance(part, Traced) or part.scope.is_open:
                return lambda: part
            other = self._within(unset, any_like, self._tracer, part)
            return self._merge_tensors(path, *((part, other) if unset else (other, part)))

        return merge_part(known)

    def _merge_optional(self, path: trees.Path, a: Any, b: Any) -> Later:
        parts = (Optional(False, Missing.UNSET) if side is None else split(side) for side in (a, b))
        merged = self.merge(path, *parts)
        return lambda: merged().joined()

    def _merge_tensors(self, path: trees.Path, a: Tensor, b: Tensor) -> Later:
        kind = max(a.kind, b.kind)
        if isinstance(a, Traced) and isinstance(b, Traced) and a.ir_value is b.ir_value:
            return lambda: as_view(as_copy(a.of_kind(kind), a), a, b)
        if chosen := chosen_row(self._tracer, self._scopes, a, b):
            row = self._merge_tensors(path, *chosen.rows)
            return lambda: as_view(chosen.put_back(row()).of_kind(kind), a, b)
        first, second = (
            self._within(0, self._fit, a, b),
            self._within(1, self._fit, b, a),
        )
        sequences = [isinstance(side.type, SequenceType) for side in (first, second)]
        if first.element != second.element and (
            any(sequences) or (first.element and second.element)
        ):
            raise TypeMismatch(
                _differs(path, a, b),
                "Convert them with .astype to one dtype that can hold the values of both.",
            )
        index = len(self._pairs)
        self._pairs.append((first, second))
        return lambda: as_view(self._merged[index].of_kind(kind), a, b)

    def _fit(self, tensor: Tensor, other: Tensor) -> Tensor:
        if isinstance(tensor.type, OptionalType) and not isinstance(other.type, OptionalType):
            return apply("OptionalGetElement", tensor)
        if tensor.kind is Kind.TENSOR:
            return tensor
        if isinstance(other.type, OptionalType):
            return adapt(tensor, innermost(other.type).dtype)
        if other.kind is Kind.TENSOR:
            return with_dtype_of(self._tracer, tensor, other)
        return adapt(tensor, common_dtype((tensor, other)))

    def _merge_appended(self, rows: TrackedList) -> Callable[[], list[Any]]:
        if self._escapes:
            return lambda: [StackedItems(None)]
        a, b = (self._added(arm, rows) for arm in (0, 1))
        return self._merge_items(("an item that is appended",), a, b, are_read=False)

    def _added(self, arm: int, rows: Any) -> list[Any]:
        return next((new for owner, new in self._appended[arm] if owner is rows), [])

    def _merge_edited(self, edit: Edit) -> Callable[[], Contents]:
        owner, key = edit.owner, id(edit.owner)
        a, b = (
            edits[key].after
            if key in edits
            else edit.before | dict(enumerate(self._added(arm, owner), len(edit.before)))
            for arm, edits in enumerate(self._edits)
        )
        if list(a) == list(b) and not has_run([*a.values(), *b.values()]):
            merged = {k: self.merge((edit.name, k), a[k], b[k]) for k in a}
            return lambda: {k: later() for k, later in merged.items()}
        check_grows(edit.name, owner)
        items = self._merge_items((edit.name,), [*a.values()], [*b.values()], are_read=True)
        return lambda: dict(enumerate(items()))

    def _merge_items(
        self, path: trees.Path, a: list[Any], b: list[Any], *, are_read: bool
    ) -> Callable[[], list[Any]]:
        if len(a) == len(b) and not has_run(a + b):
            items = [self.merge(path, x, y) for x, y in zip(a, b, strict=True)]
            return lambda: [later() for later in items]
        filled = {arm: new for arm, new in enumerate((a, b)) if new}
        as_rows = functools.partial(rows_of, are_read=are_read)
        stacks = {arm: self._within(arm, as_rows, new) for arm, new in filled.items()}
        if len(set(map(nesting_of, stacks.values()))) > 1:
            stacks = {
                arm: FromLists(self._within(arm, stack_items, new, 0))
                for arm, new in filled.items()
            }
        empty = functools.partial(no_rows, self._tracer)
        like = next(iter(stacks.values()))
        first, second = (
            stacks[arm] if arm in stacks else self._within(arm, trees.map_leaves, empty, like)
            for arm in (0, 1)
        )
        merged = self.merge(path, first, second)
        return lambda: [StackedItems(merged())]

    def _emit(self) -> list[Tensor]:
        tracer, builder = self._tracer, self._tracer.builder
        is_flag = [all(t.element == BOOL and t.dims == () for t in pair) for pair in self._pairs]
        if all(is_flag) and all(map(self._is_harmless, self._scopes)):
            builder.scope.nodes += [node for scope in self._scopes for node in scope.nodes]
            return [self._select(*map(self._outside, pair)) for pair in self._pairs]
        direct = {
            index: self._select(*pair)
            for index, pair in enumerate(self._pairs)
            if is_flag[index] and all(not isinstance(t, Traced) or t.scope.is_open for t in pair)
        }
        rest = [pair for index, pair in enumerate(self._pairs) if index not in direct]
        branches = []
        for arm, (name, scope) in enumerate(zip(("then", "else"), self._scopes, strict=True)):
            with builder.inside(scope):
                outputs = [tracer.value_of(_shielded(tracer, pair[arm])) for pair in rest]
            branches.append(ir.AttrGraph(f"{name}_branch", builder.close(scope, name, [], outputs)))
        operator = ("", "If", tracer.plan.opset)
        results = iter(tracer.run(operator, [self._condition], branches, len(rest)) if rest else ())
        return [direct[i] if i in direct else next(results) for i in range(len(self._pairs))]

    def _is_harmless(self, scope: Scope) -> bool:
        type_of = self._tracer.builder.inferencer.type_of
        return all(
            node.op_type in _HARMLESS and getattr(type_of(node.outputs[0]), "shape", None) == ()
            for node in scope.nodes
        )

    def _outside(self, tensor: Tensor) -> Tensor:
        if isinstance(tensor, Traced) and tensor.scope in self._scopes:
            return self._tracer.tensor_for(tensor.ir_value)
        return tensor

    def _select(self, a: Tensor, b: Tensor) -> Tensor:
        """``a if condition else b`` for truth values, without an If."""
        condition = self._condition.of_kind(Kind.TENSOR)

        def fixed(tensor: Tensor, where_it_counts: bool) -> bool | None:
            if isinstance(tensor, Traced):
                same = isinstance(condition, Traced) and tensor.ir_value is condition.ir_value
                return where_it_counts if same else None
            return bool(tensor.value) if isinstance(tensor, Concrete) else None

        then, otherwise = fixed(a, True), fixed(b, False)
        if then is not None and otherwise is not None:
            if then == otherwise:
                return Concrete(np.array(then))
            return condition if then else apply("Not", condition)
        if then is not None:
            return apply("Or", condition, b) if then else apply("And", apply("Not", condition), b)
        if otherwise is not None:
            return (
                apply("Or", apply("Not", condition), a) if otherwise else apply("And", condition, a)
            )
        return apply("Or", apply("And", condition, a), apply("And", apply("Not", condition), b))


def _shielded(tracer: Tracer, result: Tensor) -> Tensor:
    """A copy of an arm's result, if it comes from an If that onnxruntime decides at load.

    That may leave an initializer of an open shape as the arm's output, which the outer If then
    fails to return. An Identity would be dropped first.
    """
    node = result.ir_value.producer() if isinstance(result, Traced) else None
    if node is None or not is_standard(node, "If") or constants(result.dims or ()) is not None:
        return result
    is_decided = depends_on_constants_alone(tracer.builder, node.inputs[0])
    return apply("Concat", result, axis=0) if is_decided else result


def _is_plain(value: Any) -> bool:
    return isinstance(value, bool | int | float | str | bytes | range | np.generic)


def _differs(path: trees.Path, a: Any, b: Any) -> str:
    subject, first, second = trees.quoted(path), trees.outline(a), trees.outline(b)
    return f"{subject} is {first} if a tensor condition holds, and {second} if not"
