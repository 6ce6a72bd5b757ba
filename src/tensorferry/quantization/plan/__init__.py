"""Which operators run on integers, and which tensors share a scale."""
