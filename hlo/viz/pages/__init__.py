"""The two offline pages: the viewer, and the stepper through passes."""
