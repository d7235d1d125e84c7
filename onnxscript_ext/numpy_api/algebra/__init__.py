"""NumPy's linear algebra, Fourier transforms and functions of signals."""
