"""OpenVINO on the CPU."""

from onnxscript_ext.targets.lowerings.empty import compute_empty_constants
from onnxscript_ext.targets.lowerings.fourier import transform_second_axis
from onnxscript_ext.targets.lowerings.growing_state import hide_first_shapes
from onnxscript_ext.targets.lowerings.loops import allow_no_steps, give_condition, scan_as_loop
from onnxscript_ext.targets.lowerings.operators import order_ties
from onnxscript_ext.targets.lowerings.precision import warn_of_float64
from onnxscript_ext.targets.lowerings.recurrent import refuse_misread
from onnxscript_ext.targets.lowerings.sequences import collect_in_tensor
from onnxscript_ext.targets.target import SEQUENCES, Target

TARGET = Target(
    "openvino",
    misreads=frozenset({"P", "activation_alpha", "input_forget", "sequence_lens"}),
    lowerings=(
        refuse_misread,
        warn_of_float64,
        # It refuses a Scan that captures a tensor, and gets `h = a * h + b` wrong in one.
        scan_as_loop,
        give_condition,
        collect_in_tensor,
        allow_no_steps,
        hide_first_shapes,
        order_ties,
        transform_second_axis,  # It ignores the input `axis`, and misshapes a one-sided result.
        compute_empty_constants,  # It reads one as a scalar.
    ),
    lacks=dict.fromkeys(SEQUENCES, "OpenVINO refuses sequences, or gets them wrong"),
)
