"""The models in cases/, and a judge of inferred shapes against real runs."""

import copy
import json
import pathlib
from collections import Counter
from typing import NamedTuple

import numpy as np
import onnx

from onnxscript_ext.dims.algebra import substitute, symbols_of
from onnxscript_ext.dims.parse import parse_dim
from onnxscript_ext.runtime.sessions import Session

CASES = pathlib.Path(__file__).with_name("cases")
ENTRIES = json.loads((CASES / "index.json").read_text())


class Problem(NamedTuple):
    model: onnx.ModelProto
    runs: list  # Each the sizes of the symbols, and the shape of each tensor.
    data_dependent: dict  # For an output, the axes that cannot be known, or "rank".


def case_model(name):
    return onnx.parser.parse_model((CASES / f"{name}.onnxtxt").read_text())


def problem_of(name):
    return executed(case_model(name), ENTRIES[name])


def dims_in(value):
    tensor = value.type.tensor_type
    if not tensor.HasField("shape"):
        return None
    return [
        d.dim_value if d.HasField("dim_value") else parse_dim(d.dim_param) for d in tensor.shape.dim
    ]


def erase_annotations(graph):
    del graph.value_info[:]
    for output in graph.output:
        declared = output.type
        while (kind := declared.WhichOneof("value")) in ("sequence_type", "optional_type"):
            declared = getattr(declared, kind).elem_type
        if kind == "tensor_type":
            declared.tensor_type.ClearField("shape")
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                erase_annotations(attribute.g)


def executed(model, entry):
    """Runs the model with every top-level value made an output."""
    probe = copy.deepcopy(model)
    erase_annotations(probe.graph)
    outputs = {value.name for value in probe.graph.output}
    names = [name for node in probe.graph.node for name in node.output if name]
    probe.graph.output.extend(onnx.ValueInfoProto(name=n) for n in names if n not in outputs)
    session = Session(probe, threads=1, optimize=False)
    runs = []
    for feed in entry["feeds"]:
        arrays = {
            value.name: np.full(
                [substitute(dim, feed["symbols"]) for dim in dims_in(value)],
                feed.get("values", {}).get(value.name, 1),
                onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type),
            )
            for value in model.graph.input
            if value.name in session.input_names
        }
        results = zip(session.output_names, session.run(arrays), strict=True)
        runs.append(
            (feed["symbols"], {n: x.shape for n, x in results if isinstance(x, np.ndarray)})
        )
    return Problem(model, runs, entry["data_dependent"])


def judge_dim(dim, size, symbols, invented):
    if dim is None:
        return "unknown"
    if not symbols_of(dim) <= invented.keys():
        return "unknown" if invented.setdefault(str(dim), size) == size else "wrong"
    if substitute(dim, invented) != size:
        return "wrong"
    return "exact" if symbols_of(dim) <= symbols.keys() else "unknown"


def judge(problem, inferred):
    """The verdict on the model, and those on its dimensions. A scalar counts as one."""
    claims = {v.name: dims_in(v) for v in (*inferred.graph.value_info, *inferred.graph.output)}
    outputs = {value.name for value in problem.model.graph.output}
    runs = [(symbols, dict(symbols), shapes) for symbols, shapes in problem.runs]
    counts, solved = Counter(), True
    for name, first in problem.runs[0][1].items():
        claim = claims.get(name)
        if claim is None or any(len(shapes[name]) != len(claim) for _, _, shapes in runs):
            verdicts = ["unknown" if claim is None else "wrong"] * max(len(first), 1)
        else:
            verdicts = [
                # The words sort from the best to the worst.
                max(judge_dim(dim, shapes[name][axis], *known) for *known, shapes in runs)
                for axis, dim in enumerate(claim)
            ] or ["exact"]
        counts.update(verdicts)
        excused = problem.data_dependent.get(name, [])
        if name in outputs and excused != "rank":
            missed = {axis for axis, verdict in enumerate(verdicts) if verdict != "exact"}
            solved &= claim is not None and missed <= set(excused)
    return "wrong" if counts["wrong"] else "solved" if solved else "unsolved", counts
