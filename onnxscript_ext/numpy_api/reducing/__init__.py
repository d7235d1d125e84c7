"""NumPy's functions that combine the elements along an axis."""
