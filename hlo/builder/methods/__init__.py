"""The builder's methods, one class for each group of ops. `Builder` inherits them all."""
