"""FLOPs, bytes and collectives: what a module costs, and where."""
