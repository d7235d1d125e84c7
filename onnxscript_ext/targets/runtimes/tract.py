"""tract, which has Scan but no Loop."""

from onnxscript_ext.targets.lowerings.branches import match_arms
from onnxscript_ext.targets.lowerings.loops import (
    copy_stacked_values,
    loop_as_scan,
    read_every_state,
)
from onnxscript_ext.targets.lowerings.negative_sizes import (
    count_upwards,
    divide_above_zero,
    refuse_negative_quotients,
    remainder_above_zero,
)
from onnxscript_ext.targets.lowerings.operators import nan_as_unequal
from onnxscript_ext.targets.lowerings.products import (
    einsum_in_body_as_sum,
    lone_einsum_as_sum,
    state_times_row_as_sum,
    vectors_as_sum,
    wide_gemm_as_matmul,
)
from onnxscript_ext.targets.lowerings.recurrent import (
    give_initial_state,
    refuse_misread,
    run_forwards,
)
from onnxscript_ext.targets.lowerings.scatters import count_from_the_front
from onnxscript_ext.targets.lowerings.sizes import measure_before_loops, sizes_as_integers
from onnxscript_ext.targets.lowerings.slices import step_by_gather
from onnxscript_ext.targets.lowerings.unrolling import keep_one_if
from onnxscript_ext.targets.target import SEQUENCES, Target

TARGET = Target(
    "tract",
    names_own_sizes=True,
    misreads=frozenset({"activations", "clip", "input_forget", "layout", "sequence_lens"}),
    lowerings=(
        loop_as_scan,
        keep_one_if,  # It gives them all one name, and then finds two alike.
        match_arms,
        refuse_misread,
        give_initial_state,  # Without one, a symbolic batch aborts the process.
        run_forwards,  # It gives wrong numbers for `direction="reverse"`.
        einsum_in_body_as_sum,  # It never finishes loading one.
        state_times_row_as_sum,  # Nor one of these.
        lone_einsum_as_sum,  # It adds nothing up.
        vectors_as_sum,
        nan_as_unequal,  # It takes the result for a float.
        wide_gemm_as_matmul,  # It takes `beta` for a float32.
        refuse_negative_quotients,
        step_by_gather,
        count_from_the_front,
        count_upwards,
        divide_above_zero,
        remainder_above_zero,
        measure_before_loops,
        read_every_state,  # It drops the inputs that a body does not read, and then fails.
        copy_stacked_values,
        sizes_as_integers,
    ),
    lacks={
        **dict.fromkeys(SEQUENCES, "tract has no sequences"),
        **dict.fromkeys(("Compress", "Unique"), "tract has no kernel for it"),
    },
)
