"""Kernels for SIMD, which are written on a few primitives of each instruction set."""
