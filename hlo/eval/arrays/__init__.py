"""What the kernels need of arrays, and numpy lacks."""
