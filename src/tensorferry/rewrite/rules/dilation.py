"""SpaceToBatch and BatchToSpace around a convolution, as its dilation."""
