"""Fixed sizes for the tensors whose size depends on how much a detector finds."""
