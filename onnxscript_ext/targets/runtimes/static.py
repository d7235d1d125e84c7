"""Fixed shapes and no control flow, as neural processors need."""

from onnxscript_ext.targets.lowerings.fixed_shapes import require_fixed_inputs, require_fixed_values
from onnxscript_ext.targets.lowerings.unrolling import remove_control_flow
from onnxscript_ext.targets.target import SEQUENCES, Target

TARGET = Target(
    "static",
    loops=False,
    lowerings=(require_fixed_inputs, remove_control_flow, require_fixed_values),
    lacks=dict.fromkeys(SEQUENCES, "a static model has no sequences"),
)
