"""The `for` and `while` statements, and comprehensions."""
