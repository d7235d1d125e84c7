"""The two ways to carry out an operator: `Eager` runs its kernel, and `Tracer` records a node."""
