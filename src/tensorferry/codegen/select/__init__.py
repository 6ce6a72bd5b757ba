"""Which kernel computes each node, on each processor."""
