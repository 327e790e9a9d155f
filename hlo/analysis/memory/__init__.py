"""Peak memory, and the buffers that fill it."""
