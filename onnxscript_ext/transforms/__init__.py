"""Functions of functions, written as interpreters that compute on tensors."""
