"""The kernels that transformers add to those of convolutional networks, in plain C and on vectors."""
