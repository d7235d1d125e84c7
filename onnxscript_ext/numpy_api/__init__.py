"""NumPy's functions and array methods, on tensors."""
