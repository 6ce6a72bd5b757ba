"""The C generator: select kernels, plan memory, emit the source, and run it."""
