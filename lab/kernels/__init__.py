"""numba kernels on bit-packed masks, shared by the metrics and the operations."""
