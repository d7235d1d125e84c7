"""`stream`: a model of a whole sequence as a model of chunks.

The model is simplified and typed (`preparation`), and then interpreted on tensors (`driver`). A
value with a time axis is a `Frames`: the part of it that one call computes. Each operator that
meets one has a rule in `rules/`, which asks the `Clock` for state, positions and masks.
"""
