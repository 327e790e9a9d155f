"""Simulated devices: the state of each, their groups, and the mail between them."""
