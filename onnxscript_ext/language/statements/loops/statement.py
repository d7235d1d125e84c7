"""One execution of a loop statement: unrolling it, tracing it, or rehearsing it in eager mode."""

from __future__ import annotations

import functools
from collections.abc import Container, Hashable, Iterable
from typing import Any

from onnxscript_ext import trees
from onnxscript_ext.control import conditions
from onnxscript_ext.control.branches import SkippedBlocks
from onnxscript_ext.control.loops.loop_state import FirstStepDiffers, State
from onnxscript_ext.control.loops.remembered_state import RememberedState
from onnxscript_ext.control.rehearsal import empty_lists, has_empty_list, has_numbers, learn
from onnxscript_ext.control.stand_ins import Missing
from onnxscript_ext.effects import aliases, swallowed
from onnxscript_ext.effects.aliases import Aliases
from onnxscript_ext.effects.collected import EmptyListRead
from onnxscript_ext.effects.open_watches import OpenWatches
from onnxscript_ext.effects.snapshots import Snapshot
from onnxscript_ext.effects.stacking import stack_list
from onnxscript_ext.effects.watch import Watch
from onnxscript_ext.errors import Refusal, TypeMismatch
from onnxscript_ext.language.rewrite.liveness import VariableRoles
from onnxscript_ext.language.statements.if_statement import trace_if
from onnxscript_ext.language.statements.loops.carried import CarriedItems, CarriedNones, MoreState
from onnxscript_ext.language.statements.loops.iterables import (
    RunTimeIterable,
)
from onnxscript_ext.language.statements.loops.loop_lowering import Loop
from onnxscript_ext.language.statements.loops.shared_state import (
    Stores,
    check_next_step,
    share_after_loop,
    share_first_step,
)
from onnxscript_ext.language.statements.loops.unrolling import BetterUnrolled, allows_unrolling
from onnxscript_ext.language.statements.updates import ReboundValues, warn_if_seen
from onnxscript_ext.language.statements.variables import (
    Block,
    UnboundVariables,
    Variables,
    without_lists,
)
from onnxscript_ext.tensors.engines.tracer import Tracer, current_tracer
from onnxscript_ext.tensors.known import MAX_UNROLL, check_unrolling
from onnxscript_ext.tensors.run_time_numbers import RunTimeNumbers


class LoopStatement:
    """The blocks and variables of a running `for` or `while`, and the ways to carry it out."""

    def __init__(self, body: Block, test: Block | None, roles: VariableRoles) -> None:
        self.roles = roles = without_lists(body, roles)
        self._body = body
        self._test = test
        self._blocks = (body,) if test is None else (body, test)
        self._variables = Variables(body, roles.assigned)
        self._last_step: tuple[Container[Any], bool, State] = ((), False, {})
        """The last trace: the copies that were its state, whether it changed them, its result."""

    def going(self) -> Any:
        """After a step, whether there may be another."""
        unbroken = True if self.roles.flag is None else self._variables[self.roles.flag]
        if self._test is None:
            return unbroken
        return self._test() if unbroken is True else conditions.both(unbroken, self._test)

    def unroll(self, items: Iterable[Any], *, is_limited: bool = True) -> None:
        """Let Python run the loop. Once a tensor may have ended it, each step is under an If."""
        roles = self.roles
        guarded = roles._replace(live=(*roles.live, roles.flag or ""), flag=None)
        going: Any = True
        for steps, item in enumerate(items, 1):
            if is_limited or going is not True:
                check_unrolling(steps)
            if conditions.decided(going):
                self._body(item)
            else:
                arms = (functools.partial(self._body, item), tuple)
                trace_if(going, arms, self._variables, guarded)
            going = self.going()
            if conditions.decided(going) is False:
                return

    def attempt(self, walk: RunTimeIterable | None, steps: int, *, on_tensor: bool = False) -> bool:
        """Trace a loop that Python could also run. False, with nothing changed, if it should."""
        tracer = current_tracer()
        site = tracer.site()
        if site in tracer.plan.unrolled and steps <= MAX_UNROLL:
            return False
        before = self._variables.read()
        rewind = Snapshot(self._blocks, self._variables.cells.values()).rewind
        noted, numbers = len(swallowed.noted()), tracer.state(RunTimeNumbers)
        numbers.attempts += not on_tensor
        try:
            self.trace(walk, walk is not None or steps > 0, site, on_tensor=on_tensor)
        except Exception as error:
            if steps > MAX_UNROLL or not allows_unrolling(error):
                raise
            self._variables.write(before)
            del swallowed.noted()[noted:]
            rewind()  # A first step may have run on its own.
            return False
        finally:
            numbers.attempts -= not on_tensor
        return True

    def trace(
        self,
        walk: RunTimeIterable | None,
        condition: Any,
        site: Hashable | None = None,
        *,
        on_tensor: bool = False,
    ) -> None:
        """Add the loop to the model, and leave its variables as they are after it."""
        tracer = current_tracer()
        before = self._variables.read()
        try:
            self._trace(tracer, walk, condition, site, can_peel=True, on_tensor=on_tensor)
        except FirstStepDiffers:
            self._variables.write(before)
            tracer.state(RememberedState).peeled += 1
            self._body(None if walk is None else walk.at(0))
            rest = None if walk is None else walk.rest()
            self._trace(tracer, rest, self.going(), site, can_peel=False, on_tensor=on_tensor)
        except TypeMismatch as mismatch:
            # A name that is used again for something else need not be carried.
            spare = [
                name for name in self.roles.for_closures if before[name] is not Missing.UNBOUND
            ]
            if not spare or site is not None:
                raise
            live = tuple(name for name in self.roles.live if name not in spare)
            self.roles = self.roles._replace(live=live, for_closures=())
            self._variables.write(before)
            try:
                self.trace(walk, condition)
            except (Refusal, NameError):
                raise mismatch from None

    def _trace(
        self,
        tracer: Tracer,
        walk: RunTimeIterable | None,
        condition: Any,
        site: Hashable | None,
        *,
        can_peel: bool,
        on_tensor: bool,
    ) -> None:
        """Trace the loop, again each time that a trial shows more for it to carry."""
        if (skipped := tracer.state(SkippedBlocks)) and tracer.site() in skipped:
            return None
        before = self._variables.read()
        items, nones = CarriedItems(tracer, self.roles.assigned), CarriedNones(tracer)
        try:
            while True:
                try:
                    return self._trace_carrying(
                        tracer,
                        walk,
                        condition,
                        site,
                        items,
                        nones,
                        can_peel=can_peel,
                        on_tensor=on_tensor,
                    )
                except (MoreState, EmptyListRead) as finding:
                    if isinstance(finding, EmptyListRead) and not items.skip(finding):
                        raise
                    self._variables.write(before)
                    if items.whole_lists and site is not None and not on_tensor:
                        raise BetterUnrolled from None
        finally:
            items.stop_skipping()

    def _trace_carrying(
        self,
        tracer: Tracer,
        walk: RunTimeIterable | None,
        condition: Any,
        site: Hashable | None,
        items: CarriedItems,
        nones: CarriedNones,
        *,
        can_peel: bool,
        on_tensor: bool,
    ) -> None:
        roles, variables = self.roles, self._variables
        watch = Watch(tracer, self._blocks, variables.cells.values())
        if site is not None and watch.has_iterator and not on_tensor:
            raise BetterUnrolled
        ends_early = roles.flag is not None or walk is None
        start = variables.read() | items.read()
        last_step: list[State] = []

        def step(inner: State, item: Any) -> tuple[State, Any]:
            inner = nones.joined(inner)
            share_first_step(inner, start)
            stores = tracer.state(Stores)
            earlier = len(stores)
            after, going = self._step(inner, item, items)
            check_next_step(stores[earlier:], inner, after | items.read())
            if walk is not None:
                walk.check_unchanged()
            held = [start[name] for name in after]
            after |= items.take(watch, [*held, *after.values()])
            if can_peel and certain and any(inner[n] is None is not after[n] for n in inner):
                raise FirstStepDiffers
            nones.learn(inner, after)
            last_step[:] = inner, after
            return nones.split(after), going

        loop = Loop(tracer, step, watch, walk, condition, ends_early, None if on_tensor else site)
        certain = conditions.decided(conditions.truth(loop.starts())) is True
        state = {
            name: value
            for name, value in start.items()
            if name in roles.live or name not in roles.assigned
            if value is not Missing.UNBOUND or (certain and name in roles.after_loop)
        }
        why = "is set inside a loop over tensors, and has no value from before that loop"
        for name in roles.assigned:
            advice = "Set it before the loop, to a value of the same dtype."
            tracer.state(UnboundVariables)[name] = (
                Refusal(f"`{name}` {why}", advice),
                tracer.here(),
            )
        final = nones.joined(loop.trace(nones.split(state), can_peel=can_peel and certain))
        share_after_loop(final, {} if certain else state, *last_step)
        variables.write(final)
        items.write(final)
        copies, is_changed, last = self._last_step
        is_kept = is_changed or any(
            part in copies or part in tracer.state(Aliases) for _, part in trees.mutables(last)
        )
        shared = variables.freeze_shared(
            tracer, [last, state] if is_kept or not certain else [last], final
        )
        if shared and is_changed:
            raise aliases.refusal(shared[0], tracer.here())

    def _step(self, state: State, item: Any, items: CarriedItems) -> tuple[State, Any]:
        self._variables.write(state)
        items.write(state)
        tracer, noted = current_tracer(), len(swallowed.noted())
        copies = Snapshot(state.values())
        tracer.state(OpenWatches).append(copies)
        try:
            self._body(item)
            going = self.going()
        finally:
            tracer.state(OpenWatches).pop()
        tracer.state(RunTimeNumbers).python_only += any(
            refusal.catcher for refusal in swallowed.noted()[noted:]
        )
        after = self._variables.read(name for name in state if name in self.roles.assigned)
        for name in after:
            # The next step rebinds the result in the same way.
            if rebound := tracer.state(ReboundValues).get(id(state[name])):
                warn_if_seen(after[name], rebound[1], name)
        self._last_step = copies, not copies.is_unchanged(), after
        return after, going

    def learn_dtypes(self, walk: RunTimeIterable | None, condition: Any) -> None:
        """Before an eager run, give the numbers that it carries the dtypes they have in a model."""
        if has_numbers(self._variables.read(self.roles.live)):
            self._variables.write(self._variables.read() | self._rehearse(walk, condition))

    def learn_empty_stacks(self, walk: RunTimeIterable | None) -> None:
        """After an eager run, find the shape of the rows for a list that got none."""
        if has_empty_list(self._blocks):
            self._rehearse(walk, walk is not None)

    def trace_empty_stacks(self) -> None:
        """For a `while` of no steps, find the shape of the rows, and leave all else to Python."""
        if not (lists := empty_lists(self._blocks)):
            return
        before = Snapshot(self._blocks)
        if self.attempt(None, 0, on_tensor=True):
            for items in lists:
                items.when_empty = stack_list(items, 0) if items.has_run else None
            before.undo()

    def _rehearse(self, walk: RunTimeIterable | None, condition: Any) -> State:
        variables = self._variables
        before = variables.read()

        def trace() -> State:
            self.trace(walk, condition)
            return variables.read(self.roles.live)

        live = variables.read(self.roles.live)
        learned: State = learn(live, trace, self._blocks, variables.cells.values())
        variables.write(before)
        return learned
