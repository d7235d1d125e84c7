"""Sets of made-up inputs for `verify`, whose sizes fit the model's symbols and assumptions."""

from __future__ import annotations

import collections
import itertools
import math
import random
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeAlias

import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim, substitute, symbols_of
from onnxscript_ext.dims.assumptions import assumption_list, parse_assumptions
from onnxscript_ext.dims.facts import Facts
from onnxscript_ext.errors import Error
from onnxscript_ext.files.copies import working_copy
from onnxscript_ext.runtime.feeds import random_feeds
from onnxscript_ext.shapes.inferencer import Inferencer
from onnxscript_ext.shapes.inputs import InputShapes, input_types
from onnxscript_ext.shapes.types import declared_symbols, declared_type, dims_of
from onnxscript_ext.verifier.sessions import Feeds

Sizes: TypeAlias = Mapping[str, int]

_SCALES = (0, 32, 64, 256, 512, 3)  # Of the later axes. Convolutions need room.
_INTEGERS = (range(4), range(1, 4), range(2), range(1, 2))
_MAX_ELEMENTS = 2**24
_ATTEMPTS = 200
_MAX_SPLITS = 24  # Ways to give a shared symbol two sizes.


class TrialInputs:
    """Makes up inputs that both models take. The result's shapes may be narrower or wider."""

    def __init__(
        self,
        original: ir.Model,
        result: ir.Model,
        inputs: InputShapes | None,
        assume: Iterable[str],
        *,
        from_script: bool = False,
    ) -> None:
        assume = assumption_list(assume)
        # A script's annotations say which sizes are equal, whatever a file calls them.
        model = working_copy(original if from_script else result)
        gone = declared_symbols(original.graph.inputs) - declared_symbols(model.graph.inputs)
        retired = [fact for fact in assume if gone.intersection(parse_assumptions([fact])[1])]
        current = [fact for fact in assume if fact not in retired]
        if retired:  # About symbols that `inputs` replaced when the result was made.
            _shapes(working_copy(original), inputs, retired)
        if from_script:
            current += _fixed_sizes(original, result, inputs or {})
        self._graph = model.graph
        self._shapes = _shapes(model, inputs, current)
        for value in original.graph.inputs:  # With `free_length`, the result is the wider one.
            shape, sizes = self._shapes.get(value.name or "", []), dims_of(declared_type(value))
            for axis, (ours, theirs) in enumerate(zip(shape, sizes, strict=False)):
                if isinstance(theirs, int) and symbols_of(ours):
                    shape[axis] = theirs
        self._facts, self._assumed = parse_assumptions([*retired, *current])
        pairs = zip(original.graph.inputs, result.graph.inputs, strict=True)
        changed = [new.name for old, new in pairs if declared_type(old) != declared_type(new)]
        self._stated = {*changed, *(inputs or ())}

    def candidates(self) -> Iterator[tuple[Feeds, Sizes]]:
        """Inputs from small to large, with their sizes. The model may well refuse some."""
        shapes, facts = self._shapes, self._facts
        names = sorted(_symbols(shapes, slice(None)))
        batches = _symbols(shapes, slice(1))
        lengths = _symbols(shapes, slice(-1, None))
        generator, found = random.Random(0), False

        for seed, (scale, integers) in enumerate(itertools.product(_SCALES, _INTEGERS)):
            # Sizes that differ show the most, but a model may need unrelated symbols to be equal.
            small, scaled = generator.choice((1, 2)), set(lengths if seed % 2 else names) - batches
            for attempt in range(_ATTEMPTS):
                sizes = {}
                for name in names:
                    size = scale if scale and name in scaled else small
                    if seed < 2:
                        size = generator.randint(2, 7)
                    least = facts.least.get(name, 0)
                    sizes[name] = max(size, least) + generator.randint(0, attempt)
                if (concrete := _concrete(shapes, sizes, facts)) is not None:
                    found = True
                    if not scale or all(math.prod(s) <= _MAX_ELEMENTS for s in concrete.values()):
                        yield random_feeds(self._graph, concrete, seed, integers=integers), sizes
                    break
        if not found:
            raise Error("found no sizes that satisfy the assumptions; give the inputs' shapes")

    def of_sizes(self, given: Sizes, usual: int) -> Iterator[Feeds]:
        """One set of inputs, if these sizes are allowed. Its integers are 1, so nothing is masked.

        A symbol that is not given is 1 on a first axis, and else ``usual``.
        """
        sizes = dict.fromkeys(_symbols(self._shapes, slice(None)), usual)
        sizes |= dict.fromkeys(_symbols(self._shapes, slice(1)), 1) | dict(given)
        concrete = _concrete(self._shapes, sizes, self._facts)
        if concrete is not None and all(math.prod(s) <= _MAX_ELEMENTS for s in concrete.values()):
            yield random_feeds(self._graph, concrete, integers=range(1, 2))

    def with_unequal_sizes(self, sizes: Sizes) -> Iterator[tuple[Feeds, str]]:
        """Inputs near ``sizes`` in which one symbol has two sizes, each with that symbol."""
        for symbol, group in itertools.islice(self._splits(), _MAX_SPLITS):
            size = max(sizes[symbol], 2)
            for inside, outside in (size + 1, size), (1, size), (size, 1):
                ours, theirs = (
                    _concrete(self._shapes, {**sizes, symbol: n}, self._facts)
                    for n in (inside, outside)
                )
                if ours is not None and theirs is not None:
                    shapes = theirs | {name: ours[name] for name in group}
                    for seed in range(1 + self._has_switch):
                        yield random_feeds(self._graph, shapes, seed), symbol

    @property
    def _has_switch(self) -> bool:
        """Whether the model has a boolean input.

        Then each seed takes one branch, and only one of them may accept the sizes.
        """
        return any(value.dtype == ir.DataType.BOOL for value in self._graph.inputs)

    def _splits(self) -> Iterator[tuple[str, frozenset[str]]]:
        """List each shared symbol with the inputs that could have a size of their own for it.

        Inputs of one shape, such as a decoder's caches, first go together and then alone.
        """
        users = collections.defaultdict(list)
        for name, shape in self._shapes.items():
            for symbol in sorted(_symbols({name: shape}, slice(None)) - set(self._assumed)):
                users[symbol].append(name)
        seen: set[tuple[str, frozenset[str]]] = set()
        for key in (lambda name: tuple(self._shapes[name])), str:
            for symbol, names in users.items():
                groups = collections.defaultdict(set)
                for name in names:
                    if name not in self._stated:
                        groups[key(name)].add(name)
                for group in map(frozenset, groups.values()):
                    rest = frozenset(names) - group
                    if rest and not {(symbol, group), (symbol, rest)} & seen:
                        seen.add((symbol, group))
                        yield symbol, group


def _shapes(
    model: ir.Model, inputs: InputShapes | None, assume: list[str]
) -> dict[str, list[Dim | None]]:
    types = input_types(model, inputs, assume, Inferencer(model.opset_imports, assume=assume))
    return {
        value.name or "": list(dims_of(type_))
        for value, type_ in zip(model.graph.inputs, types, strict=True)
        if value.const_value is None
    }


def _fixed_sizes(original: ir.Model, result: ir.Model, inputs: InputShapes) -> list[str]:
    """The facts that say which of the original's sizes are numbers in the result."""
    return [
        f"{wide} == {narrow}"
        for old, new in zip(original.graph.inputs, result.graph.inputs, strict=True)
        for wide, narrow in zip(*(dims_of(declared_type(v)) for v in (old, new)), strict=False)
        if symbols_of(wide) and isinstance(narrow, int) and old.name not in inputs
    ]


def _symbols(shapes: Mapping[str, list[Dim | None]], axes: slice) -> set[str]:
    return {name for shape in shapes.values() for dim in shape[axes] for name in symbols_of(dim)}


def _concrete(
    shapes: Mapping[str, list[Dim | None]], sizes: Mapping[str, int], facts: Facts
) -> dict[str, list[int]] | None:
    """The shapes in numbers, unless these sizes break an assumption."""

    def number(dim: Dim | None) -> int:
        value = 2 if dim is None else substitute(dim, sizes)
        return value if isinstance(value, int) else 1  # Its symbol is in no input any more.

    try:
        concrete = {name: [number(dim) for dim in shape] for name, shape in shapes.items()}
        holds = min(map(number, facts.nonnegative), default=0) >= 0 and all(
            map(number, facts.nonzero)
        )
    except ZeroDivisionError:
        return None
    is_valid = all(size >= 0 for shape in concrete.values() for size in shape)
    return concrete if holds and is_valid else None
