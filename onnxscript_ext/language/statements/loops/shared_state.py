"""Memory that a loop's state shares from step to step, which one trace of its body does not show.

Here the first step changes ``row`` unseen, but the second would change ``before`` too::

    for x in X:
        row[0] = x
        total = total + before
        before = row
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from onnxscript_ext import trees
from onnxscript_ext.errors import Refusal
from onnxscript_ext.graphs.source_lines import Frames, lines_of
from onnxscript_ext.language.rewrite.names import PENDING
from onnxscript_ext.language.statements.sharing import RUNNING_LOOP, Holder, holders
from onnxscript_ext.tensors.engines.engine import active_engine
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.messages.locations import describe
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.tensors.views import as_any_part, as_view, may_overlap, overlaps_among

Arrays = dict[trees.Path, Any]


class Store(NamedTuple):
    """An assignment to items: the memory that it changed, and what could be read after it."""

    part: Tensor
    live: list[Holder]
    origin: Frames


class Stores(list[Store]):
    """The assignments to items that a conversion has traced so far."""


def note_store(part: Tensor, live: list[Holder]) -> None:
    """Keep an assignment for the loops around it to check."""
    if isinstance(tracer := active_engine(), Tracer):
        tracer.state(Stores).append(Store(part, live, tracer.here()))


def refusal(viewer: Holder, *more: str) -> Refusal:
    """The error for a change that NumPy would show through another name too."""
    subject = {
        RUNNING_LOOP: "the running `for` loop",
        PENDING: "another value of this assignment",
    }.get(
        viewer.name, f"the argument `{viewer.name}`" if viewer.is_argument else f"`{viewer.name}`"
    )
    return Refusal(
        f"an array is changed in place, and {subject} may share its memory",
        *more,
        "A model cannot show that change there. Make one of the two a copy, with `.copy()`.",
    )


def share_first_step(entering: Any, starts: Any) -> None:
    """Note that in the first step the state is the very arrays that the loop starts with."""
    first = _arrays(starts)
    for path, value in _arrays(entering).items():
        if path in first:
            as_view(value, first[path])


def check_next_step(stores: list[Store], entering: Any, leaving: Any) -> None:
    """Refuse these assignments of a step if a later step's could be seen."""
    before, after = (_arrays(state) if stores else {} for state in (entering, leaving))
    entered_as = overlaps_among(before)
    for store in stores:
        for path in _with_sources(entered_as(store.part), entered_as, after):
            for other in _other_holders(path, after[path]):
                if may_overlap(other.array, after[path]) and _is_live(other, store, before, after):
                    where = describe(lines_of(store.origin))
                    raise refusal(other, f"`{trees.label(path)}` is changed at {where}.")


def _other_holders(path: trees.Path, value: Any) -> list[Holder]:
    """What may be read after a step, but for this part of the state itself."""
    if len(path) == 1 and str(path[0]).isidentifier():
        return list(holders(value, str(path[0]), is_storing=True))
    found = list(holders(value, is_storing=True))  # Its container is among them.
    own = next((holder for holder in reversed(found) if holder.array is value), None)
    return [holder for holder in found if holder is not own]


def _is_live(other: Holder, store: Store, before: Arrays, after: Arrays) -> bool:
    """False for state that a step has finished with by the time of the assignment."""
    paths = [path for path in before if path[0] == other.name and after.get(path) is other.array]
    return not paths or any(
        may_overlap(before[p], held.array) for p in paths for held in store.live
    )


def share_after_loop(finals: Any, starts: Any, entering: Any, leaving: Any) -> None:
    """Note what the state after a loop may be a view of. ``starts`` is empty if a step must run."""
    first, before, after = map(_arrays, (starts, entering, leaving))
    entered_as = overlaps_among(before)
    for path, final in _arrays(finals).items():
        sources = [after[source] for source in _with_sources([path], entered_as, after)]
        if sources and final is not first.get(path):
            as_any_part(final, *sources, or_just=first.get(path))


def _with_sources(
    paths: list[trees.Path], entered_as: Callable[[Any], list[trees.Path]], after: Arrays
) -> list[trees.Path]:
    """These parts of the state, and those whose memory steps hand on to them."""
    found = [path for path in dict.fromkeys(paths) if path in after]
    for path in found:
        handed_on = dict.fromkeys(entered_as(after[path]))
        found += [source for source in handed_on if source in after and source not in found]
    return found


def _arrays(state: Any) -> Arrays:
    return {p: leaf for p, leaf in trees.leaves(state) if isinstance(leaf, Tensor | np.ndarray)}
