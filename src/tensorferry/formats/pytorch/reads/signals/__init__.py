"""Fourier transforms, and the complex numbers that they give."""

from tensorferry.formats.pytorch.reads.signals import complex_numbers, transforms

__all__ = ["complex_numbers", "transforms"]
