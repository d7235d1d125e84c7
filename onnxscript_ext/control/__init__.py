"""Control flow on tensors: tracing it into If, Scan and Loop, and running it eagerly."""
