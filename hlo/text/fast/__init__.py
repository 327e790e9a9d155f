"""The fast route, for text that is laid out as XLA prints it. The grammar reads all other text."""
