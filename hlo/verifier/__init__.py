"""Checks that a module is one that XLA accepts, and explains each fault."""

from hlo.verifier.driver import diagnose, verify, verify_instruction

__all__ = ["diagnose", "verify", "verify_instruction"]
