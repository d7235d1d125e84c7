"""Running models in onnxruntime directly, so that no code of the package stands in between."""

import json
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnxruntime

from tests.support.arrays import feeds


def default_session(model):
    """A session as users have it, with all of onnxruntime's rewrites on."""
    return _session(model)


def plain_session(model):
    """A session that runs the nodes as they are written."""
    return _session(
        model, graph_optimization_level=onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    )


def run(model, inputs):
    """The outputs in a plain session, for inputs by name."""
    return plain_session(model).run(None, {name: np.asarray(v) for name, v in inputs.items()})


def runner(model):
    """A function that runs the model in a default session, on inputs by position."""
    session = default_session(model)
    names = [value.name for value in session.get_inputs()]
    return lambda *args: session.run(None, dict(zip(names, args, strict=True)))


def operators_run(model, sizes):
    """The operators that onnxruntime really runs, which tells the branch that a guard takes."""
    return {event["args"]["op_name"] for event in _node_runs(model, feeds(model, sizes))}


def most_products(model, *inputs):
    """How often the busiest MatMul runs, which tells whether a loop took its steps one by one."""
    names = [value.name for value in model.graph.input]
    events = _node_runs(model, dict(zip(names, inputs, strict=True)))
    products = [event for event in events if "MatMul" in event["args"]["op_name"]]
    return max(
        Counter((event["name"], event["args"]["node_index"]) for event in products).values(),
        default=0,
    )


def _node_runs(model, inputs):
    with tempfile.TemporaryDirectory() as folder:
        prefix = str(Path(folder, "run"))
        session = _session(model, enable_profiling=True, profile_file_prefix=prefix)
        session.run(None, inputs)
        events = json.loads(Path(session.end_profiling()).read_text())
    return [event for event in events if event["cat"] == "Node"]


def _session(model, **settings):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    for name, setting in settings.items():
        setattr(options, name, setting)
    return onnxruntime.InferenceSession(model.SerializeToString(), options)
