"""NumPy's functions that find positions, and that read or write elements at them."""
