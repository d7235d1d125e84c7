"""Recognising a state that decays, gains outer products, and is read only through products.

For each element of the batch, with ``S`` a matrix of keys by values::

    S_next = decay * S + outer(key, value + recall @ S) + ...
    read = query @ S_next + ...

Mamba-2, RetNet and mLSTM have one decay for the matrix, and gated linear attention and RWKV one
for each row. The delta rule has a ``recall``. A vector, such as mLSTM's normaliser, is one column.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim, product
from onnxscript_ext.errors import Declined, require
from onnxscript_ext.graphs.dataflow import dependents, needed
from onnxscript_ext.graphs.loops import LoopView, StateValue
from onnxscript_ext.graphs.producers import original
from onnxscript_ext.graphs.walk import reads
from onnxscript_ext.optimizer.recognize.labels import Labels, labelled, present
from onnxscript_ext.optimizer.recognize.terms import (
    LINEAR,
    Expansion,
    Factor,
    Term,
    Terms,
    without_identities,
)
from onnxscript_ext.shapes.proofs import Proofs

KEY, VALUE = "key", "value"
"""The labels of the matrix's two axes. Those of the batch are numbers."""


@dataclass
class Write:
    """``outer(key, value + recall @ S)``."""

    key: Terms
    value: Terms = ()
    recall: Terms = ()
    recalls_decayed: bool = False
    """Whether ``S`` here stands for ``decay * S``."""


@dataclass
class Read:
    """A value of the body that is ``scale * (before @ S + after @ S_next) + rest``."""

    value: ir.Value
    labels: Labels
    before: Terms = ()
    after: Terms = ()
    rest: Terms = ()
    scale: Terms = ()
    """What differs from column to column. Without terms, it is 1."""


@dataclass
class MatrixState:
    """A recognised state. No term holds the state itself."""

    state: StateValue
    labels: Labels
    sizes: dict[Hashable, Dim]
    decay: Terms = ()
    writes: list[Write] = field(default_factory=list)
    reads: list[Read] = field(default_factory=list)

    @property
    def batch(self) -> Labels:
        return tuple(label for label in self.labels if isinstance(label, int))

    @property
    def decays_by_row(self) -> bool:
        return any(KEY in factor.labels for term in self.decay for factor in term.factors)

    @property
    def recalls(self) -> bool:
        return any(write.recall for write in self.writes)

    @property
    def inputs(self) -> list[ir.Value]:
        """The values that the terms are made of."""
        sums = [self.decay]
        sums += [part for w in self.writes for part in (w.key, w.value, w.recall)]
        sums += [part for r in self.reads for part in (r.before, r.after, r.rest, r.scale)]
        return [factor.value for terms in sums for term in terms for factor in term.factors]


def is_updated_linearly(view: LoopView, state: StateValue) -> bool:
    """A quick test that most loops fail: only sums and products lead to the next state."""
    linear = [node for node in view.body if node.op_type in LINEAR]
    return state.updated in dependents(linear, [state.inner])


def recognize_matrix_state(proofs: Proofs, view: LoopView, state: StateValue) -> MatrixState:
    """Take a state's update and its readers apart. Raises ``Declined``."""
    return _Recognizer(proofs, view, state).result()


class _Recognizer:
    def __init__(self, proofs: Proofs, view: LoopView, state: StateValue) -> None:
        self._proofs, self._view, self._state = proofs, view, state
        self._nodes = list(view.body)
        self._shape = proofs.required_shape(state.inner)
        self._dependent = dependents(self._nodes, [state.inner])
        self._next = original(state.updated)
        require(proofs.same_shape(state.inner, self._next), "its shape may change")
        self._atoms = {state.inner, self._next}

    def result(self) -> MatrixState:
        """The first choice of the two axes that fits. The readers tell which holds the keys."""
        readers = {value: self._axes_of(value) for value in self._readers()}
        axes = [axis for axis, size in enumerate(self._shape) if size != 1]
        keys = [axis for axis in axes if all(axis not in kept for kept in readers.values())]
        reasons = []
        for labels in _labellings(len(self._shape), axes, keys):
            sizes = dict(zip(labels, self._shape, strict=True))
            found = MatrixState(self._state, labels, sizes)
            try:
                self._read_update(found)
                for value, kept in readers.items():
                    names = tuple(None if axis is None else labels[axis] for axis in kept)
                    found.reads.append(self._read(found, value, names))
            except Declined as reason:
                reasons.append(str(reason))
            else:
                return found
        raise Declined(reasons[0] if reasons else "it is not read along one axis")

    def _readers(self) -> list[ir.Value]:
        """The first values that are smaller than the state, on its ways to the other results."""
        whole, smaller = {self._state.inner}, []
        for node in self._nodes:
            if not whole.isdisjoint(reads(node)):
                for value in node.outputs:
                    if product(self._proofs.required_shape(value)) == product(self._shape):
                        whole.add(value)
                    else:
                        smaller.append(value)
        results = [part.inner for part in self._view.stacked]
        results += [other.updated for other in self._view.states if other is not self._state]
        later = needed(self._nodes, results, smaller)
        used = {*results, *(value for node in later for value in reads(node))}
        require(self._state.inner not in used, "the whole state of each step is used")
        return [value for value in smaller if value in used]

    def _axes_of(self, reader: ir.Value) -> list[int | None]:
        """For each axis of a reader, the axis of the state that it runs along."""
        labels = labelled(self._proofs, reader)
        terms = Expansion(self._proofs, self._atoms, self._dependent).terms(reader, labels)
        atoms = (f.labels for term in terms for f in term.factors if f.value in self._atoms)
        own = require(next(atoms, None), f"`{reader.name}` does not read it")
        require({*present(labels)} <= {*own}, "several queries read one matrix")
        return [None if label is None else own.index(label) for label in labels]

    def _split(
        self, found: MatrixState, value: ir.Value, labels: Labels, atoms: set[ir.Value]
    ) -> Iterator[tuple[Term, ir.Value | None, Hashable]]:
        """Each term without the state; the state, if it was a factor; and the label of its keys."""
        expansion = Expansion(self._proofs, atoms, self._dependent, found.batch)
        for expanded in expansion.terms(value, labels):
            term = without_identities(self._proofs, expanded)
            own = [factor for factor in term.factors if factor.value in atoms]
            others = tuple(factor for factor in term.factors if factor.value not in atoms)
            require(len(own) <= 1, "it is not linear in the state")
            inner = [[n for n in present(f.labels) if n not in found.batch] for f in others]
            require(all(len(names) <= 1 for names in inner), "a factor is a whole matrix")
            require(term.summed <= set().union(*inner), "a sum over it has no weights")
            row = own[0].labels[found.labels.index(KEY)] if own else None
            expected = tuple(row if label == KEY else label for label in found.labels)
            in_place = not own or (own[0].labels == expected and row in {KEY, *term.summed})
            require(in_place, "it is mixed along another axis than that of its keys")
            yield replace(term, factors=others), own[0].value if own else None, row

    def _read_update(self, found: MatrixState) -> None:
        writes: dict[frozenset[tuple[Factor, int]], Write] = {}
        for term, atom, row in self._split(found, self._next, found.labels, {self._state.inner}):
            require(not atom or not _along(term, VALUE)[0], "each column has a decay of its own")
            if row == KEY:
                found.decay += (term,)
                continue
            key, rest = _along(term, KEY)
            require(bool(key), "what it adds is no product of two vectors")
            same = frozenset((factor, key.count(factor)) for factor in key)
            write = writes.setdefault(same, Write((Term(key),)))
            if atom:
                write.recall += (rest.renamed({row: KEY}),)
            else:
                write.value += (rest,)
        found.writes = list(writes.values())
        require(bool(found.decay and found.writes), "it keeps nothing, or gains nothing")
        require(sum(bool(w.recall) for w in found.writes) <= 1, "it is corrected twice in a step")
        # Adding up the decay of `S + a * (x - S)` rounds it, which moves the level that S reaches.
        is_average = len(found.decay) > 1 and not all(term.factors for term in found.decay)
        require(not is_average, "a slow average would drift by rounding")
        if len(found.writes) == len(found.decay) == 1:
            _take_out_decay(found.writes[0], found.decay[0])

    def _read(self, found: MatrixState, value: ir.Value, labels: Labels) -> Read:
        require({*present(labels), KEY} == {*present(found.labels)}, "it is summed over two axes")
        read, scales = Read(value, labels), set()
        for term, atom, row in self._split(found, value, labels, self._atoms):
            if atom is None:
                read.rest += (term,)
                continue
            scale, query = _along(term.renamed({row: KEY}), VALUE)
            scales.add(scale)
            read.scale = (Term(scale),) if scale else ()
            if atom is self._next:
                read.after += (query,)
            else:
                read.before += (query,)
        require(len(scales) == 1, "its columns are scaled in several ways")
        return read


def _take_out_decay(write: Write, decay: Term) -> None:
    """Let a write recall the decayed state, if it does, so that it shares work with the reads."""
    shared = Counter(decay.factors)
    counts = [Counter(term.factors) for term in write.recall]
    if counts and decay.number and not decay.summed and all(shared <= own for own in counts):
        write.recall = tuple(
            Term(tuple((own - shared).elements()), term.number / decay.number, term.summed)
            for term, own in zip(write.recall, counts, strict=True)
        )
        write.recalls_decayed = True


def _along(term: Term, label: Hashable) -> tuple[tuple[Factor, ...], Term]:
    """The factors that have a label, and the term without them."""
    others = tuple(factor for factor in term.factors if label not in factor.labels)
    return tuple(f for f in term.factors if label in f.labels), replace(term, factors=others)


def _labellings(rank: int, axes: list[int], keys: list[int]) -> Iterator[Labels]:
    """Each choice of an axis for the keys and one for the values; last, of none for the values."""
    pairs = [(key, value) for key in keys for value in reversed(axes) if value != key]
    for key, value in [*pairs, *((key, -1) for key in keys)]:
        batch = [axis for axis in axes if axis not in (key, value)]
        names = {key: KEY, value: VALUE} | {axis: index for index, axis in enumerate(batch)}
        yield tuple(names.get(axis) for axis in range(rank))
