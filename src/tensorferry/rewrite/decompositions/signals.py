"""The Fourier transform, for the targets that have none."""

from __future__ import annotations

from tensorferry.ir import Builder, Node, Value
from tensorferry.ir.ops.signals import spectrum_by_products
from tensorferry.rewrite import op, rule, var


@rule(op.Spectrum(var.x))
def spectrum_as_products(b: Builder, root: Node, x: Value) -> Value:
    """Spectrum(x) -> Dense(x, cosines), Dense(x, sines), or the sum of their squares"""
    return spectrum_by_products(b, x, **root.attrs)
