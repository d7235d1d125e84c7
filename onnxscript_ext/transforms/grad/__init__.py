"""Reverse-mode differentiation of typed graphs.

A *cotangent* of a value is the gradient of the final result with respect to it. A `Tape` runs a
graph forwards, and then pulls cotangents back through its nodes with the rules in `table`.
"""
