"""What rewritten code calls in place of Python's statements and built-in functions."""
