"""Tensors, and the two engines that compute with them: one runs kernels, one records nodes."""
