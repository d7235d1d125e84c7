"""Sets of made-up inputs for `verify`, whose sizes fit the model's symbols and assumptions."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import onnx_ir as ir

from onnxscript_ext.errors import Error
from onnxscript_ext.graphs.feeds import random_feeds
from onnxscript_ext.shapes.assumptions import listed, parse_assumptions
from onnxscript_ext.shapes.dims import Dim, substitute, symbols_of
from onnxscript_ext.shapes.facts import Facts
from onnxscript_ext.shapes.inferencer import Inferencer
from onnxscript_ext.shapes.inputs import InputShapes, input_types
from onnxscript_ext.shapes.types import dims_of

Feeds: TypeAlias = Mapping[str, Any]

_SCALES = (0, 32, 64, 256, 512, 3)  # Of the later axes. Convolutions need room.
_INTEGERS = (range(4), range(1, 4), range(2), range(1, 2))
_MAX_ELEMENTS = 2**24
_ATTEMPTS = 200


def trial_inputs(
    model: ir.Model, inputs: InputShapes | None, assume: Iterable[str]
) -> Iterator[Feeds]:
    """Candidates, from small to large. The model may well refuse some of them."""
    assume = listed(assume)
    types = input_types(model, inputs, assume, Inferencer(model.opset_imports, assume=assume))
    shapes = {
        value.name or "": list(dims_of(type_))
        for value, type_ in zip(model.graph.inputs, types, strict=True)
        if value.const_value is None
    }
    names = sorted(_symbols(shapes, slice(None)))
    batches = _symbols(shapes, slice(1))
    lengths = _symbols(shapes, slice(-1, None))
    facts, generator, found = parse_assumptions(assume)[0], random.Random(0), False

    for seed, (scale, integers) in enumerate(itertools.product(_SCALES, _INTEGERS)):
        # Sizes that differ show the most, but a model may need unrelated symbols to be equal.
        small, scaled = generator.choice((1, 2)), set(lengths if seed % 2 else names) - batches
        for attempt in range(_ATTEMPTS):
            sizes = {}
            for name in names:
                size = scale if scale and name in scaled else small
                if seed < 2:
                    size = generator.randint(2, 7)
                sizes[name] = max(size, facts.least.get(name, 0)) + generator.randint(0, attempt)
            if (concrete := _concrete(shapes, sizes, facts)) is not None:
                found = True
                if not scale or all(math.prod(s) <= _MAX_ELEMENTS for s in concrete.values()):
                    yield random_feeds(model.graph, concrete, seed, integers=integers)
                break
    if not found:
        raise Error("found no sizes that satisfy the assumptions; give the inputs' shapes")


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
