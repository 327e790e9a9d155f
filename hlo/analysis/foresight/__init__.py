"""Foresees which arrays of a module will take memory, by doing in outline what XLA will do.

`pipeline.py` has the steps in their order.
"""
