"""The quantization schemes as MACE's kernels have them."""

from __future__ import annotations

import dataclasses

from tensorferry.ir.semantics.families import op_names
from tensorferry.quantization.schemes import SCHEMES, Scheme

_KERNELS = op_names("Add AveragePool Clip Concat Conv Dense Pad ReduceMean Relu Softmax Sub")


def _adapted(scheme: Scheme) -> Scheme:
    """One scale for a layer's weights, means at the scale of their input, and probabilities that reach 1."""
    assert scheme.weights and scheme.activations
    extra_steps, is_int8 = 2 * (scheme.activations.bits == 16), scheme.activations.dtype == "int8"
    return dataclasses.replace(
        scheme,
        weights=dataclasses.replace(scheme.weights, is_per_channel=False, extra_steps=extra_steps),
        activations=dataclasses.replace(scheme.activations, extra_steps=extra_steps, truncates_zero_point=is_int8),
        has_groups=False,
        takes_other_bytes=True,
        kernels=_KERNELS,
        spelled=op_names("AveragePool Conv Gemm GlobalAveragePool Sum"),
        keeping_scale=frozenset({"AveragePool", "ReduceMean"}),
        fixed_ranges={"Softmax": (0, 256 / 255 if scheme.activations.bits == 8 else 1)},
        wider=None,
        float_regions="none",
        heads="same",
        alternatives=(),
        needs_integer_outputs=True,
    )


MACE_SCHEMES = {name: _adapted(SCHEMES[name]) for name in ("int8", "uint8", "int16")}
