"""The pass `schedule`, and the model of memory that it works with."""
