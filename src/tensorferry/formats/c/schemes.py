"""C's forms of the quantization schemes.

Normalizations stay in float: in 16 bits they lose about 10 dB on inputs whose loudness varies, as speech does.
Heads are not widened: a Concat of boxes and scores would then have 16 bits, which is too coarse for the scores.
"""

from __future__ import annotations

import dataclasses

from tensorferry.ir.semantics.families import LOOPS
from tensorferry.quantization.schemes import SCHEMES, WITHOUT_DYNAMIC_KERNELS, Scheme


def _with_loops(scheme: Scheme) -> Scheme:
    """Recurrent layers stay whole, and the steps of what is unrolled share their weights."""
    return dataclasses.replace(scheme, kernels=scheme.kernels | LOOPS, packs_scales=True)


_WIDE = _with_loops(
    dataclasses.replace(SCHEMES["int16x8"], kernels=SCHEMES["int16x8"].kernels - {"Exp"} | {"ReduceSum"})
)
C_SCHEMES = {
    "int16x8": _WIDE,
    "uint8": _with_loops(SCHEMES["uint8"]),
    **{
        name: dataclasses.replace(_with_loops(scheme), wider=_WIDE, alternatives=("int16x8",))
        for name, scheme in WITHOUT_DYNAMIC_KERNELS.items()
    },
}
VECTOR_SCHEMES = C_SCHEMES | {
    name: dataclasses.replace(C_SCHEMES[name], float_regions="residual", alternatives=("dynamic", "int16x8"))
    for name in WITHOUT_DYNAMIC_KERNELS
}
