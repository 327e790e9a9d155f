"""From a computation to a Python function that calls its kernels."""
