"""The operations as Numba kernels, for the CPU."""
