"""Python's own state under a trace: what a block changed, and the lists that it appended to."""
