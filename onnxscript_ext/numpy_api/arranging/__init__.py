"""NumPy's functions that make tensors, and that give their elements other places."""
