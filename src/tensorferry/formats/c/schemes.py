"""C's forms of the quantization schemes.

Normalizations stay in float: in 16 bits they lose about 10 dB on inputs whose loudness varies, as speech does.
Heads are not widened: a Concat of boxes and scores would then have 16 bits, which is too coarse for the scores.
"""

from __future__ import annotations

import dataclasses

from tensorferry.ir.semantics.families import LOOPS
from tensorferry.quantization.schemes import SCHEMES, WITHOUT_DYNAMIC_KERNELS

_WIDE = dataclasses.replace(SCHEMES["int16x8"], kernels=SCHEMES["int16x8"].kernels - {"Exp"} | {"ReduceSum"} | LOOPS)
C_SCHEMES = {
    "int16x8": _WIDE,
    "uint8": dataclasses.replace(SCHEMES["uint8"], kernels=SCHEMES["uint8"].kernels | LOOPS),
    **{
        name: dataclasses.replace(scheme, kernels=scheme.kernels | LOOPS, wider=_WIDE, alternatives=("int16x8",))
        for name, scheme in WITHOUT_DYNAMIC_KERNELS.items()
    },
}
